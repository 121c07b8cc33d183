use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::Args;
use hookwell::Timestamp;
use hookwell::scheme::{Draft, Sender};
use hookwell::verify::{Delivery, Verdict, Verifier};
use http::{HeaderName, HeaderValue, Request};

use crate::client::Target;
use crate::config::read_variable;
use crate::terminal::printable;

/// Sign one delivery as a sender would, post it, and print the answer.
///
/// Exits with 0 for a 2xx, 1 for any other answer, and 2 if there was none.
#[derive(Args)]
#[command(after_help = "Example:\n  hookwell send http://127.0.0.1:8080/webhooks/shop \
    --sender lobyco --secret-env SHOP_KEY --type offer.redeemed")]
pub(crate) struct Send {
    /// Where to post
    url: String,
    /// The sender to play, such as lobyco
    #[arg(long, value_name = "NAME")]
    sender: String,
    /// The environment variable that holds the signing secret
    #[arg(long, value_name = "VAR")]
    secret_env: String,
    /// The event's type [default: the sender's test type]
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// The event's id. Give one twice to send a repeat [default: a random one]
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// A file with the whole body, or - for standard input [default: an event with no data]
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// A further header, such as credentials
    #[arg(short = 'H', long = "header", value_name = "'NAME: VALUE'")]
    headers: Vec<String>,
}

impl Send {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let target = Target::new(&self.url)?;
        let scheme = hookwell::senders::scheme(&self.sender).context("--sender")?;
        let sender = read_variable(&self.secret_env)
            .and_then(|secret| Ok(scheme.with_key(secret)?))
            .context("--secret-env")?;
        let (mut request, sent) = self.sign(&sender)?;
        for header in &self.headers {
            // Not left to clap, whose errors would show a credential.
            let (name, value) = parse_header(header).context("-H takes 'name: value'")?;
            request.headers_mut().insert(name, value);
        }

        let began = Instant::now();
        let exchange = async {
            let mut response = target.post(request).await?;
            anyhow::Ok((response.status(), response.chunk().await?.unwrap_or_default()))
        };
        let (status, body) = tokio::time::timeout(Duration::from_secs(30), exchange)
            .await
            .context("no answer within 30 s")??;

        let mut out = io::stdout();
        writeln!(out, "{status} in {} ms, for {sent}", began.elapsed().as_millis())?;
        for line in String::from_utf8_lossy(&body).lines().take(20) {
            writeln!(out, "{:.200}", printable(line))?;
        }
        Ok(if status.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// The request, and the event that a receiver will find in it.
    fn sign(&self, sender: &Sender) -> anyhow::Result<(Request<Bytes>, String)> {
        let mut draft = match (&self.event_type, sender.test_draft()) {
            (Some(event_type), _) => Draft::new(event_type),
            (None, Some(test)) => test,
            (None, None) if self.body.is_some() => Draft::new(""),
            (None, None) => anyhow::bail!("this sender has no test delivery: give --type"),
        };
        if let Some(id) = &self.id {
            draft = draft.id(id);
        }
        if let Some(path) = &self.body {
            draft = draft.body(read_body(path).with_context(|| format!("cannot read {path:?}"))?);
        }

        let now = Timestamp::now();
        let (head, body) = sender.sign(&draft, now)?.into_parts();
        let Verdict::Events(events) = sender.verify(&Delivery::new(&head, &body, now))? else {
            return Ok((Request::from_parts(head, body), "a handshake".to_owned()));
        };
        let mut sent = Vec::new();
        for event in events {
            ensure!(
                self.id.as_ref().is_none_or(|id| *id == event.id)
                    && self.event_type.as_ref().is_none_or(|given| *given == event.event_type),
                "this sender keeps the id and type in the body: leave out --id and --type"
            );
            sent.push(format!("type {:?}, id {:?}", event.event_type, event.id));
        }
        Ok((Request::from_parts(head, body), sent.join("; ")))
    }
}

fn read_body(path: &Path) -> io::Result<Vec<u8>> {
    if path != Path::new("-") {
        return std::fs::read(path);
    }
    let mut body = Vec::new();
    io::copy(&mut io::stdin(), &mut body).map(|_| body)
}

fn parse_header(header: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = header.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}
