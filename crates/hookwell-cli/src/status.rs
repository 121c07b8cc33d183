use std::io::{self, Write};

use hookwell::ops::{Operator, SourceStatus};
use hookwell::store::State;
use serde_json::json;

use crate::Answer;
use crate::store::StoreArg;
use crate::terminal::{ascii_json, print_table, rounded, words};

/// Count events by source and state, and show how long the oldest has waited.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwell status --store sqlite:inbox.db")]
pub(crate) struct Status {
    #[command(flatten)]
    store: StoreArg,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Status {
    pub(crate) async fn run(self) -> Answer {
        let sources = Operator::new(&*self.store.open().await?).status().await?;
        if self.json {
            sources.iter().try_for_each(|source| writeln!(io::stdout(), "{}", as_json(source)))?;
        } else {
            let head = words([
                "SOURCE",
                "PENDING",
                "RUNNING",
                "DONE",
                "DEAD",
                "IGNORED",
                "OLDEST PENDING",
            ]);
            print_table(&[head].into_iter().chain(sources.iter().map(as_row)).collect::<Vec<_>>())?;
        }
        Ok(true)
    }
}

fn as_json(status: &SourceStatus) -> String {
    let oldest = status.oldest_pending.map(|age| age.as_secs());
    let mut object = json!({ "source": status.source, "oldest_pending_seconds": oldest });
    for state in State::ALL {
        object[state.as_str()] = status.count(state).into();
    }
    ascii_json(&object)
}

fn as_row(status: &SourceStatus) -> Vec<String> {
    let counts = State::ALL.map(|state| status.count(state).to_string());
    [
        &[status.source.clone()][..],
        &counts,
        &[status.oldest_pending.map_or("-".to_owned(), rounded)],
    ]
    .concat()
}
