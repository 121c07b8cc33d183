use hookwell::Event;
use hookwell::store::{ContentKey, Outcome, Retention, State};

use super::{HOUR, PASSED, Subject, event, events, race};

async fn claim(store: &Subject, event: &Event, content: &str) -> Option<String> {
    store.0.claim_content(event.key(), ContentKey::new(event, content)).await.unwrap()
}

pub async fn the_first_event_keeps_its_content_key(store: Subject) {
    let (first, second) = (store.ended("first\0", Outcome::Done).await, event("second"));
    store.queue(&second).await;
    assert_eq!(claim(&store, &first, "old").await, None);
    assert_eq!(claim(&store, &first, "new").await, None);
    assert_eq!(claim(&store, &first, "new").await, None);
    assert_eq!(claim(&store, &second, "old").await, None, "the first has moved on");

    store.0.prune(Retention { ids: HOUR, bodies: PASSED }, 9).await.unwrap();
    assert_eq!(claim(&store, &second, "new").await.as_deref(), Some("first\0"));
    store.0.prune(Retention { ids: PASSED, bodies: PASSED }, 9).await.unwrap();
    store.queue(&first).await;
    assert_eq!(claim(&store, &second, "new").await, None);
}

pub async fn a_duplicate_names_the_first_until_it_is_retried(store: Subject) {
    let event = store.ended("second", Outcome::Duplicate { of: "first\0".to_owned() }).await;
    let record = store.record(&event).await;
    assert_eq!((record.state, record.duplicate_of.as_deref()), (State::Ignored, Some("first\0")));
    assert!(store.retry(&event).await);
    assert_eq!(store.record(&event).await.duplicate_of, None);
    assert_eq!(store.lease(9, HOUR).await[0].event.payload(), event.payload());
}

pub async fn racing_events_agree_on_one_first(store: Subject) {
    let batch = events(16);
    store.insert(&batch, None).await;
    let answers = race(16, |number| {
        let (store, event) = (store.clone(), batch[number].clone());
        async move { claim(&store, &event, "same").await.unwrap_or(event.id().to_owned()) }
    });
    let answers = answers.await;
    assert_eq!(answers, vec![answers[0].clone(); 16]);
}
