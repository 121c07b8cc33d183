use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use hookwell::Timestamp;
use hookwell::scheme::{Draft, Scheme, Sender};
use hookwell::verify::{Delivery, Verdict, Verifier};
use http::Request;

use super::{Destination, SenderArgs, read_body};
use crate::Answer;
use crate::client::Target;
use crate::terminal::printable;

/// Sign one delivery as a sender would, post it, and print the answer.
///
/// For a sender with a key pair, the secret is a private key that you make up: 32 bytes, or for RSA
/// what `openssl genpkey -algorithm rsa` prints.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwell send http://127.0.0.1:8080/webhooks/shop \
    --sender lobyco --secret-env SHOP_KEY --type offer.redeemed")]
pub(crate) struct Send {
    #[command(flatten)]
    to: Destination,
    #[command(flatten)]
    sender: SenderArgs,
    /// The event's type [default: the sender's test type]
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// The event's id. Give one twice to send a repeat [default: a random one]
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// A file with the whole body, or - for standard input [default: an event with no data]
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
}

impl Send {
    pub(crate) async fn run(self) -> Answer {
        let target = Target::new(&self.to.url)?;
        let scheme = self.to.scheme(&self.sender)?;
        let sender = scheme.clone().with_signing_key(self.sender.secret()?)?;
        for key in sender.public_keys() {
            eprintln!("the receiver needs the public key {key}");
        }
        let draft = self.draft(&scheme, &sender)?.target(target.path_and_query());
        let (mut request, sent) = self.sign(&sender, &draft)?;
        request.headers_mut().extend(self.sender.headers()?);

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
        Ok(status.is_success())
    }

    fn draft(&self, scheme: &Scheme, sender: &Sender) -> anyhow::Result<Draft> {
        let mut draft = match (&self.event_type, sender.test_draft()) {
            (Some(event_type), _) => Draft::new(event_type),
            (None, Some(test)) => test,
            (None, None) if self.body.is_some() => Draft::new(""),
            (None, None) => bail!("this sender has no test delivery: give --type"),
        };
        if let Some(id) = &self.id {
            draft = draft.id(id);
            // This sender's event id is derived from several values, which may include the time.
            // Use the start of the UTC day, so that sending the same --id twice is a repeat.
            if !scheme.summary().has_plain_id {
                draft = draft.occurred_at(
                    Timestamp::from_unix_seconds(Timestamp::now().unix_seconds() / 86_400 * 86_400)
                        .context("no date")?,
                );
            }
        }
        if let Some(path) = &self.body {
            draft = draft.body(read_body(path, scheme)?);
        }
        Ok(draft)
    }

    /// Returns the signed request, and a description of what a receiver will find in it.
    fn sign(&self, sender: &Sender, draft: &Draft) -> anyhow::Result<(Request<Bytes>, String)> {
        let now = Timestamp::now();
        let (head, body) = sender.sign(draft, now)?.into_parts();
        let events = match sender.verify(&Delivery::new(&head, &body, now)) {
            Ok(Verdict::Events(events)) => events,
            Ok(Verdict::Reply(_)) => {
                return Ok((Request::from_parts(head, body), "a handshake".to_owned()));
            }
            Err(why) => {
                return Ok((
                    Request::from_parts(head, body),
                    format!("a request that should fail: {why}"),
                ));
            }
        };
        let has_plain_id = sender.scheme().summary().has_plain_id;
        let is_as_asked = |event: &hookwell::verify::VerifiedEvent| {
            self.id.as_ref().is_none_or(|id| *id == event.id || !has_plain_id)
                && self.event_type.as_ref().is_none_or(|given| event.event_type.starts_with(given))
        };
        ensure!(
            self.body.is_none() || events.iter().all(is_as_asked),
            "this sender keeps the id or type in the body: leave out --id and --type"
        );
        let describe = |event: &hookwell::verify::VerifiedEvent| match event.has_lasting_id {
            true => format!("type {:?}, id {:?}", event.event_type, event.id),
            false => {
                format!("type {:?}, with no id, so a second copy is a new event", event.event_type)
            }
        };
        let sent: Vec<_> = events.iter().map(describe).collect();
        Ok((Request::from_parts(head, body), sent.join("; ")))
    }
}
