//! The same event under two ids.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use super::{Failure, Worker};
use crate::inbox::call_store;
use crate::store::ContentKey;
use crate::{Event, Inbox};

pub(super) type KeyFunction = dyn Fn(&Event) -> Option<String> + Send + Sync;

/// What an event must do before its handler may run.
pub(super) enum ContentCheck {
    None,
    Panicked,
    /// Handlers start in any order, so events that were leased together with one key take turns.
    Claim {
        content: ContentKey,
        earlier: Option<oneshot::Receiver<()>>,
        _turn: oneshot::Sender<()>,
    },
}

/// The latest turn at each key among the events of one lease.
#[derive(Default)]
pub(super) struct Turns(HashMap<ContentKey, oneshot::Receiver<()>>);

impl Worker {
    pub(super) fn content_check(&self, event: &Event, turns: &mut Turns) -> ContentCheck {
        let Some(key) = self.content_keys.get(event.source()) else { return ContentCheck::None };
        match catch_unwind(AssertUnwindSafe(|| key(event))) {
            Ok(Some(text)) if !text.is_empty() => {
                let (content, (turn, over)) = (ContentKey::new(event, &text), oneshot::channel());
                ContentCheck::Claim { content, earlier: turns.0.insert(content, over), _turn: turn }
            }
            Ok(_) => ContentCheck::None,
            Err(_) => ContentCheck::Panicked,
        }
    }
}

impl ContentCheck {
    /// The id of an earlier event with the same content.
    pub(super) async fn first(
        self,
        inbox: &Inbox,
        event: &Event,
    ) -> Result<Option<String>, Failure> {
        match self {
            Self::None => Ok(None),
            Self::Panicked => Err("the function given to `dedupe_by` panicked".into()),
            Self::Claim { content, earlier, _turn } => {
                if let Some(earlier) = earlier {
                    let _ = earlier.await;
                }
                Ok(call_store(inbox.store().claim_content(event.key(), content)).await?)
            }
        }
    }
}
