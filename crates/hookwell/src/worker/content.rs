//! The same event under two ids.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use super::Worker;
use crate::engine::Engine;
use crate::engine::call_store;
use crate::store::{ContentKey, EventKey};
use crate::{Event, Failure};

pub(super) type KeyFunction = dyn Fn(&Event) -> Option<String> + Send + Sync;

/// What an event must do before its handler may run.
pub(super) enum ContentCheck {
    None,
    Panicked,
    /// Handlers start in any order, so events that were leased together with one key claim it
    /// one after another.
    Claim {
        content: ContentKey,
        earlier: Option<oneshot::Receiver<()>>,
        _claiming: oneshot::Sender<()>,
    },
}

/// The latest claim on each key among the events of one lease.
#[derive(Default)]
pub(super) struct Claims(HashMap<ContentKey, oneshot::Receiver<()>>);

impl Worker {
    pub(super) fn content_check(&self, event: &Event, claims: &mut Claims) -> ContentCheck {
        let key = self.rules.get(event.source()).and_then(|rules| rules.content_key.as_ref());
        let Some(key) = key else { return ContentCheck::None };
        match catch_unwind(AssertUnwindSafe(|| key(event))) {
            Ok(Some(text)) if !text.is_empty() => {
                let (content, (claiming, over)) =
                    (ContentKey::new(event, &text), oneshot::channel());
                ContentCheck::Claim {
                    content,
                    earlier: claims.0.insert(content, over),
                    _claiming: claiming,
                }
            }
            Ok(_) => ContentCheck::None,
            Err(_) => ContentCheck::Panicked,
        }
    }
}

impl ContentCheck {
    /// The id of an earlier event with the same content, and the key of its job.
    pub(super) async fn first(
        self,
        engine: &Engine,
        job: EventKey,
    ) -> Result<Option<(String, EventKey)>, Failure> {
        match self {
            Self::None => Ok(None),
            Self::Panicked => Err("the function given to `dedupe_by` panicked".into()),
            Self::Claim { content, earlier, _claiming } => {
                if let Some(earlier) = earlier {
                    let _ = earlier.await;
                }
                Ok(call_store(engine.store().claim_content(job, content)).await?)
            }
        }
    }
}
