mod forward;
mod metrics;
mod routes;
mod server;
mod signals;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use hookwell::{Inbox, InboxBuilder};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;

pub(crate) use self::forward::Forward;
use self::metrics::Metrics;
use self::routes::{Forwards, Routes};
use self::signals::{Signal, Signals};
use crate::Answer;
use crate::config::Config;
use crate::store::Purpose;
use crate::terminal::printable;

/// Receive webhooks into an inbox, and forward each event to your app.
///
/// SIGTERM lets requests and handlers finish. SIGHUP reads the sources and their secrets again.
#[derive(clap::Args)]
#[command(after_help = r#"Example of a config file:
  listen = "127.0.0.1:8080"
  store = "sqlite:inbox.db"

  [sources.shop]                            # served at /webhooks/shop
  sender = "lobyco"
  secrets = [{ env = "SHOP_KEY" }]
  forward = "http://127.0.0.1:3000/events""#)]
pub(crate) struct Serve {
    /// The config file
    #[arg(long, value_name = "FILE", default_value = "hookwell.toml")]
    config: PathBuf,
    /// The least level to log: error, warn, info, or debug to see why a signature failed
    #[arg(long, value_name = "LEVEL", env = "HOOKWELL_LOG", default_value = "info")]
    log: LevelFilter,
    /// How to write logs
    #[arg(long, value_name = "FORMAT", env = "HOOKWELL_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
}

impl Serve {
    pub(crate) async fn run(self) -> Answer {
        self.start_logging();
        let mut signals = Signals::listen()?;
        let config = Config::load(&self.config)?;
        let listener = listen(config.listen).await?;
        if let Some(address) = config.metrics {
            let (listener, metrics) = (listen(address).await?, Metrics::install()?);
            tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            let answer = move |request| std::future::ready(metrics.answer(&request));
            tokio::spawn(server::run(listener, answer, std::future::pending::<()>()));
        }
        let inbox = open_inbox(&config).await?;

        let (stop, stopping) = watch::channel(());
        let stopped = || {
            let mut stopping = stopping.clone();
            async move { drop(stopping.changed().await) }
        };
        let (routes, mut forwards, mut workers) =
            (Arc::<Routes>::default(), Forwards::default(), JoinSet::new());
        let mut apply = |config: &Config| {
            config.log_keys();
            routes.load(&inbox, config);
            workers.extend(
                forwards.load(&inbox, config).into_iter().map(|worker| worker.run_until(stopped())),
            );
        };
        apply(&config);
        tracing::info!("listening on http://{}", listener.local_addr()?);
        let answering = routes.clone();
        let answer = move |request| {
            let routes = answering.clone();
            async move { routes.answer(request).await }
        };
        let server = tokio::spawn(server::run(listener, answer, stopped()));

        while signals.next().await == Signal::Reload {
            match Config::load(&self.config) {
                Ok(config) => {
                    apply(&config);
                    tracing::info!("reloaded the sources with their secrets and credentials");
                }
                Err(error) => {
                    tracing::error!(
                        "the reload failed, so nothing changed: {}",
                        printable(&format!("{error:#}"))
                    );
                }
            }
        }

        tracing::info!("stopping once requests and handlers have finished");
        drop(stop);
        let finished = async {
            server.await?;
            workers.join_all().await.into_iter().collect::<Result<(), _>>()?;
            Ok(true)
        };
        tokio::select! {
            result = finished => result,
            () = signals.stop() => anyhow::bail!("stopped at once by a second signal"),
        }
    }

    fn start_logging(&self) {
        use tracing_subscriber::prelude::*;
        // Below `warn`, other crates log URLs and statements.
        let filter = tracing_subscriber::filter::Targets::new()
            .with_target("hookwell", self.log)
            .with_default(self.log.min(LevelFilter::WARN));
        let format = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
        let format = match self.log_format.as_str() {
            "json" => format.json().flatten_event(true).with_span_list(false).boxed(),
            _ => format.boxed(),
        };
        tracing_subscriber::registry().with(format).with(filter).init();
    }
}

async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

async fn open_inbox(config: &Config) -> anyhow::Result<Inbox> {
    let purpose =
        if config.accepts_loss { Purpose::ReceiveAcceptingLoss } else { Purpose::Receive };
    let inbox = Inbox::builder(config.store.open(purpose).await?);
    let inbox = config.keep_ids.into_iter().fold(inbox, InboxBuilder::keep_ids);
    Ok(config.keep_bodies.into_iter().fold(inbox, InboxBuilder::keep_bodies).start())
}
