//! What operators read from an inbox.

use hookwell::store::{Count, EventKey, Payload, Record, State, StoreError};

use crate::PostgresStore;
use crate::connections::failure;
use crate::rows;

impl PostgresStore {
    pub(crate) async fn get_event(
        &self,
        key: EventKey,
    ) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        let get = || {
            self.statement(
                "SELECT * FROM (SELECT * FROM {schema}.records WHERE {schema}.is_of_same_event(key, $1) OFFSET 0) job
                 LEFT JOIN LATERAL (SELECT headers, body FROM {schema}.payloads WHERE position = job.position LIMIT 1) p ON true
                 ORDER BY position",
            )
            .bind(key.as_bytes())
        };
        let jobs = self.0.work.fetch(get).await?;
        let read = |first| Ok((rows::record(&jobs)?, rows::payload(first)?));
        jobs.first().map(read).transpose().map_err(failure)
    }

    pub(crate) async fn count_jobs(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        let count = || {
            self.statement(
                "SELECT source, consumer, state, sum(jobs)::bigint AS jobs,
                        coalesce(sum(jobs) FILTER (WHERE state = 'pending' AND EXISTS (
                            SELECT FROM {schema}.pauses p
                            WHERE p.source = q.source AND (p.consumer = q.consumer) IS NOT FALSE
                              AND {schema}.holds(p, coalesce(q.lane, '\\x0000'))
                        )), 0)::bigint AS paused,
                        {schema}.micros(min(oldest) FILTER (WHERE state = 'pending')) AS oldest
                 FROM (SELECT source, consumer, {schema}.state_now(queue) AS state, lane,
                              count(*) AS jobs, min(received_at) AS oldest
                       FROM {schema}.queue WHERE state <> 'done' GROUP BY 1, 2, 3, 4) q
                 WHERE state = ANY ($1) GROUP BY source, consumer, state
                 UNION ALL
                 SELECT source, consumer, state, count(*), 0, NULL FROM {schema}.events
                 WHERE $1 && '{done,ignored}'::text[] AND finished_at IS NOT NULL AND state = ANY ($1)
                 GROUP BY source, consumer, state",
            )
            .bind(Vec::from_iter(states.iter().map(|state| state.as_str())))
        };
        self.all(count, rows::count).await
    }
}
