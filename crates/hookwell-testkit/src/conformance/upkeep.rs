use std::time::Duration;

use hookwell::store::{Claim, Origin, Outcome, Query, Retention, State};

use super::{HOUR, PASSED, Subject, dead, event, event_with, events, retry};

async fn prune(store: &Subject, ids: Duration, bodies: Duration, max: usize) -> usize {
    store.0.prune(Retention { ids, bodies }, max).await.unwrap()
}

pub async fn payloads_are_pruned_before_ids(store: Subject) {
    let done = store.ended("done", retry(HOUR)).await;
    store.settle(store.start(&done, HOUR).await, Outcome::Done).await;
    let test = event_with("test", |envelope, _| envelope.origin = Origin::Test);
    store.queue(&test).await;
    let finished = [done, test, store.ended("ignored", Outcome::Ignored).await];
    assert_eq!(prune(&store, HOUR, HOUR, 9).await, 0);

    assert_eq!(prune(&store, HOUR, PASSED, 9).await, 3);
    assert_eq!(prune(&store, HOUR, PASSED, 9).await, 0);
    for event in &finished {
        let (record, payload) = store.get(event).await.unwrap();
        assert_eq!((&record.envelope, record.last_error, payload), (event.envelope(), None, None));
        assert_eq!(store.queue(event).await, Claim::Repeat);
        assert!(!store.0.retry(event.key()).await.unwrap());
    }

    assert_eq!(prune(&store, PASSED, PASSED, 9).await, 3);
    assert_eq!(crate::records(&*store.0, Query::default()).await, []);
    assert_eq!(store.insert(&finished, None).await, [Claim::New; 3]);
}

pub async fn unfinished_and_dead_events_are_never_pruned(store: Subject) {
    let kept = [
        event("pending"),
        event("expired"),
        store.ended("waiting", retry(HOUR)).await,
        store.ended("dead", dead()).await,
        store.ended("retried", Outcome::Done).await,
    ];
    store.queue(&kept[0]).await;
    store.start(&kept[1], PASSED).await;
    assert!(store.0.retry(kept[4].key()).await.unwrap());

    assert_eq!(prune(&store, PASSED, PASSED, 9).await, 0);
    for event in &kept {
        assert_eq!(store.get(event).await.unwrap().1.as_ref(), Some(event.payload()));
    }
}

pub async fn pruning_goes_in_batches(store: Subject) {
    for id in ["a", "b", "c", "d", "e"] {
        store.ended(id, Outcome::Done).await;
    }
    for ids in [HOUR, PASSED] {
        for expected in [2, 2, 1, 0] {
            assert_eq!(prune(&store, ids, PASSED, 2).await, expected);
        }
    }
}

pub async fn listing_pages_and_filters(store: Subject) {
    for event in events(25).iter().rev() {
        store.queue(event).await;
    }
    store.queue(&event_with("elsewhere", |envelope, _| envelope.source = "till".to_owned())).await;
    store.ended("dead", dead()).await;
    let ids = async |source: Option<&str>, state| {
        let query = Query { source: source.map(str::to_owned), state, max: 4, ..Query::default() };
        let records = crate::records(&*store.0, query).await;
        records.into_iter().map(|record| record.envelope.id).collect::<Vec<_>>()
    };

    let pending: Vec<_> = events(25).iter().rev().map(|event| event.id().to_owned()).collect();
    assert_eq!(
        ids(None, None).await,
        [&pending[..], &["elsewhere".into(), "dead".into()]].concat()
    );
    assert_eq!(ids(Some("shop"), Some(State::Pending)).await, pending);
    assert_eq!(ids(Some("till"), None).await, ["elsewhere"]);
    assert_eq!(ids(None, Some(State::Dead)).await, ["dead"]);
    assert!(ids(Some("till"), Some(State::Dead)).await.is_empty());
}

pub async fn retry_makes_an_event_due_again(store: Subject) {
    for (id, outcome) in
        [("a", dead()), ("b", Outcome::Done), ("c", Outcome::Ignored), ("d", retry(HOUR))]
    {
        let event = store.ended(id, outcome).await;
        assert!(store.0.retry(event.key()).await.unwrap());
        let leased = store.lease(9, HOUR).await.remove(0);
        assert_eq!((leased.event.payload(), leased.lease.attempt), (event.payload(), 1));
        assert!(!store.0.retry(event.key()).await.unwrap(), "it is running");
    }
    assert!(!store.0.retry(event("unknown").key()).await.unwrap());
}

pub async fn erase_cancels_work_and_keeps_the_id(store: Subject) {
    let running = event("running");
    let lease = store.start(&running, PASSED).await;
    let erased = [
        (running, State::Ignored),
        (store.ended("pending", retry(PASSED)).await, State::Ignored),
        (store.ended("dead", dead()).await, State::Ignored),
        (store.ended("done", Outcome::Done).await, State::Done),
    ];
    for (event, _) in &erased {
        assert!(store.0.erase(event.key()).await.unwrap());
    }
    assert!(!store.settle(lease, dead()).await);
    for (event, state) in &erased {
        assert_eq!(store.queue(event).await, Claim::Repeat);
        assert_eq!(store.guard(event, HOUR).await, Claim::Repeat);
        assert!(!store.0.retry(event.key()).await.unwrap());
        let (record, payload) = store.get(event).await.unwrap();
        assert_eq!((record.state, record.last_error, payload), (*state, None, None));
    }
    assert!(store.lease(9, HOUR).await.is_empty());
    assert!(!store.0.erase(event("unknown").key()).await.unwrap());
    assert_eq!(prune(&store, PASSED, PASSED, 9).await, 4);
}
