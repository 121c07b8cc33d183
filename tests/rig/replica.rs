//! Usage: replica STORE_URL PORT LEDGER_FILE [receiver] [worker]
//!
//! A whole app for tests to kill. It receives Lobyco's test sender at `/`, and notes each id that it
//! handles in a ledger: on Postgres in the table `ledger`, transactionally, and else in the file.

use std::error::Error;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use hookwell::{Backoff, Event, Failure, Inbox};
use hookwell_postgres::{PostgresStore, Transaction};
use hookwell_testkit::TestSender;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, port, ledger, roles @ ..] = &arguments[..] else {
        return Err("see the usage".into());
    };
    let is = |role: &str| roles.iter().any(|it| it == role);

    let (inbox, worker);
    if url.starts_with("postgres:") {
        let store = PostgresStore::connect(url).await?;
        inbox = Inbox::new(store.clone());
        worker = inbox.worker().on("shop", "*", store.transactional(credit));
    } else {
        let ledger = Arc::new(std::fs::File::options().append(true).create(true).open(ledger)?);
        inbox = Inbox::new(rig::open(url).await?);
        worker = inbox.worker().on("shop", "*", move |event: Event| {
            let written = (&*ledger).write_all(format!("{}\n", event.id()).as_bytes());
            async { Ok(written?) }
        });
    }
    if is("worker") {
        let second = Duration::from_secs(1);
        let backoff =
            Backoff::default().first_delay(second / 10).max_delay(second).max_attempts(u32::MAX);
        let worker = worker.handler_timeout(second * 2).backoff(backoff);
        tokio::spawn(worker.run_until(std::future::pending::<()>()));
    }

    let mut app = axum::Router::new();
    if is("receiver") {
        let receiver = inbox.receiver("shop", TestSender::named("lobyco").verifier());
        app = app.route_service("/", hookwell_tower::endpoint(receiver));
    }
    Ok(axum::serve(tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?, app).await?)
}

/// Nothing in the table stops a second entry. The type says what goes wrong after the write.
async fn credit(event: Event, mut tx: Transaction) -> Result<Transaction, Failure> {
    sqlx::query("INSERT INTO ledger (id) VALUES ($1)").bind(event.id()).execute(&mut *tx).await?;
    match (event.event_type(), event.attempt()) {
        ("fails once", 1) => Err("as the test asked".into()),
        ("hangs once", 1) => std::future::pending().await,
        _ => Ok(tx),
    }
}
