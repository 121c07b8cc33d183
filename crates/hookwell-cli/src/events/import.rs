use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use hookwell::{Import, Inbox};
use serde_json::value::RawValue;

use super::filter::{known_consumers, note_if_unknown};
use crate::Answer;
use crate::config::Config;
use crate::store::StoreArg;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
pub(crate) struct ImportFile {
    #[command(flatten)]
    store: StoreArg,
    /// The source to add the events to
    #[arg(long, value_name = "NAME")]
    source: String,
    /// The events' tenant, if the source has tenants
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The sender, which says where a body has its id, type and time
    #[arg(long, value_name = "NAME")]
    sender: String,
    /// A consumer to handle the events, if the source has named consumers. Repeat it for each
    #[arg(long, value_name = "NAME")]
    consumer: Vec<String>,
    /// A config file with a [senders.NAME] table, or with the source's own `subject` and `account`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A file of JSON: events one after another, or arrays of them
    file: PathBuf,
}

impl ImportFile {
    pub(super) async fn run(self) -> Answer {
        let scheme = Config::load_sender_of(self.config.as_deref(), &self.sender, &self.source)?;
        let file = std::fs::File::open(&self.file)
            .with_context(|| format!("cannot read {:?}", self.file))?;
        // This command does not know the app's retention settings, so its inbox must not prune.
        let inbox = Inbox::builder(self.store.open().await?)
            .keep_ids(Duration::MAX)
            .keep_bodies(Duration::MAX)
            .start();
        note_if_unknown(inbox.store(), &self.source).await?;
        if self.consumer.is_empty() {
            let known = Vec::from_iter(known_consumers(inbox.store(), Some(&self.source)).await?);
            anyhow::ensure!(
                known.iter().all(String::is_empty),
                "this source has had workers for the consumers {known:?}: name those that are to get the events with --consumer"
            );
        }
        let mut new = 0;
        let mut known = 0;
        let mut file = io::BufReader::new(file);
        if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            file.consume(BYTE_ORDER_MARK.len());
        }
        for value in serde_json::Deserializer::from_reader(file).into_iter::<Box<RawValue>>() {
            let place = |new, known| {
                format!("{}: event {}, after {new} new ones", self.file.display(), new + known + 1)
            };
            let value = value.with_context(|| place(new, known))?;
            let bodies = match value.get().starts_with('[') {
                true => serde_json::from_str(value.get())?,
                false => vec![&*value],
            };
            for body in bodies {
                let mut import = Import::from_body(&scheme, body.get().to_owned())
                    .with_context(|| place(new, known))?;
                if let Some(tenant) = &self.tenant {
                    import = import.tenant(tenant);
                }
                let import = import.consumers(&self.consumer)?;
                match inbox.import(&self.source, import).await.with_context(|| place(new, known))? {
                    true => new += 1,
                    false => known += 1,
                }
            }
        }
        writeln!(io::stdout(), "{new} imported, {known} already there")?;
        Ok(true)
    }
}
