//! The page that lists and searches events.

use askama::Template;
use hookwell::ops::Filter;
use hookwell::store::State;

use super::parts::{EventRow, Time, conditions};
use super::{Frame, Page, render};
use crate::gate::Gate;
use crate::link::Link;
use crate::params::Params;

const ROWS: usize = 50;
/// The fields under "More filters": each one's parameter, label and example.
const MORE_FIELDS: [(&str, &str, &str); 6] = [
    ("type", "Type", "offer.*"),
    ("since", "Since", "2h"),
    ("until", "Until", "2026-09-30 10:00"),
    ("tenant", "Tenant", ""),
    ("account", "Account", ""),
    ("consumer", "Consumer", ""),
];

#[derive(Template)]
#[template(path = "events.html")]
struct EventsPage {
    frame: Frame,
    form: Form,
    /// The filter in effect, after the search text was interpreted as an id, a subject or text.
    conditions: Vec<(String, String)>,
    /// Links to the other interpretations of the search text.
    alternatives: Vec<(&'static str, Link)>,
    actions: Vec<(&'static str, Link)>,
    rows: Vec<EventRow>,
    /// The message to show if there are no rows.
    emptiness: &'static str,
    /// A search for the same id among the refusals, in case the delivery was refused.
    refusals: Option<Link>,
    stopped_at: Option<Time>,
    next: Option<Link>,
    newest: Option<Link>,
    is_live: bool,
}

/// The form as the user filled it in, so that an age such as `2h` is not shown as a timestamp.
struct Form {
    search: String,
    /// Each choice, and whether it is chosen.
    sources: Vec<(String, bool)>,
    states: Vec<(&'static str, bool)>,
    /// Each of [`MORE_FIELDS`], with its value.
    more: Vec<(&'static str, &'static str, &'static str, String)>,
    has_more: bool,
    /// Hidden fields: the conditions that came with a link and have no visible field, and `was`,
    /// which records how the search text was interpreted.
    hidden: Vec<(&'static str, String)>,
}

impl Form {
    fn new(params: &Params, mut sources: Vec<String>) -> Self {
        let source = params.peek("source");
        let state = params.peek("state");
        if !source.is_empty() && !sources.contains(&source) {
            sources.push(source.clone());
        }
        let more =
            MORE_FIELDS.map(|(name, label, example)| (name, label, example, params.peek(name)));
        let searches = ["q", "id", "subject", "text"].map(|name| (name, params.peek(name)));
        let (kind, search) = searches.into_iter().find(|it| !it.1.is_empty()).unwrap_or_default();
        let mut hidden: Vec<_> =
            ["error", "verified_by", "handled_since", "handled_until", "event"]
                .map(|name| (name, params.peek(name)))
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect();
        if !matches!(kind, "" | "q") {
            hidden.push(("was", format!("{kind} {search}")));
        }
        Self {
            search,
            hidden,
            sources: sources.iter().map(|name| (name.clone(), *name == source)).collect(),
            states: State::ALL.map(|it| (it.as_str(), it.as_str() == state)).into(),
            has_more: more.iter().any(|(.., value)| !value.is_empty()),
            more: more.into(),
        }
    }
}

pub(super) async fn page(frame: Frame, gate: &Gate<'_>, mut params: Params) -> Page {
    // If the search text is unchanged, keep its earlier interpretation: an id, a subject or text.
    if let Some((kind @ ("id" | "subject" | "text"), search)) =
        params.text("was").as_deref().and_then(|was| was.split_once(' '))
        && search == params.peek("q")
    {
        params.rename("q", kind);
    }
    let form = Form::new(&params, gate.sources().await?);
    let typed = params.text("q");
    let given = params.filter()?;
    let after = params.number("after")?.unwrap_or(0);
    let is_thorough = params.flag("thorough")?;
    params.finish()?;
    let mut filter = gate.interpret(typed.as_deref(), given.clone()).await?;
    // `interpret` falls back to a text search. If the user may not search bodies, search for an id
    // instead of refusing the request.
    if typed.is_some() && gate.check_search(&filter).is_err() && gate.check_search(&given).is_ok() {
        filter.id = filter.text.take();
    }
    let found = gate.browse(&filter, after, ROWS, is_thorough).await?;

    let here = Link::to("events").filter(&filter);
    let searched = filter.id.as_ref().or(filter.text.as_ref());
    let next =
        |after| here.clone().with("after", after).maybe("thorough", found.stopped_at.map(|_| true));
    render(&EventsPage {
        frame,
        conditions: conditions(&here),
        alternatives: typed
            .map(|typed| alternatives(gate, typed.trim(), &given, &filter))
            .unwrap_or_default(),
        actions: actions(gate, &filter, found.events.is_empty() && found.next.is_none()),
        rows: found.events.iter().map(|it| EventRow::new(it, filter.consumer.as_deref())).collect(),
        emptiness: match found.next {
            Some(_) => "No match so far.",
            None if after > 0 => "No more events match.",
            None if filter == Filter::default() => {
                "No events yet. The first delivery will show here."
            }
            None => "No event matches. Case matters, and an id must be whole.",
        },
        refusals: searched
            .map(|id| Link::to("refusals").maybe("source", filter.source.as_ref()).with("id", id)),
        stopped_at: found.stopped_at.map(Time),
        next: found.next.map(next),
        newest: (after > 0).then(|| here.clone()),
        is_live: after == 0 && filter.text.is_none() && found.stopped_at.is_none(),
        form,
    })
}

fn alternatives(
    gate: &Gate<'_>,
    typed: &str,
    given: &Filter,
    chosen: &Filter,
) -> Vec<(&'static str, Link)> {
    let ways = [
        ("an id", "id", chosen.id.is_none()),
        ("a subject", "subject", chosen.subject.is_none() && gate.may_see_bodies()),
        ("text in bodies", "text", chosen.text.is_none() && gate.may_see_bodies()),
    ];
    let link = |name| Link::to("events").filter(given).with(name, typed);
    let open = ways.into_iter().filter(|&(.., is_open)| is_open && !typed.is_empty());
    open.map(|(words, name, _)| (words, link(name))).collect()
}

/// The bulk actions for a filter. An empty filter gets none, since it matches every event. A filter
/// with a consumer gets no erasure, since all consumers of an event share its payload.
fn actions(gate: &Gate<'_>, filter: &Filter, has_no_match: bool) -> Vec<(&'static str, Link)> {
    let mut actions = Vec::new();
    if gate.may_change() && *filter != Filter::default() && !has_no_match {
        actions.push(("Retry matches…", Link::to("retry").filter(filter)));
        if filter.consumer.is_none() {
            actions.push(("Erase matches…", Link::to("erase").filter(filter)));
        }
    }
    actions
}
