use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Shared, call_store};
use crate::store::{Queue, QueueStatus, State};
use crate::{lock, measure};

const INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn forever(shared: Arc<Shared>) {
    // The first count waits until receivers have been made, so that each has its gauges.
    let mut pause = Duration::from_secs(1);
    // A queue that has no counts any more must be seen to fall to zero.
    let mut known = BTreeSet::new();
    loop {
        sleep(pause).await;
        let began = Instant::now();
        let read = call_store(async {
            let counts = shared.store.count(&[State::Pending, State::Running, State::Dead]).await?;
            Ok((counts, shared.store.survey().await?))
        });
        let read = read.await;
        // A large backlog takes long to count, and the store is busy enough with it.
        pause = (began.elapsed() * 50).clamp(INTERVAL, INTERVAL * 6);
        measure::store_up(read.is_ok());
        let Ok((counts, survey)) = read else { continue };

        for (name, source) in &*lock(&shared.sources.by_name) {
            known.extend(source.routing.names().map(|consumer| Queue::new(name, consumer)));
        }
        let statuses = QueueStatus::all(&counts, &survey, known, shared.clock.now());
        statuses.values().for_each(measure::backlog);
        known = statuses.into_keys().collect();
    }
}
