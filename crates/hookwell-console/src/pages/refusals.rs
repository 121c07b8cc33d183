//! The pages that list refusals and show one refusal.

use std::collections::BTreeMap;

use askama::Template;
use hookwell::ops::RefusalFilter;
use hookwell::store::{Refusal, RefusalState};
use hookwell::verify::RejectionKind;

use super::body::BodyView;
use super::parts::{Badge, Time, conditions, header_rows};
use super::text::{self, counted, number, shown};
use super::{Frame, Page, render};
use crate::gate::Gate;
use crate::link::Link;
use crate::params::Params;

const ROWS: usize = 50;
const MAX_CAUSES: usize = 4;

#[derive(Template)]
#[template(path = "refusals.html")]
struct RefusalsPage {
    frame: Frame,
    /// A tab for each source that has refusals: its name, count, link and whether it is selected.
    sources: Vec<(String, String, Link, bool)>,
    conditions: Vec<(String, String)>,
    groups: Vec<Group>,
    has_tenants: bool,
    rows: Vec<Row>,
    older: Option<Link>,
    is_first: bool,
}

struct Group {
    badge: Badge,
    title: String,
    causes: Vec<String>,
    advice: &'static str,
    actions: Vec<(&'static str, Link)>,
}

struct Row {
    link: Link,
    received: Time,
    badge: Badge,
    reason: &'static str,
    tenant: Option<String>,
    event_type: String,
    id: String,
}

pub(super) async fn list(frame: Frame, gate: &Gate<'_>, mut params: Params) -> Page {
    let mut filter = params.refusal_filter()?;
    let after = params.number("after")?;
    params.finish()?;
    let narrowed = conditions(&Link::to("").refusal_filter(&filter));
    let counts = gate.refusal_counts().await?;
    // Without a filter, show only the source with the newest refusal, because each source can have
    // ten thousand refusals.
    if filter == RefusalFilter::default() {
        let newest = counts.iter().max_by_key(|(_, counts)| counts.last_position);
        filter.source = newest.map(|(source, _)| source.clone());
    }
    let refusals = gate.refusals(&filter).await?;

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for refusal in &refusals {
        groups
            .entry((&refusal.source, refusal.state, refusal.facts.reason))
            .or_default()
            .push(refusal);
    }
    let mut older =
        refusals.iter().rev().filter(|refusal| after.is_none_or(|after| refusal.position < after));
    let shown_here: Vec<_> = older.by_ref().take(ROWS).collect();
    let next = older.next().and(shown_here.last()).map(|last| last.position);
    let tab = |source: &String| {
        let link = Link::to("refusals").with("source", source);
        (
            shown(source),
            number(counts[source].total()),
            link,
            filter.source.as_ref() == Some(source),
        )
    };
    render(&RefusalsPage {
        frame,
        sources: counts.keys().map(tab).collect(),
        conditions: narrowed.into_iter().filter(|(name, _)| name != "source").collect(),
        groups: groups.values().map(|refusals| group(refusals, &filter, gate)).collect(),
        has_tenants: shown_here.iter().any(|it| it.facts.claimed.tenant.is_some()),
        rows: shown_here.into_iter().map(row).collect(),
        older: next.map(|next| Link::to("refusals").refusal_filter(&filter).with("after", next)),
        is_first: after.is_none(),
    })
}

/// Summarises `refusals`, which must not be empty and must share one source, state and reason.
fn group(refusals: &[&Refusal], filter: &RefusalFilter, gate: &Gate<'_>) -> Group {
    let first = refusals[0];
    let mut filter = filter.clone();
    filter.source = Some(first.source.clone());
    filter.state = Some(first.state);
    filter.reason = Some(first.facts.reason);

    let mut causes = BTreeMap::<_, usize>::new();
    for cause in refusals.iter().filter_map(|refusal| refusal.facts.cause.as_deref()) {
        *causes.entry(cause).or_default() += 1;
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let cause = |&(cause, count): &(&str, usize)| match count == refusals.len() {
        true => sentence(cause),
        false => format!("{}: {}", number(count), sentence(cause)),
    };
    Group {
        badge: Badge::of_refusal(first.state),
        title: format!(
            "{}: {}",
            counted(refusals.len(), "request"),
            reason_words(first.facts.reason)
        ),
        causes: causes.iter().take(MAX_CAUSES).map(cause).collect(),
        advice: first.advice(),
        actions: actions(first.state, &filter, gate),
    }
}

fn actions(
    state: RefusalState,
    filter: &RefusalFilter,
    gate: &Gate<'_>,
) -> Vec<(&'static str, Link)> {
    let mut actions = Vec::new();
    if gate.may_change() {
        if state == RefusalState::Waiting {
            actions.push(("Admit…", Link::to("admit").refusal_filter(filter)));
        }
        actions.push(("Erase…", Link::to("erase-refusals").refusal_filter(filter)));
    }
    actions
}

fn row(refusal: &Refusal) -> Row {
    let claimed = &refusal.facts.claimed;
    Row {
        link: Link::to("refusal").with("number", refusal.position),
        received: Time(refusal.facts.received_at),
        badge: Badge::of_refusal(refusal.state),
        reason: reason_words(refusal.facts.reason),
        tenant: claimed.tenant.as_deref().map(|it| text::cut(it, 80)),
        event_type: text::cut(claimed.event_type.as_deref().unwrap_or("(no type)"), 80),
        id: text::cut(claimed.id.as_deref().unwrap_or("(no id)"), 80),
    }
}

fn reason_words(reason: RejectionKind) -> &'static str {
    match reason {
        RejectionKind::Credentials => "wrong credentials",
        RejectionKind::WrongSignature => "wrong signature",
        RejectionKind::OutsideWindow => "signed too early or too late",
        RejectionKind::UnknownTenant => "unknown tenant",
        RejectionKind::Unavailable => "no key to check with",
        _ => reason.as_str(),
    }
}

fn sentence(text: &str) -> String {
    let mut sentence = text::cut(text, 600) + ".";
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage {
    frame: Frame,
    number: u64,
    row: Row,
    source: String,
    /// What the check said, and the likely cause.
    findings: Vec<String>,
    advice: &'static str,
    claims: Vec<(&'static str, String)>,
    headers: Vec<(String, String)>,
    /// The body, or why there is none.
    body: Result<BodyView, &'static str>,
    actions: Vec<(&'static str, Link)>,
}

pub(super) async fn detail(frame: Frame, gate: &Gate<'_>, mut params: Params) -> Page {
    let number = params.refusal_number()?;
    let refusal = gate.refusal(number).await?;
    let request = if gate.may_see_bodies() { gate.refused_request(&refusal).await? } else { None };
    let link = |page| Link::to(page).with("number", number);
    let body = match &request {
        Some(request) => Ok(BodyView::new(
            &request.body,
            params.flag("exact")?,
            link("refusal"),
            link("refused-body"),
        )),
        None if refusal.state == RefusalState::Unread => Err("It was not kept."),
        None => Err("Your role cannot see bodies."),
    };
    let facts = &refusal.facts;
    let claimed = &refusal.facts.claimed;
    let claims = [
        ("Id", &claimed.id),
        ("Type", &claimed.event_type),
        ("Tenant", &claimed.tenant),
        ("Account", &claimed.account),
        ("Subject", &claimed.subject),
    ];
    let mut filter = RefusalFilter::default();
    filter.position = Some(number);
    render(&RefusalPage {
        frame,
        number,
        row: row(&refusal),
        source: shown(&refusal.source),
        findings: [&facts.detail].into_iter().chain(&facts.cause).map(|it| sentence(it)).collect(),
        advice: refusal.advice(),
        claims: claims
            .into_iter()
            .filter_map(|(label, value)| Some((label, text::cut(value.as_ref()?, 256))))
            .collect(),
        headers: request.as_ref().map(|it| header_rows(&it.headers)).unwrap_or_default(),
        body,
        actions: actions(refusal.state, &filter, gate),
    })
}
