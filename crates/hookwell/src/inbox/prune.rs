use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Shared, call_store};
use crate::store::Retention;
use crate::text::loggable;

const INTERVAL: Duration = Duration::from_mins(1);
/// Small, because intake waits while an embedded store prunes.
const BATCH: usize = 500;

pub(super) async fn forever(shared: Arc<Shared>, retention: Retention) {
    loop {
        let began = Instant::now();
        let pause = match call_store(shared.store.prune(retention, BATCH)).await {
            // There is more. Leave the store at least half of its time for real work.
            Ok(dropped) if dropped >= BATCH => began.elapsed(),
            Ok(_) => INTERVAL,
            Err(error) => {
                tracing::warn!(
                    error = &*loggable(&error.to_string()),
                    "could not prune old events"
                );
                INTERVAL
            }
        };
        sleep(pause).await;
    }
}
