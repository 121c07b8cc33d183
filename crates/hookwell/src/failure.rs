use std::fmt;
use std::time::{Duration, SystemTime};

use http::Response;
use http::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::BoxError;
use crate::text::with_causes;
use crate::time::bounded;

/// Why a handler did not succeed. `?` makes one from any error or message.
///
/// The event is retried by the worker's [`Backoff`](crate::Backoff), unless the failure says
/// otherwise. Its text is logged and stored as the event's last error.
pub struct Failure {
    error: BoxError,
    pub(crate) next: Next,
}

/// When the job of a failed attempt runs again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    /// After the backoff's delay, but no sooner than this.
    BackOff(Duration),
    /// After the backoff's delay. The source's other events would fail too, so they are throttled.
    Unreachable,
    /// After exactly this delay.
    After(Duration),
    /// After this delay, without using up an attempt.
    Snooze(Duration),
    /// Never: the job is dead.
    Never,
}

impl Failure {
    /// Makes the event dead at once, because no retry could succeed.
    pub fn give_up(error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), next: Next::Never }
    }

    /// Tries again after exactly this delay. It still uses up an attempt.
    pub fn retry_after(delay: Duration, error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), next: Next::After(bounded(delay)) }
    }

    /// Tries again after this delay, as when something that the handler needs is not there yet. It
    /// uses up no attempt and records no error, so an event can be snoozed for ever.
    pub fn snooze(delay: Duration) -> Self {
        Self { error: "snoozed".into(), next: Next::Snooze(bounded(delay)) }
    }

    /// Says that a service which every event of this source needs cannot be reached.
    ///
    /// The event is retried as usual. The worker then starts only one of the source's events each
    /// second, until a handler ends in any other way.
    pub fn unreachable(error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), next: Next::Unreachable }
    }

    /// Turns an HTTP response into a handler's result. Only a 2xx is success.
    ///
    /// Any other status is retried, since a 404 or a 422 may be gone with the next deploy. A
    /// `Retry-After`, in seconds or as a date, can lengthen the delay, up to an hour.
    pub fn unless_success<B>(response: &Response<B>) -> Result<(), Self> {
        if response.status().is_success() {
            return Ok(());
        }
        Err(Self {
            error: format!("the handler answered {}", response.status()).into(),
            next: Next::BackOff(
                asked_delay(response.headers()).unwrap_or_default().min(Duration::from_secs(3600)),
            ),
        })
    }
}

/// The delay in `Retry-After`. A date counts from the response's own `Date`, in case clocks differ.
fn asked_delay(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    if let Ok(seconds) = text(RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()
}

// `Failure` cannot implement `Error`, because this impl would then overlap `From<T> for T`.
impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), next: Next::BackOff(Duration::ZERO) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_causes(&*self.error))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure").field("error", &self.error).field("next", &self.next).finish()
    }
}
