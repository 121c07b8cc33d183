//! One event under two ids, on every store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hookwell::store::{MemoryStore, State, Store};
use hookwell::{Backoff, Event, Inbox};
use hookwell_testkit::Draft;
use rig::{Kind, Server};
use serde_json::{Value, json};

use crate::support::*;

async fn only_the_first_is_handled_and_a_wrong_key_can_be_undone(store: impl Store) {
    let inbox = Inbox::new(store);
    for (id, event_type, member, offer) in [
        ("first", "redeemed", json!(1), "tea"),
        ("again", "redeemed", json!(1), "tea"),
        ("other offer", "redeemed", json!(1), "cake"),
        ("other type", "cancelled", json!(1), "tea"),
        ("no key", "redeemed", Value::Null, "tea"),
        ("no key again", "redeemed", Value::Null, "tea"),
    ] {
        let draft = Draft::new(event_type).id(id).data(json!({ "member": member, "offer": offer }));
        assert_eq!(status(&shop(&inbox), lobyco().deliver("/", &draft)).await, 200);
    }
    let handled = Arc::new(Mutex::new(Vec::new()));
    let note = handled.clone();
    let worker = inbox.worker().backoff(Backoff::default().first_delay(Duration::ZERO));
    let worker = worker.on("shop", "*", move |event: Event| {
        let note = note.clone();
        async move {
            if event.attempt() == 1 {
                return Err("its own retry must still run".into());
            }
            note.lock().unwrap().push(event.id().to_owned());
            Ok(())
        }
    });
    let run = async |with_offer: bool| {
        let key = move |event: &Event| {
            let body: Value = event.json().ok()?;
            Some(format!(
                "{} {}",
                body["member"].as_u64()?,
                if with_offer { &body["offer"] } else { &Value::Null }
            ))
        };
        worker.clone().dedupe_by("shop", key).run_until_idle().await.unwrap();
        let mut handled = std::mem::take(&mut *handled.lock().unwrap());
        handled.sort();
        handled
    };

    assert_eq!(run(false).await, ["first", "no key", "no key again", "other type"]);
    let ignored: Vec<_> =
        records(&inbox).await.into_iter().filter(|it| it.state == State::Ignored).collect();
    assert_eq!(
        ignored.iter().map(|it| it.duplicate_of.as_deref()).collect::<Vec<_>>(),
        [Some("first"); 2]
    );
    assert_eq!(status(&shop(&inbox), delivery("again")).await, 200);
    assert!(run(false).await.is_empty());

    // The key should have had the offer in it.
    assert_eq!(inbox.store().retry(&[ignored[1].envelope.key()]).await.unwrap(), 1);
    assert_eq!(run(true).await, ["other offer"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn in_memory_and_on_sqlite() {
    only_the_first_is_handled_and_a_wrong_key_can_be_undone(MemoryStore::new()).await;
    let server = Server::start(Kind::Sqlite, "");
    only_the_first_is_handled_and_a_wrong_key_can_be_undone(
        rig::open(&server.url()).await.unwrap(),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a database server: run scripts/test"]
async fn on_postgres_and_redis() {
    only_the_first_is_handled_and_a_wrong_key_can_be_undone(super::postgres::empty().await.0).await;
    only_the_first_is_handled_and_a_wrong_key_can_be_undone(super::redis::empty().await.0).await;
}

#[tokio::test]
async fn a_key_function_that_panics_or_names_no_source_handles_nothing() {
    let inbox = Inbox::new(MemoryStore::new());
    status(&shop(&inbox), delivery("a")).await;
    let worker = inbox.worker().on("shop", "*", async |_| Ok(()));
    assert!(worker.clone().dedupe_by("shpo", |_| None).run_until_idle().await.is_err());
    worker.dedupe_by("shop", |_| panic!("as the test asked")).run_until_idle().await.unwrap();
    assert_eq!(progress(&inbox).await, [(State::Pending, 1)]);
}
