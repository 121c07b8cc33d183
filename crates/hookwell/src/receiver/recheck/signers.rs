//! Finding the keys to check a refusal with, and noticing when they change.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use crate::Receiver;
use crate::receiver::Keys;
use crate::receiver::intake::Claimant;
use crate::receiver::tenants::Lookup;

/// Nothing notifies a receiver when a tenant's keys change, so it repeats lookups this often.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(4);
/// The most names that one round looks up. Junk requests can claim thousands of names.
const NAMES_AT_ONCE: usize = 80;
/// How often a tenant's refusals are verified again although its keys are unchanged. A correction,
/// such as a new public URL, may not show in the keys.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// The tenant that a refusal names. A receiver without tenants has only `None`.
pub(super) type ClaimedTenant = Option<String>;

#[derive(Clone)]
pub(super) struct Signer {
    pub(super) claimant: Claimant,
    /// The tenant has credentials of its own.
    pub(super) needs_sign_in: bool,
}

pub(super) struct Signers {
    receiver: Receiver,
    known: HashMap<ClaimedTenant, LastLookup>,
    /// The results of lookups since [`forget_answers`](Self::forget_answers).
    answers: HashMap<ClaimedTenant, Option<Signer>>,
    /// Names whose refusals must be verified again.
    changed: Vec<ClaimedTenant>,
    next_lookups: Instant,
}

struct LastLookup {
    /// What a verdict is known to depend on: the key fingerprints, the tenant's canonical name, and
    /// whether the tenant has credentials. `None` if the name was not found.
    keys: Option<(Vec<String>, Option<String>, bool)>,
    looked_up_at: Instant,
    changed_at: Instant,
}

impl Signers {
    pub(super) fn new(receiver: Receiver) -> Self {
        let next_lookups = Instant::now() + LOOKUP_INTERVAL;
        Self {
            receiver,
            known: HashMap::new(),
            answers: HashMap::new(),
            changed: Vec::new(),
            next_lookups,
        }
    }

    /// Discards the results of earlier lookups. Call this after listing refusals: an earlier result
    /// could have a key that was removed before a listed refusal arrived, and would admit it.
    pub(super) fn forget_answers(&mut self) {
        self.answers.clear();
    }

    /// `None` if there is no such tenant, or the lookup fails.
    pub(super) async fn get(&mut self, name: &ClaimedTenant) -> Option<Signer> {
        if !self.answers.contains_key(name) {
            let found = self.receiver.find_signer(name.as_deref()).await;
            self.note(name, found.as_ref());
            self.answers.insert(name.clone(), found);
        }
        self.answers[name].clone()
    }

    /// Records the result of a lookup, and adds `name` to `changed` if its refusals are due again.
    fn note(&mut self, name: &ClaimedTenant, found: Option<&Signer>) {
        let keys = found.map(|Signer { claimant, needs_sign_in }| {
            let fingerprints = claimant.verifier.key_fingerprints(self.receiver.0.engine.now());
            (fingerprints, claimant.tenant.clone(), *needs_sign_in)
        });
        let now = Instant::now();
        let fresh = LastLookup { keys: keys.clone(), looked_up_at: now, changed_at: now };
        let known = self.known.entry(name.clone()).or_insert(fresh);
        let is_stale = keys.as_ref().is_some_and(|(fingerprints, ..)| {
            let interval = if fingerprints.is_empty() { LOOKUP_INTERVAL } else { RECHECK_INTERVAL };
            now - known.changed_at >= interval
        });
        known.looked_up_at = now;
        if known.keys != keys || is_stale {
            known.keys = keys;
            known.changed_at = now;
            self.changed.push(name.clone());
        }
    }

    /// Once every `LOOKUP_INTERVAL`, repeats the lookups that are oldest. Half of each round is
    /// reserved for tenants that exist, so that junk names cannot crowd them out.
    pub(super) async fn look_again(&mut self) {
        if Instant::now() < self.next_lookups {
            return;
        }
        let mut names: Vec<_> = self
            .known
            .iter()
            .map(|(name, known)| (known.looked_up_at, known.keys.is_some(), name.clone()))
            .collect();
        names.sort_unstable();
        let (found, unknown): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|&(_, exists, _)| exists);
        self.forget_answers();
        for (.., name) in
            found.iter().take(NAMES_AT_ONCE / 2).chain(unknown.iter().take(NAMES_AT_ONCE / 2))
        {
            self.get(name).await;
        }
        self.next_lookups = Instant::now() + LOOKUP_INTERVAL;
    }

    pub(super) fn take_changed(&mut self) -> Vec<ClaimedTenant> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn retain(&mut self, is_named: impl Fn(&ClaimedTenant) -> bool) {
        self.known.retain(|name, _| is_named(name));
    }
}

impl Receiver {
    async fn find_signer(&self, name: Option<&str>) -> Option<Signer> {
        let (tenant, verifier, needs_sign_in) = match &self.0.keys {
            Keys::One(keys) => (None, keys.verifier.clone(), false),
            Keys::ByTenant(tenants) => {
                // A cached tenant may still have a key that was removed.
                let lookup = AssertUnwindSafe(tenants.find(name?, Lookup::Fresh)).catch_unwind();
                let Ok(Ok(Ok((tenant, _)))) = timeout(self.0.profile.deadline, lookup).await else {
                    return None;
                };
                (Some(tenant.name), tenant.verifier, tenant.credentials.is_some())
            }
        };
        Some(Signer { claimant: Claimant { tenant, verifier, is_cached: false }, needs_sign_in })
    }
}
