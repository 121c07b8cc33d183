use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use hookwell::store::{EventKey, Origin, Query, Record, State, Store};
use serde_json::json;

use crate::store::{Location, Purpose};
use crate::terminal::{ascii_json, printable};

/// Look into an inbox, also while an app is using it.
#[derive(Subcommand)]
pub(crate) enum Events {
    /// Print events, oldest first.
    #[command(after_help = "Example:\n  hookwell events list --store sqlite:inbox.db --state dead")]
    List(List),
    /// Hand an event to its handler again, even one that is done.
    Retry(OneEvent),
    /// Remove an event's body, headers and error, and cancel its work. Its id stays claimed.
    Erase(OneEvent),
}

#[derive(Args)]
struct StoreArg {
    /// The store: sqlite:PATH, postgres://... or redis://...
    #[arg(long, value_name = "URL", env = "HOOKWELL_STORE", hide_env_values = true)]
    store: String,
}

#[derive(Args)]
pub(crate) struct List {
    #[command(flatten)]
    store: StoreArg,
    /// Only this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only this state
    #[arg(long, value_parser = state_parser())]
    state: Option<State>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct OneEvent {
    #[command(flatten)]
    store: StoreArg,
    /// The event's source
    #[arg(long, value_name = "NAME")]
    source: String,
    /// The event's tenant, if its source has tenants
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The event's id
    #[arg(long, allow_hyphen_values = true)]
    id: String,
}

impl Events {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let refusal = match self {
            Self::List(list) => return list.run().await.map(|()| ExitCode::SUCCESS),
            Self::Retry(event) => event.retry().await?,
            Self::Erase(event) => event.erase().await?,
        };
        Ok(refusal.map_or(ExitCode::SUCCESS, |why| {
            eprintln!("nothing changed: {why}");
            ExitCode::FAILURE
        }))
    }
}

impl StoreArg {
    async fn open(&self) -> anyhow::Result<Arc<dyn Store>> {
        Location::parse(&self.store, Path::new("")).context("--store")?.open(Purpose::Inspect).await
    }
}

impl List {
    async fn run(self) -> anyhow::Result<()> {
        let store = self.store.open().await?;
        let mut query = Query { source: self.source, state: self.state, ..Query::default() };
        let mut out = BufWriter::new(io::stdout());
        if !self.json {
            writeln!(out, "{}", row(["RECEIVED", "SOURCE", "STATE", "ATTEMPTS", "TYPE", "ID"]))?;
        }
        loop {
            let page = store.list(&query).await?;
            for record in &page.records {
                writeln!(out, "{}", if self.json { as_json(record) } else { as_row(record) })?;
            }
            match page.next {
                Some(next) => query.after = next,
                None => return Ok(out.flush()?),
            }
        }
    }
}

const UNKNOWN: &str = "there is no event with this source, tenant and id";

/// Each command returns why it changed nothing, if so.
impl OneEvent {
    async fn retry(self) -> anyhow::Result<Option<&'static str>> {
        let store = self.store.open().await?;
        if store.retry(&[self.key()]).await? == 1 {
            writeln!(io::stdout(), "the event is pending again")?;
            return Ok(None);
        }
        Ok(Some(match store.get(self.key()).await? {
            None => UNKNOWN,
            Some((_, None)) => "its body has been pruned or erased",
            Some((record, _)) if record.envelope.origin == Origin::Test => "it is a test delivery",
            Some(_) => "a handler is running on it",
        }))
    }

    async fn erase(self) -> anyhow::Result<Option<&'static str>> {
        if self.store.open().await?.erase(&[self.key()]).await? == 0 {
            return Ok(Some(UNKNOWN));
        }
        writeln!(io::stdout(), "the event is erased")?;
        Ok(None)
    }

    fn key(&self) -> EventKey {
        EventKey::new(&self.source, self.tenant.as_deref(), &self.id)
    }
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.map(State::as_str))
        .try_map(|name| State::from_name(&name).ok_or("not a state"))
}

fn as_json(
    Record { envelope, state, attempts, due_at, last_error, duplicate_of, .. }: &Record,
) -> String {
    ascii_json(&json!({
        "source": envelope.source,
        "tenant": envelope.tenant,
        "id": envelope.id,
        "type": envelope.event_type,
        "state": state.as_str(),
        "attempts": attempts,
        "origin": envelope.origin.as_str(),
        "occurred_at": envelope.occurred_at.map(|time| time.to_string()),
        "received_at": envelope.received_at.to_string(),
        "due_at": due_at.map(|time| time.to_string()),
        "verified_by": envelope.verified_by,
        "last_error": last_error,
        "duplicate_of": duplicate_of,
    }))
}

fn as_row(Record { envelope, state, attempts, .. }: &Record) -> String {
    let source = match &envelope.tenant {
        Some(tenant) => format!("{}/{tenant}", envelope.source),
        None => envelope.source.clone(),
    };
    let (received, attempts) = (format!("{:.0}", envelope.received_at), attempts.to_string());
    row([&received, &source, state.as_str(), &attempts, &envelope.event_type, &envelope.id])
}

/// The widths are fixed, so that rows can be printed as they are read.
fn row(cells: [&str; 6]) -> String {
    let [received, source, state, attempts, event_type, id] = cells.map(printable);
    format!("{received:20}  {source:16}  {state:7}  {attempts:>8}  {event_type:24.80}  {id:.200}")
}
