//! Refuses a description that would accept what its sender did not sign.

use http::HeaderName;

use super::message::{Message, Part};
use super::{Field, Scheme};
use crate::verify::Profile;

impl Scheme {
    /// The parsed message, or what is wrong with the description.
    pub(super) fn check(&self) -> Result<Message, String> {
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

        self.own_headers().try_for_each(|name| header_name(name).map(drop))?;
        Ok(message)
    }

    /// What the sender expects of a receiver.
    pub fn profile(&self) -> Profile {
        let mut profile = self.profile.clone();
        profile.kept_headers.extend(self.own_headers().filter_map(|name| header_name(name).ok()));
        profile
    }

    /// The headers that say something about the event.
    fn own_headers(&self) -> impl Iterator<Item = &str> {
        let fields = [&self.id, &self.event_type, &self.occurred_at];
        let described = fields.into_iter().flatten().filter_map(Field::header_name);
        let echoed = self.echoes.iter().map(|(name, _)| *name);
        let all = described.chain(self.unsigned_id.as_deref()).chain(echoed);
        all.filter(|&name| name != self.signature.name())
    }
}

pub(super) fn header_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("{name:?} is not a header name"))
}
