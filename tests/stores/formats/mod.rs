//! What each format's release stored still opens, whole.
//!
//! A sample is an empty store after [`fill`], saved with `VACUUM INTO`, `pg_dump --inserts` or `SAVE`.

use std::time::Duration;

use hookwell::Event;
use hookwell::store::{
    Claim, ContentKey, Envelope, MemoryStore, NewEvent, Origin, Outcome, Payload, Query, Record,
    Report, Store,
};
use rig::{Kind, Server};

use super::postgres::execute;

const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

fn event(id: &str) -> NewEvent {
    let envelope = Envelope {
        source: "shop".into(),
        tenant: Some("é\0".into()),
        id: id.into(),
        event_type: "offer.redeemed".into(),
        occurred_at: "2026-09-30T10:00:00.123456789Z".parse().ok(),
        received_at: "2026-09-30T10:00:01.5Z".parse().unwrap(),
        verified_by: Some("0123456789abcdef".into()),
        origin: if id == "test" { Origin::Test } else { Origin::Delivered },
    };
    let payload =
        Payload::from_stored(b"content-type:text/plain", [b"\0\xE9", id.as_bytes()].concat());
    NewEvent { event: Event::from_parts(envelope, payload), lease_for: None }
}

fn content() -> ContentKey {
    ContentKey::new(&event("done").event, "content")
}

/// Leaves an event in every state. Samples depend on it, so it never changes.
async fn fill(store: &dyn Store) {
    let error = || "why".to_owned();
    for (id, outcome) in [
        ("done", Some(Outcome::Done)),
        ("duplicate", Some(Outcome::Duplicate { of: "done".into() })),
        ("dead", Some(Outcome::Dead { error: error() })),
        ("waiting", Some(Outcome::Retry { after: CENTURY, error: error() })),
        ("running", None),
    ] {
        let claims =
            store.insert(&[NewEvent { lease_for: Some(CENTURY), ..event(id) }]).await.unwrap();
        let [Claim::Leased(lease)] = claims[..] else { panic!("{claims:?}") };
        store
            .settle(&Vec::from_iter(outcome.map(|outcome| Report { lease, outcome })))
            .await
            .unwrap();
    }
    store.insert(&["pending", "test", "erased"].map(event)).await.unwrap();
    store.erase(&[event("erased").event.key()]).await.unwrap();
    store.claim_content(event("done").event.key(), content()).await.unwrap();
}

async fn contents(store: &dyn Store) -> Vec<(Record, Option<Payload>)> {
    let mut contents = Vec::new();
    for record in store.list(&Query::default()).await.unwrap().records {
        let (record, payload) = store.get(record.envelope.key()).await.unwrap().unwrap();
        contents.push((Record { due_at: None, position: 0, ..record }, payload));
    }
    contents
}

async fn assert_whole(server: Server) {
    let (store, model) = (rig::open(&server.url()).await.unwrap(), MemoryStore::new());
    fill(&model).await;
    assert_eq!(contents(&*store).await, contents(&model).await);

    let claims = store.insert(&["done", "erased", "new"].map(event)).await.unwrap();
    assert_eq!(claims, [Claim::Repeat, Claim::Repeat, Claim::New]);
    let first = store.claim_content(event("new").event.key(), content()).await.unwrap();
    assert_eq!(first.as_deref(), Some("done"));
    let due = store.lease(&["shop".into()], 10, CENTURY).await.unwrap();
    assert_eq!(Vec::from_iter(due.iter().map(|it| it.event.id())), ["pending", "new"]);
}

#[tokio::test]
async fn sqlite_format_1_opens() {
    let server = Server::start(Kind::Sqlite, "");
    std::fs::write(server.folder().join("inbox.db"), include_bytes!("1.sqlite")).unwrap();
    assert_whole(server).await;
}

#[tokio::test]
#[ignore = "needs a database server: run scripts/test"]
async fn postgres_format_1_opens() {
    let server = Server::start(Kind::Postgres, "");
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    execute(&pool, include_str!("1.pgdump").to_owned()).await;
    assert_whole(server).await;
}

#[tokio::test]
#[ignore = "needs a database server: run scripts/test"]
async fn redis_format_1_opens() {
    let mut server = Server::stopped(Kind::Redis, "");
    // A log may begin with a snapshot, and a server that keeps a log reads nothing else.
    std::fs::write(server.folder().join("appendonly.aof"), include_bytes!("1.rdb")).unwrap();
    server.restart();
    assert_whole(server).await;
}
