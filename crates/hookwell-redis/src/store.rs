//! Each call is one script, and so atomic. The logic is in `lua/`.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use hookwell::store::{
    Claim, ContentKey, Count, EventKey, Lease, Leased, NewEvent, Outcome, Page, Payload, Query,
    Record, Report, Retention, State, Store, StoreError,
};
use hookwell::{Event, Timestamp, async_trait};
use redis::Script;

use crate::RedisStore;
use crate::codec::{self, StoredRecord, micros};

macro_rules! scripts {
    ($($name:ident: $file:literal, $flags:literal;)*) => {$(
        static $name: LazyLock<Script> = LazyLock::new(|| {
            let (common, own) = (include_str!("lua/common.lua"), include_str!($file));
            Script::new(&format!("#!lua flags={}\n{common}\n{own}", $flags))
        });
    )*};
}

// A full server refuses intake before its script starts. The rest runs, so that the inbox drains.
scripts! {
    INSERT: "lua/insert.lua", "";
    LEASE: "lua/lease.lua", "allow-oom";
    SETTLE: "lua/settle.lua", "allow-oom";
    CLAIM_CONTENT: "lua/claim_content.lua", "allow-oom";
    PRUNE: "lua/prune.lua", "allow-oom";
    RETRY: "lua/retry.lua", "allow-oom";
    ERASE: "lua/erase.lua", "allow-oom";
    LIST: "lua/list.lua", "no-writes";
    GET: "lua/get.lua", "no-writes";
    COUNT: "lua/count.lua", "no-writes";
}

#[async_trait]
impl Store for RedisStore {
    async fn insert(&self, events: &[NewEvent]) -> Result<Vec<Claim>, StoreError> {
        let mut call = self.0.call(&INSERT);
        for new in events {
            call.arg(new.event.key().as_bytes())
                .arg(new.event.source())
                .arg(new.initial_state().as_str())
                .arg(micros(new.lease_for.unwrap_or_default()))
                .arg(new.event.received_at().unix_micros())
                .arg(codec::write_envelope(new.event.envelope()))
                .arg(codec::write_payload(new.event.payload()));
        }
        let copies: Vec<(usize, String, u32, u32)> = self.0.run(&call).await?;

        let mut claims: Vec<_> = events.iter().map(NewEvent::first_claim).collect();
        for (index, claim, token, attempt) in copies {
            let key = events.get(index).ok_or_else(codec::damaged)?.event.key();
            claims[index] = match &*claim {
                "new" => Claim::New,
                "leased" => Claim::Leased(Lease { key, token, attempt }),
                "busy" => Claim::Busy,
                "repeat" => Claim::Repeat,
                _ => return Err(codec::damaged()),
            };
        }
        Ok(claims)
    }

    async fn lease(
        &self,
        sources: &[String],
        max: usize,
        ttl: Duration,
    ) -> Result<Vec<Leased>, StoreError> {
        type Stored = (Option<Vec<u8>>, Option<Vec<u8>>, u32, u32, bool);
        let mut call = self.0.call(&LEASE);
        let leased: Vec<Stored> = self
            .0
            .run(call.arg(limit(max)).arg(micros(ttl)).arg(BTreeSet::from_iter(sources)))
            .await?;
        let read = |(envelope, payload, token, attempt, interrupted): Stored| {
            let envelope = codec::read_envelope(&envelope.unwrap_or_default())?;
            let event =
                Event::from_parts(envelope, codec::read_payload(&payload.unwrap_or_default())?);
            Ok(Leased { lease: Lease { key: event.key(), token, attempt }, event, interrupted })
        };
        // An event whose body was evicted must not hold up those that were leased beside it.
        let (whole, damaged): (Vec<_>, Vec<_>) =
            leased.into_iter().map(read).partition(Result::is_ok);
        if whole.is_empty() { damaged } else { whole }.into_iter().collect()
    }

    async fn settle(&self, reports: &[Report]) -> Result<Vec<bool>, StoreError> {
        let mut call = self.0.call(&SETTLE);
        for Report { lease, outcome } in reports {
            call.arg(lease.key.as_bytes())
                .arg(lease.token)
                .arg(outcome.state().as_str())
                .arg(micros(outcome.delay().unwrap_or_default()))
                .arg(match outcome {
                    Outcome::Retry { error, .. } | Outcome::Dead { error } => {
                        ("error", error.as_str())
                    }
                    Outcome::Duplicate { of } => ("duplicate_of", of.as_str()),
                    Outcome::Done | Outcome::Ignored => ("nothing", ""),
                });
        }
        self.0.run(&call).await
    }

    async fn claim_content(
        &self,
        event: EventKey,
        content: ContentKey,
    ) -> Result<Option<String>, StoreError> {
        let mut call = self.0.call(&CLAIM_CONTENT);
        let first: Option<Vec<u8>> =
            self.0.run(call.arg(event.as_bytes()).arg(content.as_bytes())).await?;
        first.map(|envelope| Ok(codec::read_envelope(&envelope)?.id)).transpose()
    }

    async fn prune(&self, retention: Retention, max: usize) -> Result<usize, StoreError> {
        // An inbox prunes every minute, which is a good pace for this too.
        self.0.check_again().await?;
        let mut call = self.0.call(&PRUNE);
        self.0
            .run(call.arg(micros(retention.ids)).arg(micros(retention.bodies)).arg(limit(max)))
            .await
    }

    async fn list(&self, query: &Query) -> Result<Page, StoreError> {
        let mut call = self.0.call(&LIST);
        call.arg(query.after)
            .arg(limit(query.max))
            .arg(query.source.as_ref().map(|source| ("source", source)))
            .arg(query.state.map(|state| ("state", state.as_str())))
            .arg(query.body_contains.as_ref().map(|text| ("body", text)));
        let (records, next): (Vec<StoredRecord>, _) = self.0.run(&call).await?;
        Ok(Page {
            records: records.into_iter().map(codec::read_record).collect::<Result<_, _>>()?,
            next,
        })
    }

    async fn get(&self, key: EventKey) -> Result<Option<(Record, Option<Payload>)>, StoreError> {
        let found: Option<(StoredRecord, Option<Vec<u8>>)> =
            self.0.run(self.0.call(&GET).arg(key.as_bytes())).await?;
        let Some((record, payload)) = found else { return Ok(None) };
        Ok(Some((
            codec::read_record(record)?,
            payload.as_deref().map(codec::read_payload).transpose()?,
        )))
    }

    async fn count(&self, states: &[State]) -> Result<Vec<Count>, StoreError> {
        let counts: Vec<(String, String, u64, Option<i64>)> =
            self.0.run(&self.0.call(&COUNT)).await?;
        let wanted = counts.into_iter().filter_map(|(source, state, events, oldest)| {
            let state = State::from_name(&state).filter(|state| states.contains(state))?;
            Some(Count {
                source,
                state,
                events,
                oldest: oldest.and_then(Timestamp::from_unix_micros),
            })
        });
        Ok(wanted.collect())
    }

    async fn retry(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        self.on_keys(&RETRY, keys).await
    }

    async fn erase(&self, keys: &[EventKey]) -> Result<usize, StoreError> {
        self.on_keys(&ERASE, keys).await
    }
}

impl RedisStore {
    async fn on_keys(&self, script: &Script, keys: &[EventKey]) -> Result<usize, StoreError> {
        let mut call = self.0.call(script);
        for key in BTreeSet::from_iter(keys) {
            call.arg(key.as_bytes());
        }
        self.0.run(&call).await
    }
}

/// A `LIMIT` that Lua passes on as an integer.
fn limit(max: usize) -> u32 {
    max.try_into().unwrap_or(u32::MAX)
}
