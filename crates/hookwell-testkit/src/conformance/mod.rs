//! The checks behind [`store_conformance!`](crate::store_conformance). None sleeps: a lease or a
//! delay that must have passed is given a length of zero.

#![allow(missing_docs, reason = "each check is named for what it checks")]

pub mod content;
pub mod intake;
pub mod leases;
pub mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use hookwell::Event;
use hookwell::store::{
    Claim, Envelope, Lease, Leased, NewEvent, Origin, Outcome, Payload, Record, Report, State,
    Store,
};

/// Defines a test for each promise of the [`Store`](hookwell::store::Store) trait.
///
/// It takes an async function that returns an empty store, and with it anything that must live as
/// long as the test does. Attributes before the name go on every test.
///
/// ```
/// use hookwell::store::MemoryStore;
///
/// async fn empty_store() -> (MemoryStore, ()) {
///     (MemoryStore::new(), ())
/// }
///
/// hookwell_testkit::store_conformance!(empty_store);
/// ```
///
/// Durability cannot be seen through the trait. Test that by killing your server.
#[macro_export]
macro_rules! store_conformance {
    ($(#[$attribute:meta])* $open:path) => {
        $crate::store_conformance!(@each [$(#[$attribute])*] $open;
            intake::a_second_copy_is_a_repeat_and_changes_nothing
            intake::claims_come_in_the_order_of_the_batch
            intake::sources_and_tenants_keep_their_ids_apart
            intake::any_text_and_any_bytes_come_back_unchanged
            intake::a_test_is_ignored_for_good
            intake::a_repeat_revives_a_dead_event
            intake::a_guard_takes_over_whatever_has_no_live_lease
            intake::racing_batches_store_each_event_once
            intake::racing_guards_get_one_lease
            leases::only_the_named_sources_are_leased_oldest_first
            leases::an_expired_lease_is_leased_again_as_interrupted
            leases::a_retry_waits_for_its_delay
            leases::a_failure_counts_only_under_the_current_lease
            leases::success_counts_under_any_lease
            leases::tokens_outlast_a_reset_of_attempts
            leases::reports_are_answered_in_order
            leases::racing_workers_never_share_an_event
            content::the_first_event_keeps_its_content_key
            content::a_duplicate_names_the_first_until_it_is_retried
            content::racing_events_agree_on_one_first
            upkeep::bodies_can_be_searched
            upkeep::counts_follow_every_change
            upkeep::retry_and_erase_take_batches
            upkeep::payloads_are_pruned_before_ids
            upkeep::unfinished_and_dead_events_are_never_pruned
            upkeep::pruning_goes_in_batches
            upkeep::listing_pages_and_filters
            upkeep::retry_makes_an_event_due_again
            upkeep::erase_cancels_work_and_keeps_the_id
        );
    };
    (@each $attributes:tt $open:path; $($group:ident::$check:ident)*) => {
        $($crate::store_conformance!(@one $attributes $open; $group::$check);)*
    };
    (@one [$($attribute:tt)*] $open:path; $group:ident::$check:ident) => {
        #[test]
        $($attribute)*
        fn $check() {
            $crate::conformance::run($open(), $crate::conformance::$group::$check);
        }
    };
}

/// Runs one check on a runtime of its own.
pub fn run<S: Store, K, F: Future<Output = ()>>(
    open: impl Future<Output = (S, K)>,
    check: impl FnOnce(Subject) -> F,
) {
    tokio::runtime::Runtime::new().expect("a runtime").block_on(async {
        let (store, _keep) = open.await;
        check(Subject(Arc::new(store))).await;
    });
}

const HOUR: Duration = Duration::from_hours(1);
const PASSED: Duration = Duration::ZERO;
const SOURCE: &str = "shop";

/// The store under test, with shorthands.
#[derive(Clone)]
pub struct Subject(Arc<dyn Store>);

impl std::fmt::Debug for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Subject")
    }
}

impl Subject {
    async fn insert(&self, events: &[Event], lease_for: Option<Duration>) -> Vec<Claim> {
        let events = events.iter().map(|event| NewEvent { event: event.clone(), lease_for });
        self.0.insert(&events.collect::<Vec<_>>()).await.unwrap()
    }

    async fn queue(&self, event: &Event) -> Claim {
        self.insert(std::slice::from_ref(event), None).await[0]
    }

    async fn guard(&self, event: &Event, ttl: Duration) -> Claim {
        self.insert(std::slice::from_ref(event), Some(ttl)).await[0]
    }

    /// Stores or takes over the event, and returns its lease.
    async fn start(&self, event: &Event, ttl: Duration) -> Lease {
        match self.guard(event, ttl).await {
            Claim::Leased(lease) => lease,
            claim => panic!("expected a lease, and got {claim:?}"),
        }
    }

    /// A new event that has come to this outcome.
    async fn ended(&self, id: &str, outcome: Outcome) -> Event {
        let event = event(id);
        assert!(self.settle(self.start(&event, HOUR).await, outcome).await);
        event
    }

    async fn lease(&self, max: usize, ttl: Duration) -> Vec<Leased> {
        self.0.lease(&[SOURCE.to_owned()], max, ttl).await.unwrap()
    }

    async fn settle(&self, lease: Lease, outcome: Outcome) -> bool {
        self.0.settle(&[Report { lease, outcome }]).await.unwrap()[0]
    }

    async fn retry(&self, event: &Event) -> bool {
        self.0.retry(&[event.key()]).await.unwrap() == 1
    }

    async fn erase(&self, event: &Event) -> bool {
        self.0.erase(&[event.key()]).await.unwrap() == 1
    }

    async fn get(&self, event: &Event) -> Option<(Record, Option<Payload>)> {
        let found = self.0.get(event.key()).await.unwrap();
        found.inspect(|(record, payload)| assert_eq!(record.has_payload, payload.is_some()))
    }

    async fn record(&self, event: &Event) -> Record {
        self.get(event).await.expect("a stored event").0
    }

    async fn progress(&self, event: &Event) -> (State, u32) {
        let record = self.record(event).await;
        (record.state, record.attempts)
    }
}

fn event(id: &str) -> Event {
    event_with(id, |_, _| {})
}

fn event_with(id: &str, change: impl FnOnce(&mut Envelope, &mut Payload)) -> Event {
    let mut envelope = Envelope {
        source: SOURCE.to_owned(),
        tenant: None,
        id: id.to_owned(),
        event_type: "offer.redeemed".to_owned(),
        occurred_at: "2026-09-30T10:00:00.123456789Z".parse().ok(),
        received_at: "2026-09-30T10:00:01.654321Z".parse().unwrap(),
        verified_by: Some("0123456789abcdef".to_owned()),
        origin: Origin::Delivered,
    };
    let mut payload = Payload::from_stored(b"content-type:text/plain\n", format!("body of {id}"));
    change(&mut envelope, &mut payload);
    Event::from_parts(envelope, payload)
}

fn events(count: usize) -> Vec<Event> {
    (0..count).map(|number| event(&format!("{number:04}"))).collect()
}

fn retry(after: Duration) -> Outcome {
    Outcome::Retry { after, error: "try again".to_owned() }
}

fn dead() -> Outcome {
    Outcome::Dead { error: "gave up".to_owned() }
}

/// Runs `count` tasks in parallel.
async fn race<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    count: usize,
    task: impl Fn(usize) -> F,
) -> Vec<T> {
    let tasks = (0..count).map(|number| tokio::spawn(task(number)));
    futures_util::future::try_join_all(tasks).await.unwrap()
}
