use std::io::{self, Write};
use std::time::{Duration, Instant};

use hookwell::ops::{Change, Operator, Progress};

use super::UNKNOWN;
use super::filter::FilterArgs;
use crate::Answer;
use crate::store::StoreArg;

#[derive(clap::Args)]
pub(crate) struct Bulk {
    #[command(flatten)]
    store: StoreArg,
    /// Count what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the counts as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Bulk {
    /// The answer is no only if one event was named and could not be changed.
    pub(super) async fn run(self, change: Change) -> Answer {
        let (store, filter) = (self.store.open().await?, self.filter.to_filter());
        let mut reported_at = Instant::now();
        let on_progress = |progress| {
            if reported_at.elapsed() >= Duration::from_secs(1) {
                eprintln!("so far, {}", self.describe(change, progress));
                reported_at = Instant::now();
            }
        };
        let done = match self.dry_run {
            true => Operator::new(&*store).dry_run(change, &filter, on_progress).await?,
            false => Operator::new(&*store).apply(change, &filter, on_progress).await?,
        };

        if let Some(key) = filter.key().filter(|_| done.changed == 0) {
            let found = store.get(key).await?;
            let why = found.map_or(UNKNOWN, |(it, _)| {
                change.obstacle(&it).unwrap_or("it does not match the filter")
            });
            eprintln!("nothing changed: {why}");
            return Ok(false);
        }
        if self.json {
            let counts = serde_json::json!({ "matched": done.matched, "changed": done.changed, "dry_run": self.dry_run });
            writeln!(io::stdout(), "{counts}")?;
        } else {
            writeln!(io::stdout(), "{}", self.describe(change, done))?;
            if done.matched == 0 {
                self.filter.explain_no_match(&*store).await?;
            }
        }
        Ok(true)
    }

    fn describe(&self, change: Change, Progress { matched, changed, .. }: Progress) -> String {
        let verb = if change == Change::Retry { "retried" } else { "erased" };
        let text = format!(
            "{matched} matched, {changed} {}{verb}",
            if self.dry_run { "would be " } else { "" }
        );
        match matched - changed {
            0 => text,
            left => format!("{text}; {left} are running, tests, or without a body"),
        }
    }
}
