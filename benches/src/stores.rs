//! Intake beside a hand-written handler, and a worker beside intake.

use std::time::{Duration, Instant};

use hookwell::store::{State, Store};
use rig::{Kind, Server};

use crate::app::App;
use crate::medians;

const BURST: Duration = Duration::from_secs(2);

pub(crate) async fn run(kinds: &[Kind]) -> anyhow::Result<()> {
    let mut tables = [
        "| Durable answers a second | Hand-written | hookwell | Ratio |".to_owned(),
        "| Median latency on one connection | Hand-written | hookwell | Ratio |".to_owned(),
        "| No-op events a second | Intake | One default worker | Ratio |".to_owned(),
    ]
    .map(|head| head + "\n|---|---|---|---|");
    for &kind in kinds {
        let [theirs, ours, their_latency, our_latency, drained] = medians(5, async || {
            let server = Server::start(kind, "");
            let (url, store) = (server.url(), rig::open(&server.url()).await?);
            let (theirs, ours) =
                (App::start("hand-written", &url).await?, App::start("endpoint", &url).await?);
            let latencies = (theirs.latency().await?, ours.latency().await?);
            let rates = (theirs.rate(BURST).await?, ours.rate(BURST).await?);
            Ok([
                rates.0,
                rates.1,
                latencies.0,
                latencies.1,
                drain(&*store, &url, BURST / 2).await?.0,
            ])
        })
        .await?;
        let rows = [(theirs, ours, ""), (their_latency, our_latency, " µs"), (ours, drained, "")];
        for (table, (first, second, unit)) in tables.iter_mut().zip(rows) {
            *table += &format!(
                "\n| {kind:?} | {first:.0}{unit} | {second:.0}{unit} | {:.2}x |",
                second / first
            );
        }
    }
    tables.iter().for_each(|table| println!("\n{table}"));
    Ok(())
}

/// Runs a worker for this long, its start included. Returns events a second and its peak MiB.
pub(crate) async fn drain(
    store: &dyn Store,
    url: &str,
    duration: Duration,
) -> anyhow::Result<(f64, f64)> {
    let unfinished = async || {
        let counts = store.count(&[State::Pending, State::Running]).await?;
        anyhow::Ok(counts.iter().map(|count| count.events).sum::<u64>())
    };
    let (before, began) = (unfinished().await?, Instant::now());
    let worker = App::start("worker", url).await?;
    tokio::time::sleep(duration).await;
    let memory = worker.peak_mebibytes();
    drop(worker);
    let (seconds, after) = (began.elapsed().as_secs_f64(), unfinished().await?);
    anyhow::ensure!(after > 0, "the worker ran out of events, so its rate would be too low");
    Ok(((before - after) as f64 / seconds, memory))
}
