//! Prints refusals as text and as JSON.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use hookwell::store::{Refusal, RefusalState, RefusedRequest};
use serde_json::{Map, Value};

use crate::terminal::{
    add_content, ascii_json, header_texts, owner, print_body, print_table, printable, words,
};

fn fields(refusal: &Refusal) -> [(&'static str, Value); 14] {
    let facts = &refusal.facts;
    let claimed = facts.claimed.clone();
    [
        ("number", refusal.position.into()),
        ("source", refusal.source.clone().into()),
        ("received_at", facts.received_at.to_string().into()),
        ("state", refusal.state.as_str().into()),
        ("reason", facts.reason.as_str().into()),
        ("detail", facts.detail.clone().into()),
        ("cause", facts.cause.clone().into()),
        ("advice", refusal.advice().into()),
        ("claimed_tenant", claimed.tenant.into()),
        ("claimed_id", claimed.id.into()),
        ("claimed_type", claimed.event_type.into()),
        ("claimed_subject", claimed.subject.into()),
        ("claimed_account", claimed.account.into()),
        ("has_body", (refusal.state != RefusalState::Unread).into()),
    ]
}

fn object(refusal: &Refusal) -> Map<String, Value> {
    fields(refusal).into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) fn json_lines(refusals: &[Refusal]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    for refusal in refusals {
        writeln!(out, "{}", ascii_json(&object(refusal).into()))?;
    }
    out.flush()
}

/// Prints a row for each refusal, and then each distinct cause with its count and advice.
pub(super) fn table(refusals: &[Refusal]) -> io::Result<()> {
    let head =
        words(["NUMBER", "RECEIVED", "SOURCE", "STATE", "REASON", "CLAIMED TYPE", "CLAIMED ID"]);
    print_table(&[head].into_iter().chain(refusals.iter().map(row)).collect::<Vec<_>>())?;

    let mut causes = BTreeMap::<_, usize>::new();
    for refusal in refusals {
        *causes
            .entry((&refusal.source, refusal.facts.reason, &refusal.facts.cause, refusal.advice()))
            .or_default() += 1;
    }
    for ((source, reason, cause, advice), count) in causes {
        let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        writeln!(
            io::stdout(),
            "\n{}\n  {advice}",
            printable(&format!("{source}: {count} {reason}{cause}"))
        )?;
    }
    Ok(())
}

fn row(refusal: &Refusal) -> Vec<String> {
    let facts = &refusal.facts;
    let claimed = &facts.claimed;
    words([
        &refusal.position.to_string(),
        &format!("{:.0}", facts.received_at),
        &owner(&refusal.source, claimed.tenant.as_deref()),
        refusal.state.as_str(),
        facts.reason.as_str(),
        claimed.event_type.as_deref().unwrap_or("-"),
        claimed.id.as_deref().unwrap_or("-"),
    ])
}

pub(super) fn whole_json(refusal: &Refusal, request: Option<&RefusedRequest>) -> io::Result<()> {
    let mut object = object(refusal);
    if let Some(request) = request {
        object.insert("target".to_owned(), request.target.clone().into());
        add_content(&mut object, &request.headers, &request.body);
    }
    writeln!(io::stdout(), "{}", ascii_json(&object.into()))
}

pub(super) fn whole(refusal: &Refusal, request: Option<&RefusedRequest>) -> io::Result<()> {
    let known = fields(refusal).into_iter().filter_map(|(name, value)| match value {
        Value::String(text) => Some((name.to_owned(), text)),
        Value::Number(number) => Some((name.to_owned(), number.to_string())),
        _ => None,
    });
    let target =
        request.filter(|it| it.target != "/").map(|it| ("target".to_owned(), it.target.clone()));
    let headers = request.into_iter().flat_map(|it| header_texts(&it.headers));
    let rows = known.chain(target).chain(headers).map(|(name, value)| vec![name, value]);
    print_table(&rows.collect::<Vec<_>>())?;
    print_body(request.map(|it| &it.body[..]), "(the body was not kept)")
}
