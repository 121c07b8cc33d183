use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use hookwell::scheme::{Draft, Reaction, Scheme, Sender, SignError};
use hookwell::{SetupError, Timestamp};
use http::{Request, StatusCode, Uri};
use tokio::time::{Instant, timeout};

use crate::sender::{FORGED_SECRETS, first_usable};

/// Plays a sender against an endpoint, which need not use hookwell, and judges each answer.
///
/// It sends made-up events that are correctly signed, and the endpoint may act on them. It sees
/// only the answers, so it cannot tell whether a repeat was handled twice.
#[derive(Debug)]
pub struct Rehearsal {
    scheme: Scheme,
    genuine: Sender,
    stranger: Sender,
    /// Senders that sign with two keys, as during a rotation: the endpoint's key and a key unknown
    /// to the endpoint. The endpoint's key comes first in one sender and last in the other.
    rotating: [Sender; 2],
}

/// One thing that a [`Rehearsal`] tried.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scene {
    /// What was sent.
    pub name: &'static str,
    /// The status, or why there was none. If several copies were sent at once, the worst answer.
    pub answer: Result<StatusCode, String>,
    /// How long the answer took.
    pub time: Duration,
    /// What the sender would do after this answer.
    pub reaction: Reaction,
    /// What is wrong with the answer, if anything.
    pub fault: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Done,
    /// A copy may be told to come back while another is being handled.
    DoneOrLater,
    Refusal,
}

impl Rehearsal {
    /// `secret` is what the sender signs with: see [`Scheme::with_signing_key`].
    pub fn new(scheme: Scheme, secret: &str) -> Result<Self, SetupError> {
        let (stranger, other) = first_usable(&scheme, FORGED_SECRETS)?;
        let both = |first: &str, second: &str| {
            let sender = scheme.clone().with_signing_key(first)?;
            sender.add_signing_key(second).map(|()| sender)
        };
        let rotating = [both(secret, &other)?, both(&other, secret)?];
        Ok(Self { genuine: scheme.clone().with_signing_key(secret)?, stranger, rotating, scheme })
    }

    /// Sends events of this type to `target` through `post`, which makes one request.
    pub async fn run(
        &self,
        target: &Uri,
        event_type: &str,
        post: impl AsyncFn(Request<Bytes>) -> Result<StatusCode, Box<dyn Error + Send + Sync>>,
    ) -> Result<Vec<Scene>, SignError> {
        let new = || Draft::new(event_type).target(target.clone());
        let summary = self.scheme.summary();
        let first = new();
        let genuine = &self.genuine;
        let mut script = vec![
            ("a delivery", genuine, first.clone(), Duration::ZERO, Expect::Done),
            ("a repeat", genuine, first, Duration::ZERO, Expect::Done),
            ("8 copies at once", genuine, new(), Duration::ZERO, Expect::DoneOrLater),
        ];
        if summary.has_key_overlap {
            let names = ["a rotation, your key first", "a rotation, your key last"];
            for (name, sender) in names.into_iter().zip(&self.rotating) {
                script.push((name, sender, new(), Duration::ZERO, Expect::Done));
            }
        }
        if let Some(window) = summary.window {
            let too_old = window + Duration::from_secs(10 * 60);
            script.push(("a stale time", genuine, new(), too_old, Expect::Refusal));
        }
        script.push(("a forgery", &self.stranger, new(), Duration::ZERO, Expect::Refusal));
        if let Some(draft) = genuine.test_draft() {
            let draft = draft.target(target.clone());
            script.push(("a test event", genuine, draft, Duration::ZERO, Expect::Done));
        }

        let mut scenes = Vec::new();
        for (name, sender, draft, age, expect) in script {
            let request = sender.sign(&draft, Timestamp::now() - age)?;
            let copies = if expect == Expect::DoneOrLater { 8 } else { 1 };
            let answers =
                join_all((0..copies).map(|_| self.play(name, expect, post(request.clone())))).await;
            let none_done =
                copies > 1 && answers.iter().all(|scene| scene.reaction != Reaction::Done);
            let worst = answers.into_iter().max_by_key(|scene| {
                (scene.fault.is_some(), scene.reaction != Reaction::Done, scene.time)
            });
            if let Some(mut scene) = worst {
                if none_done && scene.fault.is_none() {
                    scene.fault = Some("no copy was accepted");
                }
                scenes.push(scene);
            }
        }
        Ok(scenes)
    }

    async fn play(
        &self,
        name: &'static str,
        expect: Expect,
        answer: impl Future<Output = Result<StatusCode, Box<dyn Error + Send + Sync>>>,
    ) -> Scene {
        let began = Instant::now();
        let answer = match timeout(self.scheme.profile().deadline, answer).await {
            Ok(answer) => answer.map_err(|error| hookwell::Failure::from(error).to_string()),
            Err(_) => Err("the sender's deadline passed".to_owned()),
        };
        let reaction = self.scheme.reaction(answer.as_ref().ok().copied());
        let fault = match (expect, &answer, reaction) {
            (_, Err(_), _) => Some("no answer"),
            (Expect::Refusal, Ok(status), _) => status.is_success().then_some("it was accepted"),
            (_, _, Reaction::Done) | (Expect::DoneOrLater, _, Reaction::Retry) => None,
            (Expect::DoneOrLater, Ok(StatusCode::SERVICE_UNAVAILABLE), _) => None,
            (_, _, Reaction::Retry) => Some("it would be sent again"),
            (_, _, Reaction::SetAside) => Some("the sender would give up on it"),
        };
        Scene { name, answer, time: began.elapsed(), reaction, fault }
    }
}
