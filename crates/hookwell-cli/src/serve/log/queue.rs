//! A bounded queue of log lines. When it is full, new lines are dropped, so logging never blocks.

use std::collections::VecDeque;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The queue's capacity, which is enough for several thousand lines.
const MAX_BYTES: usize = 1 << 20;
/// At exit, flushing gives up if no line has been written for this long.
const EXIT_SILENCE: Duration = Duration::from_secs(2);
/// At exit, flushing gives up after this long, even if lines are still being written.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::serve) fn dropped_lines() -> metrics::Counter {
    metrics::counter!("hookwell_log_lines_dropped_total")
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    added: Condvar,
    released: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    /// The total size of `lines` and of the line that is being written.
    bytes: usize,
    /// Stays set until half the queue is free, so that the line that reports dropped lines fits.
    is_full: bool,
    /// How many lines were dropped since the last report.
    dropped: u64,
}

impl Queue {
    pub(super) fn push(&self, line: Vec<u8>) {
        let mut state = self.state();
        if state.is_full {
            drop(state);
            return self.count_dropped();
        }
        state.bytes += line.len();
        state.is_full = state.bytes >= MAX_BYTES;
        state.lines.push_back(line);
        self.added.notify_one();
    }

    /// Waits for the next line. The line counts against the capacity until it is passed to
    /// [`release`](Self::release).
    pub(super) fn next(&self) -> Vec<u8> {
        let mut state = self.state();
        loop {
            if let Some(line) = state.lines.pop_front() {
                return line;
            }
            state = self.added.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub(super) fn release(&self, line: &[u8]) {
        let mut state = self.state();
        state.bytes -= line.len();
        state.is_full &= state.bytes > MAX_BYTES / 2;
        self.released.notify_all();
    }

    pub(super) fn count_dropped(&self) {
        self.state().dropped += 1;
        dropped_lines().increment(1);
    }

    /// Returns and resets the count of dropped lines. Returns `None` if the count is zero, or if
    /// the queue is full, because the report would then be dropped too.
    pub(super) fn take_dropped(&self) -> Option<u64> {
        let mut state = self.state();
        (state.dropped > 0 && !state.is_full).then(|| std::mem::take(&mut state.dropped))
    }

    pub(super) fn wait_until_empty(&self) {
        let began = Instant::now();
        let mut state = self.state();
        while state.bytes > 0 && began.elapsed() < EXIT_TIMEOUT {
            match self.released.wait_timeout(state, EXIT_SILENCE) {
                Ok((next, wait)) if !wait.timed_out() => state = next,
                _ => return,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `tracing-subscriber` writes each line with one call.
impl io::Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
