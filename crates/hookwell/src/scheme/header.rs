//! Reading and writing the header that carries the signature.

use http::HeaderMap;

use super::check::header_name;
use super::keys::Tag;
use crate::verify::{Rejection, RejectionKind};

/// The layout of the header that carries hex signatures.
#[derive(Clone, Debug)]
#[must_use]
pub struct SignatureHeader {
    name: String,
    prefix: String,
    separator: Option<String>,
    timestamp_prefix: Option<String>,
    exact: bool,
}

impl SignatureHeader {
    /// One signature after a prefix, which may be empty: `sha256=5f2c...`.
    pub fn single(name: &str, prefix: &str) -> Self {
        Self {
            name: name.to_ascii_lowercase(),
            prefix: prefix.to_owned(),
            separator: None,
            timestamp_prefix: None,
            exact: false,
        }
    }

    /// A list in which every entry with `prefix` is a signature: `t=1759226401, v1=5f2c...`.
    ///
    /// One match is enough. Order, spacing and unknown entries do not matter.
    pub fn list(name: &str, separator: &str, prefix: &str) -> Self {
        Self { separator: Some(separator.to_owned()), ..Self::single(name, prefix) }
    }

    /// The entry with this prefix holds the signed time, in seconds since 1970.
    pub fn timestamp(mut self, prefix: &str) -> Self {
        self.timestamp_prefix = Some(prefix.to_owned());
        self
    }

    /// Accepts one form only: the time, then a single lower-case signature, spaced as described.
    pub fn exact(mut self) -> Self {
        self.exact = true;
        self
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn has_timestamp(&self) -> bool {
        self.timestamp_prefix.is_some()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        header_name(&self.name)?;
        match self.separator.as_deref() {
            Some(separator) if separator != " " && separator.trim().len() != 1 => {
                Err("a list's separator must be one character, with or without spaces".into())
            }
            None if self.has_timestamp() => Err("only a list can hold a timestamp".into()),
            _ => Ok(()),
        }
    }

    pub(super) fn read<'a>(&self, headers: &'a HeaderMap) -> Result<Offered<'a>, Rejection> {
        let lines = headers.get_all(&self.name);
        if lines.iter().next().is_none() {
            let detail = format!("the header {} is missing", self.name);
            return Err(Rejection::new(RejectionKind::MissingSignature, detail));
        }

        let separator = self.separator.as_ref().map(|s| s.trim().bytes().next().unwrap_or(b' '));
        let entries = lines.iter().flat_map(|line| {
            line.as_bytes().split(move |&byte| Some(byte) == separator).map(<[u8]>::trim_ascii)
        });
        let mut offered = Offered { timestamp: None, tags: Vec::new() };
        for entry in entries {
            if let Some(prefix) = &self.timestamp_prefix
                && let Some(time) = entry.strip_prefix(prefix.as_bytes())
            {
                if offered.timestamp.replace(time).is_some_and(|earlier| earlier != time) {
                    return Err(self.malformed("holds two different times"));
                }
            } else if let Some(digits) = entry.strip_prefix(self.prefix.as_bytes()) {
                offered.tags.extend(<Tag as hex::FromHex>::from_hex(digits).ok());
            }
        }

        if self.has_timestamp() && offered.timestamp.is_none() {
            return Err(self.malformed("holds no time"));
        }
        if offered.tags.is_empty() {
            return Err(self.malformed("holds no signature of 64 hex digits"));
        }
        if self.exact {
            let time = String::from_utf8_lossy(offered.timestamp.unwrap_or_default());
            if !lines.iter().eq([&self.write(&time, &offered.tags)]) {
                return Err(self.malformed("is not in the one form that this sender uses"));
            }
        }
        Ok(offered)
    }

    /// The header's value, with as many of `tags` as the layout has room for.
    pub(super) fn write(&self, timestamp: &str, tags: &[Tag]) -> String {
        let room = if self.separator.is_some() && !self.exact { tags.len() } else { 1 };
        let time = self.timestamp_prefix.iter().map(|prefix| format!("{prefix}{timestamp}"));
        let tags = tags.iter().take(room).map(|tag| format!("{}{}", self.prefix, hex::encode(tag)));
        time.chain(tags).collect::<Vec<_>>().join(self.separator.as_deref().unwrap_or_default())
    }

    pub(super) fn malformed(&self, problem: &str) -> Rejection {
        let detail = format!("the header {} {problem}", self.name);
        Rejection::new(RejectionKind::MalformedSignature, detail)
    }
}

/// What a request offers as proof.
pub(super) struct Offered<'a> {
    /// As it was written, because that is what was signed.
    pub(super) timestamp: Option<&'a [u8]>,
    pub(super) tags: Vec<Tag>,
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use proptest::prelude::*;

    use super::*;

    fn list() -> SignatureHeader {
        SignatureHeader::list("signature", ",", "v1=").timestamp("t=")
    }

    fn headers(value: impl AsRef<[u8]>) -> HeaderMap {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        HeaderMap::from_iter([("signature".parse().unwrap(), value)])
    }

    /// Headers that are valid, nearly valid, or noise.
    const NEARLY_VALID: &str =
        "(t=[0-9]{1,3}|t=|[ -~]{0,3})(, ?(v1=[0-9a-f]{63,65}|v1=A{64}|t=1|[ -~é]{0,5})){0,3}";

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn order_spacing_and_unknown_entries_do_not_matter(
            time: u64,
            mut tags in prop::collection::vec(any::<Tag>(), 1..4),
            noise in prop::collection::vec("(v0=|v1=|v11=|tt=|x)[g-zé=]{0,8}|", 0..4),
            spaces in prop::collection::vec("[ \t]{0,2}", 8),
            order: u64,
        ) {
            let mut entries = noise;
            entries.push(format!("t={time}"));
            entries.extend(tags.iter().map(|tag| format!("v1={}", hex::encode(tag))));
            fastrand::Rng::with_seed(order).shuffle(&mut entries);
            let spaced = entries.iter().zip(&spaces).map(|(entry, s)| format!("{s}{entry}{s}"));
            let headers = headers(spaced.collect::<Vec<_>>().join(","));

            let mut offered = list().read(&headers).unwrap();
            offered.tags.sort();
            tags.sort();
            prop_assert_eq!(offered.tags, tags);
            prop_assert_eq!(offered.timestamp.unwrap(), time.to_string().into_bytes());
        }

        #[test]
        fn reads_only_what_the_header_holds(value in NEARLY_VALID) {
            if let Ok(offered) = list().read(&headers(&value)) {
                let entries: Vec<_> = value.split(',').map(|e| e.trim().to_lowercase()).collect();
                for tag in offered.tags {
                    let entry = format!("v1={}", hex::encode(tag));
                    prop_assert!(entries.contains(&entry));
                }
            }
        }

        #[test]
        fn the_exact_form_is_the_only_one_accepted(value in NEARLY_VALID) {
            let is_lower_hex = |c| matches!(c, '0'..='9' | 'a'..='f');
            let exact = value.split_once(",v1=").is_some_and(|(time, tag)| {
                time.starts_with("t=") && !time.contains(',') && !time.ends_with(' ')
                    && tag.len() == 64 && tag.chars().all(is_lower_hex)
            });
            prop_assert_eq!(list().exact().read(&headers(&value)).is_ok(), exact);
        }

        #[test]
        fn arbitrary_bytes_are_refused(bytes in prop::collection::vec(0x80_u8.., 0..80)) {
            prop_assert!(list().read(&headers([b"t=1,v1=", &bytes[..]].concat())).is_err());
        }
    }
}
