//! The page that counts what a change would do, asks for confirmation, and then shows progress.

use askama::Template;
use hookwell::ops::{Change, Progress};

use super::parts::conditions;
use super::text::{counted, number};
use super::{Frame, Page, render};
use crate::actions::{self, Slice};
use crate::gate::Gate;
use crate::link::Link;
use crate::params::Params;
use crate::reply;
use crate::route::RefusalChange;

#[derive(Template)]
#[template(path = "change.html")]
struct ChangePage {
    frame: Frame,
    title: String,
    conditions: Vec<(String, String)>,
    notes: Vec<String>,
    /// From 0 to 100, while there is more to do.
    percent: Option<u64>,
    next: Option<Next>,
    back: (&'static str, Link),
}

/// The form that takes the next step.
struct Next {
    action: Link,
    fields: Vec<(&'static str, String)>,
    button: String,
    is_dangerous: bool,
}

pub(super) async fn events(
    change: Change,
    frame: Frame,
    gate: &Gate<'_>,
    mut params: Params,
) -> Page {
    let Slice { filter, dry_run, sweep, copies_remain, .. } =
        Slice::run(change, gate, &mut params).await?;
    let back = filter.event.map_or(Link::to("events").filter(&filter), Link::event);
    let progress = sweep.progress;
    if filter.event.is_some() && !dry_run && progress.changed > 0 && copies_remain.is_none() {
        return Ok(reply::redirect(&format!("{}{back}", frame.root)));
    }

    let is_erasure = change == Change::Erase;
    let (verb, past, noun) =
        if is_erasure { ("Erase", "Erased", "event") } else { ("Retry", "Retried", "job") };
    let mut what = counted(progress.changed, noun);
    if progress.refusals > 0 {
        what += &format!(" and {}", counted(progress.refusals, "refusal"));
    }
    let has_work = progress.changed + progress.refusals > 0;
    let mut notes = left_alone_notes(progress);
    let (title, next) = match (dry_run, sweep.is_finished) {
        (true, false) => {
            (format!("Counting: {what} so far"), Some((sweep, "Go on counting".to_owned())))
        }
        (false, false) => (format!("{past} {what} so far"), Some((sweep, "Go on".to_owned()))),
        (true, true) if has_work => {
            notes.insert(0, warning(change, progress.reruns));
            (format!("{verb} {what}?"), Some((sweep.again(), format!("{verb} {what}"))))
        }
        (true, true) => (format!("There is nothing to {change}"), None),
        (false, true) => (format!("{past} {what}"), None),
    };
    if let Some(place) = copies_remain {
        notes.push(format!("Copies remain {place}."));
    }

    let action = Link::to(change.as_str()).filter(&filter);
    let next = next.map(|(from, button)| {
        let mut fields = vec![("sweep", serde_json::to_string(&from).unwrap_or_default())];
        if dry_run && !sweep.is_finished {
            fields.push(("dry_run", "true".to_owned()));
        }
        Next {
            action: action.clone(),
            fields,
            button,
            is_dangerous: is_erasure && sweep.is_finished,
        }
    });
    let leave = match (&next, dry_run) {
        (Some(_), true) => "Cancel",
        (Some(_), false) => "Stop here",
        (None, _) => "Back",
    };
    render(&ChangePage {
        frame,
        title,
        conditions: conditions(&action),
        notes,
        percent: (!sweep.is_finished)
            .then(|| (sweep.after as f64 / sweep.last.max(1) as f64 * 100.0) as u64),
        next,
        back: (leave, back),
    })
}

fn warning(change: Change, reruns: usize) -> String {
    match change {
        Change::Erase => {
            "This removes bodies, headers, subjects and errors for good, and cancels work \
            that is pending. The ids are kept, so a resend brings nothing back."
                .to_owned()
        }
        _ if reruns > 0 => format!(
            "This includes {}. Their handlers will run again, with all their effects.",
            counted(reruns, "finished job")
        ),
        _ => "Each is due at once, with fresh attempts.".to_owned(),
    }
}

/// Why some matches are left alone.
fn left_alone_notes(progress: Progress) -> Vec<String> {
    let Progress { matched, changed, finished, overtaken, .. } = progress;
    let reasons = [
        (finished, "left alone as finished. To run those again, filter by their state."),
        (overtaken, "left alone, since a worker got there first."),
        (
            matched.saturating_sub(changed + finished + overtaken),
            "left alone as running, a test or without a body.",
        ),
    ];
    let some = reasons.into_iter().filter(|&(count, _)| count > 0);
    some.map(|(count, why)| {
        format!("{} more {} {why}", number(count), if count == 1 { "is" } else { "are" })
    })
    .collect()
}

pub(super) async fn refusals(
    change: RefusalChange,
    frame: Frame,
    gate: &Gate<'_>,
    mut params: Params,
) -> Page {
    let done = actions::change_refusals(change, gate, &mut params).await?;
    let (page, verb, past, before, after) = match change {
        RefusalChange::Admit => (
            "admit",
            "Admit",
            "Approved",
            "Someone may have captured these and sent them again. Admit them only if you know why they wait.",
            "A running receiver now checks each signature, and stores the events within seconds.",
        ),
        RefusalChange::Erase => (
            "erase-refusals",
            "Erase",
            "Erased",
            "If any is genuine, mending the secret will no longer bring it in.",
            "They are gone for good.",
        ),
    };
    let what = counted(done.changed, "refusal");
    let action = Link::to(page).refusal_filter(&done.filter);
    let asks = done.dry_run && done.changed > 0;
    let (title, note) = match done.changed {
        0 => (
            format!("There is nothing to {}", verb.to_lowercase()),
            "It may have become an event meanwhile.",
        ),
        _ if asks => (format!("{verb} {what}?"), before),
        _ => (format!("{past} {what}"), after),
    };
    render(&ChangePage {
        frame,
        title,
        conditions: conditions(&action),
        notes: vec![note.to_owned()],
        percent: None,
        next: asks.then(|| Next {
            action,
            fields: vec![("last", done.last.to_string())],
            button: format!("{verb} {what}"),
            is_dangerous: change == RefusalChange::Erase,
        }),
        back: (
            if asks { "Cancel" } else { "Back" },
            Link::to("refusals").maybe("source", done.filter.source.as_ref()),
        ),
    })
}
