use std::fmt;
use std::sync::Arc;

use http::HeaderMap;
use serde::{Deserialize, Serialize};

/// What a refused request says about itself. Nothing in it is verified, so it is a stranger's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claims {
    /// The tenant that it names.
    pub tenant: Option<String>,
    /// The sender's name for the event or the delivery, by which a resend can be asked for.
    pub id: Option<String>,
    /// Its type.
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// What it is about.
    pub subject: Option<String>,
    /// Whose event it is at the sender.
    pub account: Option<String>,
}

impl Claims {
    /// Cuts each claim to 256 bytes, because a stranger chose its length.
    pub(crate) fn shortened(mut self) -> Self {
        let Self { tenant, id, event_type, subject, account } = &mut self;
        for text in [tenant, id, event_type, subject, account].into_iter().flatten() {
            *text = crate::text::truncated(text, 256).to_owned();
        }
        self
    }
}

type Read = dyn Fn(&HeaderMap, &[u8]) -> Claims + Send + Sync;

#[derive(Clone)]
pub(super) struct ClaimsReader(pub(super) Arc<Read>);

impl fmt::Debug for ClaimsReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClaimsReader")
    }
}
