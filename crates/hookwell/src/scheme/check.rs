//! Refuses a description that would accept what its sender did not sign.

use http::HeaderName;

use super::message::{Message, Part};
use super::{Field, Scheme};
use crate::verify::Profile;

impl Scheme {
    /// The parsed message and the full profile, or what is wrong with the description.
    pub(super) fn check(&self) -> Result<(Message, Profile), String> {
        let message = Message::parse(&self.message)?;
        self.signature.check()?;
        if !message.has(&Part::Body) {
            return Err("the message must hold {body}, or anyone could change the event".into());
        }
        match (self.signature.has_timestamp(), message.has(&Part::Timestamp)) {
            (true, false) => {
                return Err("it checks a time that it does not sign: add {timestamp}".into());
            }
            (false, true) => {
                return Err("the message holds {timestamp}, but nothing says where that is".into());
            }
            _ => {}
        }
        if let Some(name) = self.id.as_ref().and_then(Field::header_name)
            && !message.has(&Part::Header(header_name(name)?))
        {
            return Err(format!(
                "the id header `{name}` is not signed: add {{header:{name}}} to the message if \
                 the sender signs it, or else give it as the unsigned id"
            ));
        }

        let mut profile = self.profile.clone();
        let fields = [&self.id, &self.event_type, &self.occurred_at];
        let described = fields.into_iter().flatten().filter_map(Field::header_name);
        let echoed = self.echoes.iter().map(|(name, _)| *name);
        for name in described.chain(self.unsigned_id.as_deref()).chain(echoed) {
            if name != self.signature.name() {
                profile.kept_headers.push(header_name(name)?);
            }
        }
        Ok((message, profile))
    }
}

pub(super) fn header_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("{name:?} is not a header name"))
}
