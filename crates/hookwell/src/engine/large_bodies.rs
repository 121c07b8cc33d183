//! The limit on large bodies that all of an inbox's workers hold at one time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) const DEFAULT_BYTES: usize = 64 << 20;

/// The most room that one lease takes before it knows that it needs any. The rest is left for
/// other workers' leases.
const ROOM_FOR_ONE_LEASE: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct LargeBodies {
    /// One permit for each byte.
    free: Arc<Semaphore>,
    limit: usize,
}

/// A number of bytes out of the limit. They are free again when this is dropped.
#[derive(Default)]
pub(crate) struct Room {
    permit: Option<OwnedSemaphorePermit>,
    /// More than the permit's bytes if this is for one body that is larger than the whole limit.
    bytes: usize,
}

impl LargeBodies {
    pub(super) fn new(limit: usize) -> Self {
        let limit = limit.clamp(1, Semaphore::MAX_PERMITS.min(u32::MAX as usize));
        Self { free: Arc::new(Semaphore::new(limit)), limit }
    }

    /// Room for one lease, out of what is free now. Nothing is free while another worker waits.
    pub(crate) fn take_free(&self) -> Room {
        let bytes = self.free.available_permits().min(ROOM_FOR_ONE_LEASE);
        match self.free.clone().try_acquire_many_owned(bytes as u32) {
            Ok(permit) => Room { permit: Some(permit), bytes },
            Err(_) => Room::default(),
        }
    }

    /// Waits for room for a body of `bytes`. Workers get it in the order in which they began to wait.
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

    /// Moves `bytes` of this room, or all that is left, into a new one.
    pub(crate) fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        let permit = self.permit.as_mut().and_then(|it| it.split(bytes.min(it.num_permits())));
        Self { permit, bytes }
    }
}
