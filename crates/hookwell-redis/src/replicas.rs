//! How many replicas must confirm a write before it counts as stored.
//!
//! A failover can promote any replica, so a write waits for every one that is connected or thought
//! to be up. If all of a primary's replicas are down, a write waits for one of them, and so fails:
//! otherwise a replica could come back without the write, and be promoted.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hookwell::store::StoreErrorKind;
use redis::{Cmd, Pipeline, RedisResult, Role, Value};

use crate::connection::{Connection, read};
use crate::fault::{Fault, is_forbidden};

/// What a cluster, Sentinel or an earlier connection knows of a primary's replicas.
#[derive(Clone, Copy, Default)]
pub(crate) struct KnownReplicas {
    pub(crate) up: usize,
    pub(crate) has_had_any: bool,
}

/// The replicas that one connection's writes wait for.
pub(crate) struct Replicas {
    wanted: AtomicUsize,
    /// Whether a replica that connects later is waited for too.
    counts_newcomers: bool,
    has_confirmed: AtomicBool,
}

impl Replicas {
    pub(crate) fn exactly(wanted: usize) -> Self {
        Self { wanted: wanted.into(), counts_newcomers: false, has_confirmed: false.into() }
    }

    pub(crate) async fn all_of(primary: &Connection, known: KnownReplicas) -> Result<Self, Fault> {
        let connected = connected(primary.query(&redis::cmd("ROLE")).await)?;
        let wanted = connected.max(known.up).max(known.has_had_any.into());
        Ok(Self { counts_newcomers: true, ..Self::exactly(wanted) })
    }

    pub(crate) fn wanted(&self) -> usize {
        self.wanted.load(Relaxed)
    }

    /// Notes replicas that have connected since the last write. An idle process would otherwise
    /// miss one, and write with no wait if that replica were then cut off and promoted.
    pub(crate) async fn count_again(&self, primary: &Connection) -> Result<(), Fault> {
        if self.counts_newcomers {
            self.wanted.fetch_max(connected(primary.query(&redis::cmd("ROLE")).await)?, Relaxed);
        }
        Ok(())
    }

    /// Whether there are replicas, and they have confirmed no write of this connection yet.
    pub(crate) fn are_untried(&self) -> bool {
        self.wanted() > 0 && !self.has_confirmed.load(Relaxed)
    }

    /// Runs a command that writes, and returns its reply once the replicas have confirmed it.
    /// `WAIT` covers only its own connection's writes, so it is sent with the command.
    pub(crate) async fn write(
        &self,
        primary: &Connection,
        command: Cmd,
        patience: Duration,
    ) -> Result<Value, Fault> {
        let wait = |wanted| redis::cmd("WAIT").arg(wanted).arg(patience.as_millis() as u64).take();
        let mut wanted = self.wanted();
        let mut commands = Pipeline::new();
        commands.add_command(command);
        if wanted > 0 {
            commands.add_command(wait(wanted));
        }
        if self.counts_newcomers {
            commands.cmd("ROLE");
        }

        let mut replies = primary.send(commands).await?.into_iter();
        let reply = read(replies.next())?;
        let mut confirmed = if wanted > 0 { read(replies.next())? } else { 0 };
        if self.counts_newcomers {
            let connected = connected(read(replies.next()))?;
            if connected > wanted {
                wanted = connected;
                self.wanted.fetch_max(wanted, Relaxed);
                confirmed = primary.query(&wait(wanted)).await?;
            }
        }
        if confirmed < wanted {
            return Err(Fault::Unreplicated { confirmed, wanted });
        }
        self.has_confirmed.store(true, Relaxed);
        Ok(reply)
    }
}

/// `ROLE` lists the replicas that have finished their first sync.
fn connected(role: RedisResult<Role>) -> Result<usize, Fault> {
    match role {
        Ok(Role::Primary { replicas, .. }) => Ok(replicas.len()),
        Ok(_) => Err(Fault::unfit(StoreErrorKind::Unavailable, "this Redis is not a primary")),
        Err(error) if is_forbidden(&error) => {
            let why = "Redis does not show its replicas, so a failover could lose acknowledged events: \
                       allow the user +role and +wait, or set the number of replicas to wait for (`?replicas=`)";
            Err(Fault::unfit(StoreErrorKind::Configuration, why))
        }
        Err(error) => Err(error.into()),
    }
}
