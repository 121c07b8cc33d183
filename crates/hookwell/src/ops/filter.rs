use super::text;
use crate::Timestamp;
use crate::pattern::specificity;
use crate::store::{Among, EventKey, Hints, Job, Payload, Query, Record, State};

/// Selects the events that meet every condition that is set.
///
/// Later releases may add fields, so build a filter with `..Filter::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// The source.
    pub source: Option<String>,
    /// The tenant.
    pub tenant: Option<String>,
    /// The account.
    pub account: Option<String>,
    /// The subject, which is kept for as long as the body.
    pub subject: Option<String>,
    /// Only this consumer's job: the state and the times of handling are then that job's. The
    /// consumer without a name is `""`.
    pub consumer: Option<String>,
    /// The id. Together with a source it names one event: that of `tenant`, or if `tenant` is not
    /// set, the event without a tenant.
    pub id: Option<String>,
    /// A type, or a prefix and a star such as `offer.*`.
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// The state of the event, which is that of the job that most needs attention.
    pub state: Option<State>,
    /// Received at or after this time.
    pub since: Option<Timestamp>,
    /// Received before this time.
    pub until: Option<Timestamp>,
    /// Became done or ignored at or after this time.
    pub handled_since: Option<Timestamp>,
    /// Became done or ignored before this time.
    pub handled_until: Option<Timestamp>,
    /// Text in the body or the query: as it is, or with the escapes of JSON or of a form. Case
    /// matters.
    pub text: Option<String>,
    /// The fingerprint of the key that verified the event.
    pub verified_by: Option<String>,
    /// Only jobs that [have failed](Job::has_failed) with a similar error. Two errors are similar
    /// if their first lines are equal, ignoring words that contain digits. A number of exactly
    /// three digits is not ignored, since it is usually an HTTP status.
    pub error: Option<String>,
    /// The event's key.
    pub event: Option<EventKey>,
}

impl Filter {
    /// The key of the event that the filter names, if it has both a source and an id.
    pub fn key(&self) -> Option<EventKey> {
        Some(EventKey::new(self.source.as_ref()?, self.tenant.as_deref(), self.id.as_ref()?))
    }

    /// A store query that finds every matching event. It may find others too, so the caller must
    /// check the results against the filter.
    pub(super) fn query(&self) -> Query {
        let among = match (self.event, self.key()) {
            (Some(key), _) => Among::Keys(vec![key]),
            (None, Some(key)) => Among::Keys(vec![key, key.for_test()]),
            (None, None) if self.error.is_some() => Among::Failed,
            (None, None) => Among::All,
        };
        let hints = Hints {
            since: self.since,
            until: self.until,
            type_prefix: self.event_type.as_ref().map(|it| it.trim_end_matches('*').to_owned()),
            tenant: self.tenant.clone(),
            account: self.account.clone(),
            id: self.id.clone(),
        };
        Query {
            among,
            source: self.source.clone(),
            state: self.state.filter(|_| self.consumer.is_none()),
            subject: self.subject.clone(),
            body_contains: self.plain_text().map(Vec::from),
            hints,
            ..Query::default()
        }
    }

    /// The longest part of the text that no sender escapes, for a store to look for.
    pub(super) fn plain_text(&self) -> Option<&str> {
        let parts =
            self.text.as_ref()?.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        parts.max_by_key(|part| part.len()).filter(|part| !part.is_empty())
    }

    /// Whether a condition depends on how far handling has come, which a worker can change.
    pub(super) fn asks_about_progress(&self) -> bool {
        self.state.is_some()
            || self.error.is_some()
            || self.handled_since.is_some()
            || self.handled_until.is_some()
    }

    pub(super) fn admits_payload(&self, payload: Option<&Payload>) -> bool {
        let Some(text) = &self.text else { return true };
        let Some(Payload { body, query, .. }) = payload else { return false };
        [body, query.as_deref().unwrap_or_default().as_bytes()]
            .into_iter()
            .any(|part| text::is_in(part, text))
    }

    /// Whether the event meets every condition except `text`, which needs the payload.
    pub(super) fn admits(&self, record: &Record) -> bool {
        let envelope = &record.envelope;
        let is = |wanted: &Option<String>, found: Option<&String>| {
            wanted.is_none() || wanted.as_ref() == found
        };
        is(&self.source, Some(&envelope.source))
            && self.event.is_none_or(|key| key == envelope.key())
            && (self.error.is_none() || record.jobs.iter().any(|job| self.admits_job(job)))
            && is(&self.tenant, envelope.tenant.as_ref())
            && is(&self.account, envelope.account.as_ref())
            && is(&self.subject, record.subject.as_ref())
            && is(&self.id, Some(&envelope.id))
            && is(&self.verified_by, envelope.verified_by.as_ref())
            && self
                .event_type
                .as_ref()
                .is_none_or(|pattern| specificity(pattern, &envelope.event_type).is_some())
            && self.since.is_none_or(|it| envelope.received_at >= it)
            && self.until.is_none_or(|it| envelope.received_at < it)
            && match &self.consumer {
                Some(_) => record.jobs.iter().any(|job| self.admits_job(job)),
                None => self.admits_progress(record.state, record.finished_at),
            }
    }

    /// Whether a job meets the conditions on consumer, state, time of handling and error.
    pub(super) fn admits_job(&self, job: &Job) -> bool {
        self.consumer.as_ref().is_none_or(|name| *name == job.consumer)
            && self.admits_progress(job.state, job.finished_at)
            && self.error.as_deref().is_none_or(|error| {
                let last_error = job.last_error.as_deref().filter(|_| job.has_failed());
                last_error.is_some_and(|it| text::error_pattern(it) == text::error_pattern(error))
            })
    }

    fn admits_progress(&self, state: State, finished_at: Option<Timestamp>) -> bool {
        self.state.is_none_or(|it| it == state)
            && self.handled_since.is_none_or(|it| finished_at.is_some_and(|time| time >= it))
            && self.handled_until.is_none_or(|it| finished_at.is_some_and(|time| time < it))
    }
}
