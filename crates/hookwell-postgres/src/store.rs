//! Each call is one statement. The logic is in the functions of `migrations/`.

use std::time::Duration;

use hookwell::async_trait;
use hookwell::store::{
    Claim, ContentKey, Count, EventKey, Leased, NewEvent, Page, Payload, Query, Record, Report,
    Retention, State, Store, StoreError,
};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Decode, Postgres, Row, Type};

use crate::PostgresStore;
use crate::lane::failure;
use crate::rows::{self, integer, micros};

type Statement<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

#[async_trait]
impl Store for PostgresStore {
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        let insert = || {
            self.statement("SELECT * FROM {schema}.insert($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)")
                .bind(column(events, |new| *new.event.key().as_bytes()))
                .bind(column(events, |new| new.event.source()))
                .bind(column(events, |new| new.event.tenant().map(str::as_bytes)))
                .bind(column(events, |new| new.event.id().as_bytes()))
                .bind(column(events, |new| new.event.event_type().as_bytes()))
                .bind(column(events, |new| new.event.occurred_at().map(|time| time.to_string())))
                .bind(column(events, |new| new.event.received_at().unix_micros()))
                .bind(column(events, |new| new.event.envelope().verified_by.as_deref()))
                .bind(column(events, |new| new.event.origin().as_str()))
                .bind(column(events, |new| new.initial_state().as_str()))
                .bind(column(events, |new| micros(new.lease_for.unwrap_or_default())))
                .bind(column(events, |new| new.event.payload().header_lines()))
                .bind(column(events, |new| &new.event.body()[..]))
        };
        let copies = self.0.intake.fetch(insert).await?;

        let mut claims = column(events, NewEvent::first_claim);
        let correct = |row: &PgRow| {
            let index = usize::try_from(row.try_get::<i64, _>("place")? - 1).ok();
            let index = rows::valid(index.filter(|&index| index < events.len()))?;
            claims[index] = rows::claim(row, events[index].event.key())?;
            Ok(())
        };
        copies.iter().try_for_each(correct).map_err(failure)?;
        Ok(claims)
    }

    async fn lease(
        &self,
        sources: &[String],
        max: usize,
        ttl: Duration,
    ) -> Result<Vec<Leased>, StoreError> {
        let lease = || {
            let lease = self.statement("SELECT * FROM {schema}.lease($1, $2, $3)");
            lease.bind(sources).bind(integer(max)).bind(micros(ttl))
        };
        self.all(lease, rows::leased).await
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        self.value(|| {
            self.statement("SELECT {schema}.settle($1, $2, $3, $4, $5, $6)")
                .bind(column(reports, |report| report.lease.key.as_bytes()))
                .bind(column(reports, |report| report.lease.token.cast_signed()))
                .bind(column(reports, |report| report.outcome.state().as_str()))
                .bind(column(reports, |report| report.outcome.delay().map(micros)))
                .bind(column(reports, |report| report.outcome.error().map(str::as_bytes)))
                .bind(column(reports, |report| report.outcome.duplicate_of().map(str::as_bytes)))
        })
        .await
    }

    async fn claim_content(
        &self,
        event: EventKey,
        content: ContentKey,
    ) -> Result<Option<String>, StoreError> {
        let claim = || {
            let claim = self.statement("SELECT {schema}.claim_content($1, $2) AS first");
            claim.bind(event.as_bytes()).bind(content.as_bytes())
        };
        Ok(self.all(claim, |row| rows::text(row, "first")).await?.pop().flatten())
    }

    async fn prune(&self, retention: Retention, max: usize) -> Result<usize, StoreError> {
        self.number(|| {
            let prune = self.statement("SELECT {schema}.prune($1, $2, $3)");
            prune.bind(micros(retention.ids)).bind(micros(retention.bodies)).bind(integer(max))
        })
        .await
    }

    /// Looks at `max` events, however few of them match, so that no statement runs long.
    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let list = || {
            self.statement(
                "SELECT *, ($3::text IS NULL OR source = $3) AND ($4::text IS NULL OR state = $4)
                       AND ($5::bytea IS NULL OR (SELECT position($5 IN body) > 0 FROM {schema}.payloads p
                                                  WHERE p.position = r.position) IS TRUE) AS matches
                 FROM (SELECT * FROM {schema}.records WHERE position > $1 ORDER BY position LIMIT $2) r
                 ORDER BY position",
            )
            .bind(integer(query.after))
            .bind(integer(query.max))
            .bind(&query.source)
            .bind(query.state.map(State::as_str))
            .bind(&query.body_contains)
        };
        let seen = self.all(list, |row| Ok((rows::record(row)?, row.try_get("matches")?))).await?;
        Ok(Page {
            next: seen.last().filter(|_| seen.len() == query.max).map(|(last, _)| last.position),
            records: seen
                .into_iter()
                .filter_map(|(record, matches)| bool::then_some(matches, record))
                .collect(),
        })
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        let get = || {
            let sql = "SELECT * FROM {schema}.records LEFT JOIN {schema}.payloads USING (position) WHERE key = $1";
            self.statement(sql).bind(key.as_bytes())
        };
        Ok(self.all(get, |row| Ok((rows::record(row)?, rows::payload(row)?))).await?.pop())
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        let count = || {
            self.statement(
                "SELECT source, state, count(*) AS events,
                        {schema}.micros(min(received_at) FILTER (WHERE state = 'pending')) AS oldest
                 FROM {schema}.queue WHERE state = ANY ($1) GROUP BY source, state
                 UNION ALL
                 SELECT source, state, count(*), NULL FROM {schema}.events
                 WHERE $1 && '{done,ignored}'::text[] AND finished_at IS NOT NULL AND state = ANY ($1)
                 GROUP BY source, state",
            )
            .bind(column(states, |state| state.as_str()))
        };
        self.all(count, rows::count).await
    }

    async fn retry(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        self.number(|| {
            self.statement("SELECT {schema}.retry($1)").bind(column(keys, EventKey::as_bytes))
        })
        .await
    }

    async fn erase(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        self.number(|| {
            self.statement("SELECT {schema}.erase($1)").bind(column(keys, EventKey::as_bytes))
        })
        .await
    }
}

impl PostgresStore {
    pub(crate) fn statement<'q>(&self, template: &'static str) -> Statement<'q> {
        sqlx::query(self.0.schema.sql(template))
    }

    async fn all<'q, T>(
        &self,
        statement: impl Fn() -> Statement<'q>,
        read: impl Fn(&PgRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        self.0.work.fetch(statement).await?.iter().map(|row| read(row).map_err(failure)).collect()
    }

    async fn value<'q, T>(&self, statement: impl Fn() -> Statement<'q>) -> Result<T, StoreError>
    where
        T: Type<Postgres> + for<'r> Decode<'r, Postgres>,
    {
        rows::valid(self.all(statement, |row| row.try_get(0)).await?.pop()).map_err(failure)
    }

    async fn number<'q>(&self, statement: impl Fn() -> Statement<'q>) -> Result<usize, StoreError> {
        Ok(self.value::<i64>(statement).await?.try_into().unwrap_or_default())
    }
}

fn column<'a, T, C>(batch: &'a [T], cell: impl Fn(&'a T) -> C) -> Vec<C> {
    batch.iter().map(cell).collect()
}
