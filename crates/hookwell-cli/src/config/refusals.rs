//! A source's `keep_refusals`.

use hookwell::store::RefusalLimits;
use serde::Deserialize;
use serde::de::{Deserializer, Error};

use super::file::Length;

/// `true`, `false`, or a table of limits.
#[derive(Clone, Copy, Default)]
pub(super) struct KeepRefusals(pub(super) RefusalLimits);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    requests: Option<usize>,
    mebibytes: Option<usize>,
    age: Option<Length>,
}

impl<'de> Deserialize<'de> for KeepRefusals {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str =
            r#"expected false, or any of { requests = 10000, mebibytes = 64, age = "7d" }"#;
        let mut limits = RefusalLimits::default();
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(true) => {}
            toml::Value::Boolean(false) => limits = RefusalLimits::NONE,
            toml::Value::Table(table) => {
                let table: Table = table.try_into().map_err(|_| D::Error::custom(EXPECTED))?;
                limits.requests = table.requests.unwrap_or(limits.requests);
                limits.bytes =
                    table.mebibytes.map_or(limits.bytes, |it| it.saturating_mul(1 << 20));
                limits.age = table.age.map_or(limits.age, |age| age.0);
            }
            _ => return Err(D::Error::custom(EXPECTED)),
        }
        Ok(Self(limits))
    }
}
