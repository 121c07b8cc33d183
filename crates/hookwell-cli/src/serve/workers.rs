//! A worker for each consumer that has a `forward`, so that an app that hangs holds up only its own events.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use hookwell::{Event, Inbox, Worker, WorkerError};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::config::{Config, Limits};
use crate::forward::Forward;

#[derive(Default)]
pub(super) struct Workers {
    /// By source and consumer.
    running: BTreeMap<(String, String), Running>,
    tasks: JoinSet<Result<(), WorkerError>>,
}

struct Running {
    forward: Arc<ArcSwap<Forward>>,
    limits: Limits,
    /// Dropping this stops the worker once its handlers have finished.
    _stop: oneshot::Sender<()>,
    /// Closed once they have.
    finished: oneshot::Receiver<()>,
}

impl Workers {
    /// Starts the workers that `config` adds, and replaces those whose limits it changes. One that it
    /// no longer has goes on, so that it finishes the jobs that it has been given.
    pub(super) fn load(&mut self, inbox: &Inbox, config: &Config) {
        for (source, consumer) in config
            .sources
            .iter()
            .flat_map(|(name, it)| it.consumers.iter().map(move |it| (name, it)))
        {
            let key = (source.clone(), consumer.name.clone());
            let name = Some(&consumer.name).filter(|name| !name.is_empty());
            match (self.running.get(&key), consumer.forward.clone()) {
                (Some(running), Some(forward)) if running.limits == consumer.limits => {
                    running.forward.store(forward.into())
                }
                (Some(_), None) => {
                    tracing::warn!(source, consumer = name, "forwarding goes on until a restart")
                }
                (None, None) => tracing::info!(
                    source,
                    consumer = name,
                    "no `forward`: events wait for another worker"
                ),
                (_, Some(forward)) => {
                    let forward = Arc::new(ArcSwap::from_pointee(forward));
                    let current = forward.clone();
                    let worker = inbox.worker().consumer(&consumer.name).on(
                        source,
                        "*",
                        move |event: Event| {
                            let forward = current.load_full();
                            async move { forward.post(event).await }
                        },
                    );
                    let worker =
                        config.handler_timeout.into_iter().fold(worker, Worker::handler_timeout);
                    let worker = consumer.limits.apply(worker, source);
                    let ((_stop, stopped), (unfinished, finished)) =
                        (oneshot::channel(), oneshot::channel());
                    let running =
                        Running { forward, limits: consumer.limits.clone(), _stop, finished };
                    let replaced = self.running.insert(key, running).map(|it| it.finished);
                    self.tasks.spawn(async move {
                        let _unfinished = unfinished;
                        // Otherwise lowering a limit would add both limits together for a while.
                        if let Some(replaced) = replaced {
                            let _ = replaced.await;
                        }
                        worker.run_until(stopped).await
                    });
                }
            }
        }
    }

    /// Stops every worker at once. The future waits for their handlers.
    pub(super) fn stop(self) -> impl Future<Output = Result<(), WorkerError>> {
        let Self { running, tasks } = self;
        drop(running);
        async { tasks.join_all().await.into_iter().collect() }
    }
}
