//! What a guard adds to a JSON handler that does nothing.

use std::time::Duration;

use rig::{Kind, Server};

use crate::app::App;
use crate::medians;

pub(crate) async fn run() -> anyhow::Result<()> {
    println!(
        "\n| Latency, and requests a second | No guard | Guard on `MemoryStore` | Guard on SQLite |\n|---|---|---|---|"
    );
    for framework in ["axum", "actix-web", "warp"] {
        let figures = medians(3, async || {
            let (server, mut figures) = (Server::start(Kind::Sqlite, ""), [0.0; 6]);
            for (url, pair) in
                ["none", "memory", &server.url()].into_iter().zip(figures.chunks_mut(2))
            {
                let app = App::start(framework, url).await?;
                pair.copy_from_slice(&[
                    app.latency().await?,
                    app.rate(Duration::from_secs(1)).await?,
                ]);
            }
            Ok(figures)
        });
        let cells = figures
            .await?
            .chunks(2)
            .map(|pair| format!(" {:.0} µs, {:.0} |", pair[0], pair[1]))
            .collect::<String>();
        println!("| {framework} |{cells}");
    }
    Ok(())
}
