//! The `[senders.NAME]` tables. Each is a [`Scheme`], which may extend a preset.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, ensure};
use hookwell::scheme::Scheme;
use hookwell::{SetupError, senders};
use toml::{Spanned, Table, Value};

use super::Loader;
use super::file::Described;

impl Loader<'_> {
    pub(super) fn described(
        &self,
        tables: &BTreeMap<Spanned<String>, Described>,
    ) -> anyhow::Result<Vec<Scheme>> {
        tables.iter().map(|(name, table)| self.describe(name, table)).collect()
    }

    fn describe(&self, name: &Spanned<String>, table: &Described) -> anyhow::Result<Scheme> {
        let path = format!("senders.{name}");
        let mut merged = Table::new();
        if let Some((key, preset)) = table.get_key_value("extends") {
            merged = self.at(key, &format!("{path}.extends"), |_| {
                let preset = preset.as_str().context("expected a preset's name")?;
                let preset = find(preset, &[]).context("only a preset can be extended")?;
                Ok(Table::try_from(preset)?)
            })?;
        }
        for (key, value) in table.iter().filter(|(key, _)| key.get_ref() != "extends") {
            self.at(key, &format!("{path}.{key}"), |key| set(&mut merged, key, value))?;
        }

        self.at(name, &path, |name| {
            let scheme = read(merged)?.named(name);
            match scheme.check() {
                Err(SetupError::Scheme { reason, .. }) => Err(anyhow!(reason)),
                checked => checked.map(|()| scheme).map_err(Into::into),
            }
        })
    }
}

/// Sets `key` in `table`. The value `false` removes a key that the extended preset has set.
fn set(table: &mut Table, key: &str, value: &Value) -> anyhow::Result<()> {
    let key = if key == "signature_header" { "proof_at" } else { key };
    if value.as_bool() == Some(false) && table.remove(key).is_some() {
        return Ok(());
    }
    ensure!(key != "handshakes" || value.is_array(), "write [[...handshakes]], with two brackets");
    // Parse this key on its own first, so that an error can name the key's line.
    drop(read(Table::from_iter([(key.to_owned(), value.clone())]))?);
    table.insert(key.to_owned(), value.clone());
    Ok(())
}

fn read(table: Table) -> anyhow::Result<Scheme> {
    table
        .try_into()
        .map_err(|error: toml::de::Error| anyhow!(super::without_value(error.message())))
}

/// Finds a sender by name. The file's own senders are searched before the presets, so that a preset
/// added in a later release never replaces a user's sender of the same name.
pub(super) fn find(name: &str, described: &[Scheme]) -> anyhow::Result<Scheme> {
    let own = described.iter().find(|scheme| scheme.name() == name).cloned();
    own.or_else(|| senders::scheme(name).ok()).ok_or_else(|| {
        let names =
            senders::schemes().chain(described.iter().cloned()).map(|it| it.name().to_owned());
        let typed = name.to_lowercase();
        let near = names.min_by_key(|known| {
            (!known.replace('-', "").contains(&typed), strsim::damerau_levenshtein(known, &typed))
        });
        anyhow!(
            "unknown sender {name:?}: the nearest is `{}`, `hookwell senders` lists all, and a \
             [senders.NAME] table describes another",
            near.unwrap_or_default()
        )
    })
}
