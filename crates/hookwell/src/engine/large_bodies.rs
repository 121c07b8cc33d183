//! The limit on large bodies that all of an inbox's workers hold at one time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) const DEFAULT_BYTES: usize = 64 << 20;

/// The most bytes that one lease call reserves before it knows whether its jobs have large bodies.
/// The rest is left for other workers.
const ROOM_FOR_ONE_LEASE: usize = 16 << 20;

/// The bytes of the limit that are free. Clones share them.
#[derive(Clone)]
pub(crate) struct LargeBodies {
    /// One permit for each byte.
    free: Arc<Semaphore>,
    limit: usize,
}

/// Bytes reserved out of the limit. Dropping this frees them.
#[derive(Default)]
pub(crate) struct Room {
    permit: Option<OwnedSemaphorePermit>,
    /// This exceeds the permit's bytes if the room is for a body that is larger than the whole
    /// limit.
    bytes: usize,
}

impl LargeBodies {
    pub(super) fn new(limit: usize) -> Self {
        let limit = limit.clamp(1, Semaphore::MAX_PERMITS.min(u32::MAX as usize));
        Self { free: Arc::new(Semaphore::new(limit)), limit }
    }

    /// Reserves room for one lease call without waiting. The room is empty while another worker is
    /// in [`wait_for`](Self::wait_for).
    pub(crate) fn take_free(&self) -> Room {
        let bytes = self.free.available_permits().min(ROOM_FOR_ONE_LEASE);
        match self.free.clone().try_acquire_many_owned(bytes as u32) {
            Ok(permit) => Room { permit: Some(permit), bytes },
            Err(_) => Room::default(),
        }
    }

    /// Waits for room for a body of `bytes`. Workers get it in the order in which they began to
    /// wait.
    pub(crate) fn wait_for(&self, bytes: usize) -> impl Future<Output = Room> + Send + use<> {
        let permit = self.free.clone().acquire_many_owned(bytes.min(self.limit) as u32);
        async move { Room { permit: permit.await.ok(), bytes } }
    }
}

impl Room {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        match (&mut self.permit, other.permit) {
            (Some(permit), Some(more)) => permit.merge(more),
            (None, more) => self.permit = more,
            (Some(_), None) => {}
        }
    }

    /// Moves `bytes` of this room, or all that is left, into a new `Room`.
    pub(crate) fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        let permit =
            self.permit.as_mut().and_then(|held| held.split(bytes.min(held.num_permits())));
        Self { permit, bytes }
    }
}
