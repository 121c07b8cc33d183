//! Listing, searching, approving and erasing the refusals that receivers have kept.

use super::{Filter, Operator, text};
use crate::Timestamp;
use crate::pattern::specificity;
use crate::store::{Refusal, RefusalState, RefusedRequest, StoreError};
use crate::verify::{RejectionKind, encoding};

const PAGE: usize = 1000;
/// How many bytes a text search reads in one store call. A larger request is read on its own.
const BYTES_AT_ONCE: usize = 4 << 20;
/// A compressed body is searched if it inflates to no more than this, the largest limit of a preset.
const MAX_INFLATED: usize = 50 << 20;

/// Selects the refusals that meet every condition that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusalFilter {
    /// The source.
    pub source: Option<String>,
    /// The [position](Refusal::position), which names one refusal.
    pub position: Option<u64>,
    /// The state.
    pub state: Option<RefusalState>,
    /// The check that it failed last.
    pub reason: Option<RejectionKind>,
    /// Text in its [cause](crate::store::RefusalFacts::cause).
    pub cause: Option<String>,
    /// The tenant that it claims.
    pub tenant: Option<String>,
    /// The account that it claims.
    pub account: Option<String>,
    /// The subject that it claims.
    pub subject: Option<String>,
    /// The id that it claims.
    pub id: Option<String>,
    /// The type that it claims, or a prefix and a star.
    pub event_type: Option<String>,
    /// Received at or after this time.
    pub since: Option<Timestamp>,
    /// Received before this time.
    pub until: Option<Timestamp>,
    /// Text in the body or the target, found as [`Filter::text`] is.
    pub text: Option<String>,
}

impl RefusalFilter {
    /// Selects the refusals that would match `filter` if they were admitted as events. Returns
    /// `None` if `filter` asks about handling, a consumer or a key, since a refusal has none.
    pub(super) fn like(filter: &Filter) -> Option<Self> {
        let Filter { source, tenant, account, subject, id, event_type, since, until, text, .. } =
            filter.clone();
        let is_about_events = filter.asks_about_progress()
            || filter.consumer.is_some()
            || filter.verified_by.is_some()
            || filter.event.is_some();
        let like = Self {
            source,
            tenant,
            account,
            subject,
            id,
            event_type,
            since,
            until,
            text,
            ..Self::default()
        };
        (!is_about_events).then_some(like)
    }

    /// Whether the refusal meets every condition except `source` and `text`.
    fn admits(&self, refusal: &Refusal) -> bool {
        let facts = &refusal.facts;
        let claimed = &refusal.facts.claimed;
        let is = |wanted: &Option<String>, found| wanted.is_none() || wanted == found;
        let claimed_type = claimed.event_type.as_deref().unwrap_or_default();
        self.position.is_none_or(|it| it == refusal.position)
            && self.state.is_none_or(|it| it == refusal.state)
            && self.reason.is_none_or(|it| it == facts.reason)
            && self.cause.as_ref().is_none_or(|wanted| {
                facts.cause.as_ref().is_some_and(|cause| cause.contains(wanted))
            })
            && is(&self.tenant, &claimed.tenant)
            && is(&self.account, &claimed.account)
            && is(&self.subject, &claimed.subject)
            && is(&self.id, &claimed.id)
            && self.event_type.as_ref().is_none_or(|it| specificity(it, claimed_type).is_some())
            && self.since.is_none_or(|it| facts.received_at >= it)
            && self.until.is_none_or(|it| facts.received_at < it)
    }
}

impl Refusal {
    /// What an operator can do about this refusal, as a sentence.
    pub fn advice(&self) -> &'static str {
        match (self.state, self.facts.reason) {
            (RefusalState::Unread, RejectionKind::Credentials) => {
                "If it is genuine, mend the credentials and ask the sender to resend it."
            }
            (RefusalState::Unread, _) => {
                "Its body was not kept. If it is genuine, mend the cause and ask the sender to resend it."
            }
            (RefusalState::Waiting, RejectionKind::OutsideWindow) => {
                "Its time is wrong, so it may be a replay. If a clock or a delay explains that, admit it."
            }
            (RefusalState::Waiting, _) => {
                "Admit one copy of each event by its number, unless the sender's retry has been handled."
            }
            (RefusalState::Approved, _) => {
                "It comes in once a running receiver has the key that signed it."
            }
            (_, RejectionKind::UnknownTenant) if self.facts.claimed.tenant.is_none() => {
                "It names no tenant. If it is genuine, check where the receiver looks for the name."
            }
            _ if self.facts.has_finding => {
                "If it is genuine, mend that cause. It comes in by itself if its bytes then verify, \
                 and otherwise needs a resend."
            }
            (_, RejectionKind::UnknownTenant) => {
                "If it is genuine, add the tenant. It then comes in by itself."
            }
            (_, RejectionKind::Unavailable) => {
                "No key was live, or the tenant lookup failed. It comes in by itself once its key is there."
            }
            _ if self.facts.cause.is_none() => {
                "Its cause has not been looked for yet. It comes in by itself once a key verifies it."
            }
            _ => {
                "If it is genuine, give the receiver the right secret. It then comes in by itself."
            }
        }
    }
}

impl Operator<'_> {
    /// The [kept refusals](crate::Receiver::keep_refusals) that match, oldest first.
    pub async fn refusals(self, filter: &RefusalFilter) -> Result<Vec<Refusal>, StoreError> {
        let store = self.store.refusals();
        let sources = match &filter.source {
            Some(source) => vec![source.clone()],
            None => store.count_refusals().await?.into_keys().collect(),
        };
        let mut found = Vec::new();
        for source in sources {
            let mut after = filter.position.map_or(0, |position| position.saturating_sub(1));
            loop {
                let page = store.list_refusals(&source, after, PAGE).await?;
                let next = page.last().filter(|_| page.len() == PAGE).map(|last| last.position);
                found.extend(page.into_iter().filter(|refusal| filter.admits(refusal)));
                match next.filter(|_| filter.position.is_none()) {
                    Some(position) => after = position,
                    None => break,
                }
            }
        }
        found.sort_by_key(|refusal| refusal.position);
        match &filter.text {
            Some(text) => self.with_text(found, text).await,
            None => Ok(found),
        }
    }

    /// A refusal's target, headers and body, unless the refusal is unread or gone.
    ///
    /// The request is not verified, so treat all of it as untrusted input.
    pub async fn refused_request(
        self,
        refusal: &Refusal,
    ) -> Result<Option<RefusedRequest>, StoreError> {
        let stored = self.store.refusals().refused_requests(&[refusal.position]).await?;
        Ok(stored.iter().flatten().find_map(RefusedRequest::from_stored))
    }

    /// Approves each of `refusals` that is [waiting](RefusalState::Waiting), and returns how many
    /// were approved. Refusals in any other state are left alone.
    ///
    /// Approval alone stores no event. Within seconds, a running receiver verifies each approved
    /// refusal without checking the time window, and stores the event only if the signature is
    /// valid.
    pub async fn admit(self, refusals: &[Refusal]) -> Result<usize, StoreError> {
        let waiting = refusals.iter().filter(|refusal| refusal.state == RefusalState::Waiting);
        let approved: Vec<_> =
            waiting.map(|it| Refusal { state: RefusalState::Approved, ..it.clone() }).collect();
        let mut count = 0;
        for page in approved.chunks(PAGE) {
            count += self.store.refusals().revise_refusals(RefusalState::Waiting, page).await?;
        }
        Ok(count)
    }

    /// Removes these refusals for good, and returns how many were still there.
    pub async fn erase_refusals(self, refusals: &[Refusal]) -> Result<usize, StoreError> {
        let mut count = 0;
        for page in refusals.chunks(PAGE) {
            let positions: Vec<_> = page.iter().map(|refusal| refusal.position).collect();
            count += self.store.refusals().drop_refusals(&positions).await?;
        }
        Ok(count)
    }

    /// The refusals in `all` whose body or target contains `text`.
    pub(super) async fn with_text(
        self,
        all: Vec<Refusal>,
        text: &str,
    ) -> Result<Vec<Refusal>, StoreError> {
        let mut found = Vec::new();
        let mut rest = &all[..];
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(Refusal::fitting(rest, PAGE, BYTES_AT_ONCE));
            rest = later;
            let positions: Vec<_> = batch.iter().map(|refusal| refusal.position).collect();
            let stored = self.store.refusals().refused_requests(&positions).await?;
            // Inflating untrusted bodies can be slow, so keep it off the threads that answer
            // requests.
            let text = text.to_owned();
            let search = tokio::task::spawn_blocking(move || {
                stored
                    .iter()
                    .map(|bytes| RefusedRequest::from_stored(bytes.as_ref()?))
                    .map(|request| request.is_some_and(|request| has_text(&request, &text)))
                    .collect::<Vec<_>>()
            });
            let matches = search.await.map_err(|error| {
                StoreError::new(crate::store::StoreErrorKind::Unavailable, error.to_string())
            })?;
            for (refusal, is_match) in batch.iter().zip(matches) {
                if is_match {
                    found.push(refusal.clone());
                }
            }
        }
        Ok(found)
    }
}

fn has_text(request: &RefusedRequest, text: &str) -> bool {
    let inflated = encoding::inflated(&request.body, MAX_INFLATED).ok().flatten();
    [inflated.as_deref().unwrap_or(&request.body), request.target.as_bytes()]
        .into_iter()
        .any(|part| text::is_in(part, text))
}
