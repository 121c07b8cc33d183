//! The events in a request that has been authenticated.

use std::borrow::Cow;

use bytes::Bytes;
use http::HeaderMap;

use super::{Scheme, field, time};
use crate::verify::{Delivery, VerifiedEvent, json};

/// Far more than any sender puts in a batch. A longer one is stored whole, as one event.
const MAX_BATCH: usize = 100_000;

impl Scheme {
    pub(super) fn events(&self, delivery: &Delivery<'_>, fingerprint: &str) -> Vec<VerifiedEvent> {
        let event = |body: Bytes| {
            let mut event = self.describe(delivery.headers(), body);
            if let Some(event_type) = self.quirks.event_type(delivery) {
                event.event_type = event_type;
            }
            if event.id.is_empty() {
                event.id = self.content_id(delivery, &event);
            }
            VerifiedEvent { verified_by: Some(fingerprint.to_owned()), ..event }
        };
        let body = delivery.body();
        match self.profile.batches.then(|| json::elements(body, MAX_BATCH)).flatten() {
            Some(elements) => {
                elements.into_iter().map(|element| event(body.slice_ref(element))).collect()
            }
            None => vec![event(body.clone())],
        }
    }

    /// Its id is empty if the sender gave none.
    pub(crate) fn describe(&self, headers: &HeaderMap, body: Bytes) -> VerifiedEvent {
        let fields = [&self.id, &self.event_type, &self.occurred_at].map(Option::as_ref);
        let [id, event_type, occurred_at] = field::read(fields, headers, &body);
        let mut event =
            VerifiedEvent::new(id.unwrap_or_default(), event_type.unwrap_or_default(), body);
        event.is_test = self.test_type.as_ref() == Some(&event.event_type);
        event.occurred_at = occurred_at.as_deref().and_then(time::event_time);
        event
    }

    fn content_id(&self, delivery: &Delivery<'_>, event: &VerifiedEvent) -> String {
        let header = self.unsigned_id.as_ref().and_then(|name| delivery.headers().get(name));
        let mut unsigned_id = header.map(|value| value.as_bytes().to_vec()).unwrap_or_default();
        // Two events may differ in nothing but their signed query.
        let is_origin = self.public_url.as_ref().is_some_and(|url| url.target().is_none());
        if self.message.contains("{url}") && (is_origin || self.quirks.signs_every_query()) {
            unsigned_id
                .extend(format!("\n{}", delivery.head().uri.query().unwrap_or_default()).bytes());
        }
        let stable =
            self.changes_on_retry.as_ref().and_then(|key| json::without_value(&event.body, key));
        let body = stable.map_or(Cow::Borrowed(&event.body[..]), Cow::Owned);
        VerifiedEvent::content_id(&unsigned_id, &event.event_type, &body)
    }
}
