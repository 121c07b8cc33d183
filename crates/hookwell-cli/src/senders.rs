use std::io::{self, Write};

use hookwell::senders;
use serde_json::json;

use crate::Answer;
use crate::terminal::{ascii_json, print_table, rounded, words};

/// List the presets: what each signs, what identifies an event, and how long a replay is possible.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwell senders | grep stripe")]
pub(crate) struct Senders {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Senders {
    pub(crate) fn run(self) -> Answer {
        let mut rows =
            vec![words(["SENDER", "ALGORITHM", "SIGNED", "WINDOW", "DEADLINE", "IDENTITY"])];
        for scheme in senders::schemes() {
            let (name, it, deadline) =
                (scheme.name().to_owned(), scheme.summary(), scheme.profile().deadline);
            if self.json {
                let object = json!({
                    "name": name,
                    "algorithm": it.algorithm.to_string(),
                    "signed": it.signed,
                    "identity": it.identity,
                    "identity_is_signed": it.is_identity_signed,
                    "window_seconds": it.window.map(|window| window.as_secs()),
                    "deadline_seconds": deadline.as_secs(),
                });
                writeln!(io::stdout(), "{}", ascii_json(&object))?;
            }
            let window = it.window.map_or("none".to_owned(), rounded);
            rows.push(vec![
                name,
                it.algorithm.to_string(),
                it.signed,
                window,
                rounded(deadline),
                it.identity,
            ]);
        }
        if !self.json {
            print_table(&rows)?;
        }
        Ok(true)
    }
}
