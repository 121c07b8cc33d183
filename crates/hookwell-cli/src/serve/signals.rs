use std::io;

#[cfg(unix)]
use tokio::signal::unix::{self, SignalKind};

#[derive(PartialEq)]
pub(super) enum Signal {
    Stop,
    Reload,
}

pub(super) struct Signals {
    #[cfg(unix)]
    streams: [unix::Signal; 3],
}

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            streams: [
                unix::signal(SignalKind::terminate())?,
                unix::signal(SignalKind::interrupt())?,
                unix::signal(SignalKind::hangup())?,
            ],
        })
    }

    #[cfg(unix)]
    pub(super) async fn next(&mut self) -> Signal {
        let [terminate, interrupt, hangup] = &mut self.streams;
        tokio::select! {
            _ = terminate.recv() => Signal::Stop,
            _ = interrupt.recv() => Signal::Stop,
            _ = hangup.recv() => Signal::Reload,
        }
    }

    #[cfg(not(unix))]
    pub(super) async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal::Stop
    }

    /// Waits for a signal to stop, and ignores signals to reload.
    pub(super) async fn stop(&mut self) {
        while self.next().await != Signal::Stop {}
    }
}
