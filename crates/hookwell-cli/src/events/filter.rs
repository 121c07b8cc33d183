use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use hookwell::Timestamp;
use hookwell::ops::Filter;
use hookwell::store::State;

#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub(super) struct FilterArgs {
    /// Only this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this id. With --source, it names one event
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Only this type, or a prefix such as 'offer.*'
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Only this state
    #[arg(long, value_parser = state())]
    state: Option<State>,
    /// Only events received since: 2026-09-30T10:00:00Z, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only events received before
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only bodies that hold this text, exactly as the sender wrote it
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// Only events that the key with this fingerprint verified
    #[arg(long, value_name = "FINGERPRINT")]
    verified_by: Option<String>,
}

impl FilterArgs {
    pub(super) fn to_filter(&self) -> Filter {
        Filter {
            source: self.source.clone(),
            tenant: self.tenant.clone(),
            id: self.id.clone(),
            event_type: self.event_type.clone(),
            state: self.state,
            since: self.since,
            until: self.until,
            text: self.text.clone(),
            verified_by: self.verified_by.clone(),
        }
    }
}

fn state() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.map(State::as_str))
        .try_map(|name| State::from_name(&name).ok_or("not a state"))
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let exact = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    exact.or_else(|| crate::config::parse_length(text).map(|age| Timestamp::now() - age)).ok_or(
        "expected a time with an offset such as 2026-09-30T10:00:00Z, a date, or an age such as 2h",
    )
}
