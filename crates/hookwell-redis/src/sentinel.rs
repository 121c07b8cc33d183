//! Finding the primary through Sentinel.

use std::collections::HashMap;

use hookwell::store::StoreErrorKind;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{Client, ConnectionAddr, ConnectionInfo, RedisResult, TlsMode};

use crate::address::{Sentinels, tcp_settings};
use crate::connection::Connection;
use crate::fault::Fault;
use crate::replicas::KnownReplicas;

/// The fields of a replica in `SENTINEL REPLICAS`.
type Replica = HashMap<String, String>;

impl Sentinels {
    pub(crate) async fn connect(&mut self) -> Result<(Connection, KnownReplicas), Fault> {
        let mut result =
            Err(Fault::unfit(StoreErrorKind::Configuration, "the URL names no Sentinel"));
        for _ in 0..self.all.len() {
            // Each try begins with the next Sentinel, so that a Sentinel that is down or out of
            // date is not asked first every time.
            self.all.rotate_left(1);
            result = self.connect_through(&self.all[0]).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// The replicas are read first. If a failover comes in between, the new primary's writes wait for
    /// too many replicas and fail. In the other order, the former primary's could wait for too few.
    async fn connect_through(
        &self,
        sentinel: &ConnectionInfo,
    ) -> Result<(Connection, KnownReplicas), Fault> {
        let known = self.replicas(sentinel).await.map_err(|error| {
            let advice = "Check its address, `?sentinel_password=`, and that SENTINEL MASTERS lists that name";
            Fault::explained(error, &format!("the Sentinel at {}, asked about {:?}", sentinel.addr(), self.name), advice)
        })?;
        let primary = self.primary(sentinel).await.map_err(|error| {
            let advice = "If no failover is under way, check the user and password before the `@`";
            Fault::explained(error, &format!("the primary of {:?}", self.name), advice)
        })?;
        Ok((primary, known))
    }

    async fn replicas(&self, sentinel: &ConnectionInfo) -> RedisResult<KnownReplicas> {
        let sentinel = Connection::to_server(&Client::open(sentinel.clone())?).await?;
        let command = |name| redis::cmd("SENTINEL").arg(name).arg(&self.name).take();
        let replicas: Vec<Replica> = sentinel.query(&command("REPLICAS")).await?;
        let up = replicas.iter().filter(|replica| !is_down(replica)).count();
        if up < replicas.len() {
            // This Sentinel may be the one that is cut off, while the others promote that replica.
            sentinel.query::<()>(&command("CKQUORUM")).await?;
        }
        Ok(KnownReplicas { up, has_had_any: replicas.iter().any(has_followed) })
    }

    async fn primary(&self, sentinel: &ConnectionInfo) -> RedisResult<Connection> {
        let mut settings = SentinelNodeConnectionInfo::default()
            .set_redis_connection_info(self.primary.redis_settings().clone())
            .set_tcp_settings(tcp_settings());
        if matches!(self.primary.addr(), ConnectionAddr::TcpTls { .. }) {
            settings = settings.set_tls_mode(TlsMode::Secure);
        }
        let mut client = Sentinel::build(vec![sentinel.clone()])?;
        Connection::to_server(&client.async_master_for(&self.name, Some(&settings)).await?).await
    }
}

fn is_down(replica: &Replica) -> bool {
    let flags = replica.get("flags").map_or("", String::as_str);
    flags.split(',').any(|flag| flag == "s_down" || flag == "disconnected")
}

/// Whether the replica has ever followed a primary. After a failover, Sentinel lists the former
/// primary as a replica, with no primary of its own until it comes back.
fn has_followed(replica: &Replica) -> bool {
    replica.get("master-port").is_some_and(|port| port != "0")
}
