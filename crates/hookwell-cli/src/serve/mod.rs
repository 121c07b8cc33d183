mod routes;
mod server;
mod signals;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use hookwell::{Event, Failure, Inbox, Worker};
use http::Uri;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;

use self::routes::Routes;
use self::signals::{Signal, Signals};
use crate::client::Target;
use crate::config::Config;
use crate::store::Purpose;
use crate::terminal::printable;

/// Receive webhooks into an inbox, and forward each event to your app.
///
/// SIGTERM lets requests and handlers finish. SIGHUP reads secrets and credentials again.
#[derive(Args)]
#[command(after_help = r#"A config file:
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
    /// The least level to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "HOOKWELL_LOG", default_value = "info")]
    log: LevelFilter,
}

impl Serve {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        self.start_logging();
        let mut signals = Signals::listen()?;
        let config = Config::load(&self.config)?;
        let listener = TcpListener::bind(config.listen)
            .await
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let inbox = open_inbox(&config).await?;
        let routes = Arc::new(Routes::new(&inbox, &config));

        let (stop, stopping) = watch::channel(());
        let stopped = || {
            let mut stopping = stopping.clone();
            async move { drop(stopping.changed().await) }
        };
        let mut tasks = JoinSet::new();
        // One worker for each source, so that an app that hangs holds up only its own events.
        for (name, source) in &config.sources {
            match &source.forward {
                Some(target) => {
                    tasks.spawn(forwarder(&inbox, &config, name, target).run_until(stopped()));
                }
                None => {
                    tracing::info!(source = name, "no `forward`: events wait for another worker")
                }
            }
        }
        tracing::info!("listening on http://{}", listener.local_addr()?);
        let server = tokio::spawn(server::run(listener, routes.clone(), stopped()));

        while signals.next().await == Signal::Reload {
            match Config::load(&self.config) {
                Ok(config) => routes.reload(&inbox, &config),
                Err(error) => tracing::error!(
                    "the reload failed, so nothing changed: {}",
                    printable(&format!("{error:#}"))
                ),
            }
        }

        tracing::info!("stopping once requests and handlers have finished");
        drop(stop);
        let finished = async {
            server.await?;
            tasks.join_all().await.into_iter().collect::<Result<(), _>>()?;
            Ok(ExitCode::SUCCESS)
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
        tracing_subscriber::registry().with(format).with(filter).init();
    }
}

async fn open_inbox(config: &Config) -> anyhow::Result<Inbox> {
    let purpose =
        if config.accepts_loss { Purpose::ReceiveAcceptingLoss } else { Purpose::Receive };
    let mut inbox = Inbox::builder(config.store.open(purpose).await?);
    if let Some(duration) = config.keep_ids {
        inbox = inbox.keep_ids(duration);
    }
    if let Some(duration) = config.keep_bodies {
        inbox = inbox.keep_bodies(duration);
    }
    Ok(inbox.start())
}

fn forwarder(inbox: &Inbox, config: &Config, source: &str, target: &Target) -> Worker {
    let target = target.clone();
    let worker = inbox.worker().on(source, "*", move |event: Event| {
        let target = target.clone();
        async move {
            let response = target.post(event.to_request(Uri::default())).await?;
            Failure::unless_success(&http::Response::from(response))
        }
    });
    match config.handler_timeout {
        Some(timeout) => worker.handler_timeout(timeout),
        None => worker,
    }
}
