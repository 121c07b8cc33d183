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
        assert!(!store.retry(event).await);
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
    assert!(store.retry(&kept[4]).await);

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
        assert!(store.retry(&event).await);
        let leased = store.lease(9, HOUR).await.remove(0);
        assert_eq!((leased.event.payload(), leased.lease.attempt), (event.payload(), 1));
        assert!(!store.retry(&event).await, "it is running");
    }
    assert!(!store.retry(&event("unknown")).await);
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
        assert!(store.erase(event).await);
    }
    assert!(!store.settle(lease, dead()).await);
    for (event, state) in &erased {
        assert_eq!(store.queue(event).await, Claim::Repeat);
        assert_eq!(store.guard(event, HOUR).await, Claim::Repeat);
        assert!(!store.retry(event).await);
        let (record, payload) = store.get(event).await.unwrap();
        assert_eq!((record.state, record.last_error, payload), (*state, None, None));
    }
    assert!(store.lease(9, HOUR).await.is_empty());
    assert!(!store.erase(&event("unknown")).await);
    assert_eq!(prune(&store, PASSED, PASSED, 9).await, 4);
}

pub async fn bodies_can_be_searched(store: Subject) {
    let bodies: [(_, &[u8]); 4] =
        [("a", b"50% \0\xE9."), ("b", b"500 off"), ("c", b""), ("erased", b"50%")];
    for (id, body) in bodies {
        store.queue(&event_with(id, |_, payload| payload.body = body.to_vec().into())).await;
    }
    store.erase(&event("erased")).await;
    let cases: [(&[u8], _); 5] =
        [(b"50", "ab"), (b"0%", "a"), (b"\0\xE9", "a"), (b".", "a"), (b"text/plain", "")];
    for (text, expected) in cases {
        let query = Query { body_contains: Some(text.to_vec()), max: 1, ..Query::default() };
        let found = crate::records(&*store.0, query).await;
        assert_eq!(found.iter().map(|record| &*record.envelope.id).collect::<String>(), expected);
    }
}

pub async fn counts_follow_every_change(store: Subject) {
    let counts = async |states: &[State]| {
        let counts = store.0.count(states).await.unwrap().into_iter();
        let mut counts: Vec<_> =
            counts.map(|it| format!("{} {} {}", it.source, it.state, it.events)).collect();
        counts.sort();
        counts
    };
    let arrived =
        |id, time: &str| event_with(id, |envelope, _| envelope.received_at = time.parse().unwrap());
    store.queue(&arrived("later", "2026-02-01T00:00:00Z")).await;
    let oldest = arrived("oldest", "2026-01-01T00:00:00.000001Z");
    store.settle(store.start(&oldest, HOUR).await, retry(HOUR)).await;
    store.start(&arrived("running", "2020-01-01T00:00:00Z"), HOUR).await;
    store.start(&event_with("a", |envelope, _| envelope.source = "till".to_owned()), HOUR).await;
    let dead = store.ended("dead", dead()).await;
    store.ended("done", Outcome::Done).await;

    let all = ["shop dead 1", "shop done 1", "shop pending 2", "shop running 1", "till running 1"];
    assert_eq!(counts(&State::ALL).await, all);
    let pending = store.0.count(&[State::Pending]).await.unwrap();
    assert_eq!(
        pending.iter().map(|it| it.oldest).collect::<Vec<_>>(),
        [Some(oldest.received_at())]
    );

    store.erase(&dead).await;
    assert_eq!(counts(&[State::Dead, State::Ignored]).await, ["shop ignored 1"]);
    prune(&store, PASSED, PASSED, 9).await;
    assert_eq!(counts(&State::ALL).await, all[2..]);
}

pub async fn retry_and_erase_take_batches(store: Subject) {
    let batch = events(501);
    store.insert(&batch[1..], None).await;
    store.start(&batch[1], HOUR).await;
    let keys: Vec<_> = batch.iter().map(|event| event.key()).collect();
    assert_eq!(store.0.retry(&keys).await.unwrap(), 499);
    assert_eq!(store.0.erase(&keys).await.unwrap(), 500);
    assert_eq!(store.0.retry(&keys).await.unwrap(), 0);
    assert_eq!(store.0.erase(&[]).await.unwrap(), 0);
}
