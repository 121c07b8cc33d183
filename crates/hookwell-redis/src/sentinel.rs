//! Finding the primary through Sentinel.

use std::collections::HashMap;

use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{Client, ConnectionAddr, ConnectionInfo, ErrorKind, RedisError, RedisResult, TlsMode};

use crate::address::{Sentinels, tcp_settings};
use crate::connection::Connection;
use crate::replicas::KnownReplicas;

/// The fields of a replica in `SENTINEL REPLICAS`.
type Replica = HashMap<String, String>;

impl Sentinels {
    pub(crate) async fn connect(&mut self) -> RedisResult<(Connection, KnownReplicas)> {
        let mut result =
            Err(RedisError::from((ErrorKind::InvalidClientConfig, "there is no Sentinel")));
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

    /// One Sentinel names both the primary and its replicas, so that the two agree.
    async fn connect_through(
        &self,
        sentinel: &ConnectionInfo,
    ) -> RedisResult<(Connection, KnownReplicas)> {
        let mut settings = SentinelNodeConnectionInfo::default()
            .set_redis_connection_info(self.primary.redis_settings().clone())
            .set_tcp_settings(tcp_settings());
        if matches!(self.primary.addr(), ConnectionAddr::TcpTls { .. }) {
            settings = settings.set_tls_mode(TlsMode::Secure);
        }
        let mut client = Sentinel::build(vec![sentinel.clone()])?;
        let primary = client.async_master_for(&self.name, Some(&settings)).await?;

        let sentinel = Connection::to_server(&Client::open(sentinel.clone())?).await?;
        let command = |name| redis::cmd("SENTINEL").arg(name).arg(&self.name).take();
        let replicas: Vec<Replica> = sentinel.query(&command("REPLICAS")).await?;
        let up = replicas.iter().filter(|replica| !is_down(replica)).count();
        if up < replicas.len() {
            // This Sentinel may be the one that is cut off, while the others promote that replica.
            sentinel.query::<()>(&command("CKQUORUM")).await?;
        }
        let known = KnownReplicas { up, has_had_any: replicas.iter().any(has_followed) };
        Ok((Connection::to_server(&primary).await?, known))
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
