//! The scripts in `lua/`. Each begins with the parts of `lua/shared/` that it names.

use std::sync::LazyLock;

use redis::{Cmd, FromRedisValue, Pipeline, Script, ToRedisArgs};

use crate::connection::{Connection, read};
use crate::fault::Fault;
use crate::settings::Settings;

/// A script and its arguments.
pub(crate) struct Call {
    script: &'static Script,
    command: Cmd,
}

impl Call {
    pub(crate) fn new(script: &'static Script, settings: &Settings) -> Self {
        let keys = settings.declared_keys();
        let command =
            redis::cmd("EVALSHA").arg(script.get_hash()).arg(keys.len()).arg(&keys).take();
        Self { script, command }
    }

    pub(crate) fn arg(&mut self, argument: impl ToRedisArgs) -> &mut Self {
        self.command.arg(argument);
        self
    }

    pub(crate) fn command(&self) -> &Cmd {
        &self.command
    }

    /// Runs the script, without waiting for replicas.
    pub(crate) async fn run<T: FromRedisValue>(&self, primary: &Connection) -> Result<T, Fault> {
        self.run_by(primary, || async { Ok(primary.query(&self.command).await?) }).await
    }

    /// Runs the script by calling `send`. If the server has not seen the script or has forgotten it,
    /// this loads it and calls `send` again.
    pub(crate) async fn run_by<T, F>(
        &self,
        primary: &Connection,
        send: impl Fn() -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        match send().await {
            Err(Fault::Redis(error)) if error.code() == Some("NOSCRIPT") => {}
            result => return result,
        }
        let mut commands = Pipeline::new();
        commands.load_script(self.script);
        read::<()>(primary.send(commands).await?.pop())?;
        send().await
    }
}

macro_rules! scripts {
    ($($name:ident: $file:literal, [$($part:literal),*], $flags:literal;)*) => {$(
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| Script::new(concat!(
            "#!lua flags=", $flags, "\n",
            include_str!("lua/shared/keys.lua"),
            $(include_str!(concat!("lua/shared/", $part, ".lua")),)*
            include_str!(concat!("lua/", $file, ".lua")),
        )));
    )*};
}

// A server whose memory is full refuses the scripts with no flag before they start: those that add
// events, refusals and figures. The other scripts still run, so that workers can drain the inbox.
scripts! {
    INSERT: "insert", ["jobs", "steps", "spans"], "";
    POLL: "poll", ["jobs", "pauses"], "allow-oom";
    LEASE: "lease", ["jobs", "steps", "reports", "pauses"], "allow-oom";
    SETTLE: "settle", ["jobs", "steps", "reports"], "allow-oom";
    CLAIM_CONTENT: "claim_content", ["jobs", "steps"], "allow-oom";
    SET_RETENTION: "set_retention", [], "allow-oom";
    SET_PAUSED: "set_paused", [], "allow-oom";
    PRUNE: "prune", ["jobs", "steps", "spans"], "allow-oom";
    CHANGE: "change", ["jobs", "steps"], "allow-oom";
    MIGRATE: "migrate", ["jobs", "steps", "spans"], "allow-oom";
    PROBE: "probe", [], "allow-oom";
    TENANTS: "tenants", [], "no-writes";
    SURVEY: "survey", [], "no-writes";
    LIST: "list", ["jobs", "records", "spans"], "no-writes";
    GET: "get", ["jobs", "records"], "no-writes";
    ATTEMPTS: "attempts", ["jobs", "steps"], "no-writes";
    COUNT: "count", ["jobs", "pauses"], "no-writes";
    ADD_FIGURES: "add_figures", [], "";
    FIGURES: "figures", [], "no-writes";
    KEEP_REFUSALS: "keep_refusals", ["refusals"], "";
    REVISE_REFUSALS: "revise_refusals", ["refusals"], "allow-oom";
    DROP_REFUSALS: "drop_refusals", ["refusals"], "allow-oom";
    EXPIRE_REFUSALS: "expire_refusals", ["refusals"], "allow-oom";
    LIST_REFUSALS: "list_refusals", [], "no-writes";
    REFUSED_REQUESTS: "refused_requests", [], "no-writes";
    COUNT_REFUSALS: "count_refusals", ["refusals"], "no-writes";
}
