//! The `pause` and `resume` commands.

use std::io::{self, Write};

use hookwell::ops::{Operator, Pause};

use crate::Answer;
use crate::events::{note_if_no_worker, note_if_unknown};
use crate::store::StoreArg;
use crate::terminal::printable;

#[derive(clap::Args)]
pub(crate) struct Scope {
    #[command(flatten)]
    store: StoreArg,
    /// The source
    #[arg(long, value_name = "NAME")]
    source: String,
    /// Only this tenant's events
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this account's events
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    account: Option<String>,
    /// Only this consumer's jobs
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
}

impl Scope {
    pub(crate) async fn pause(self) -> Answer {
        let store = self.store.open().await?;
        let pause = self.to_pause();
        note_if_unknown(&*store, &self.source).await?;
        if let Some(consumer) = &self.consumer {
            note_if_no_worker(&*store, Some(&self.source), consumer).await?;
        }
        let is_new = Operator::new(&*store).pause(&pause).await?;
        writeln!(
            io::stdout(),
            "{} {}",
            if is_new { "paused" } else { "already paused:" },
            describe(&pause)
        )?;
        Ok(true)
    }

    /// Returns `Ok(false)` if a wider pause still covers every job in this scope.
    pub(crate) async fn resume(self) -> Answer {
        let store = self.store.open().await?;
        let scope = self.to_pause();
        note_if_unknown(&*store, &self.source).await?;
        let operator = Operator::new(&*store);
        let ended = operator.resume(&scope).await?;
        let mut left = operator.pauses().await?;
        left.retain(|pause| pause.source == scope.source);
        let is_held = left.iter().any(|pause| scope.is_within(pause));
        match ended {
            0 => writeln!(io::stdout(), "there was no pause of {}", describe(&scope))?,
            _ => writeln!(io::stdout(), "resumed {}", describe(&scope))?,
        }
        for pause in &left {
            writeln!(io::stdout(), "still paused: {}", describe(pause))?;
        }
        Ok(!is_held)
    }

    fn to_pause(&self) -> Pause {
        let mut pause = Pause::source(&self.source);
        pause.tenant.clone_from(&self.tenant);
        pause.account.clone_from(&self.account);
        pause.consumer.clone_from(&self.consumer);
        pause
    }
}

/// Formats a pause's scope, such as `shop, tenant "north"`.
pub(crate) fn describe(pause: &Pause) -> String {
    let parts =
        [("consumer", &pause.consumer), ("tenant", &pause.tenant), ("account", &pause.account)];
    let parts =
        parts.into_iter().filter_map(|(kind, name)| Some(format!(", {kind} {:?}", name.as_ref()?)));
    printable(&pause.source) + &parts.collect::<String>()
}
