use std::time::Duration;

use crate::{Kind, Replicated, Server, free_port, until};

/// A Redis Cluster of three primaries, each with one replica.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Server>,
    /// The slot of the inbox with the default prefix.
    slot: u16,
    primary: usize,
    /// The node in the URL, which is the inbox's first primary.
    named: usize,
}

impl Cluster {
    /// Starts one that takes a second to find that a node has failed.
    pub fn start() -> Self {
        let bus_ports = [(); 6].map(|()| free_port());
        let nodes = bus_ports.map(|port| {
            let options =
                format!("--cluster-enabled yes --cluster-node-timeout 1000 --cluster-port {port}");
            Server::start(Kind::Redis, &options)
        });
        for (n, slots) in ["0 5460", "5461 10921", "10922 16383"].iter().enumerate() {
            nodes[n].tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (n, node) in nodes.iter().enumerate() {
            node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
        }
        for node in &nodes[1..] {
            node.tell(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[0].port(), bus_ports[0]));
        }
        for (primary, replica) in nodes.iter().zip(&nodes[3..]) {
            until(|| replica.ask::<()>(&format!("CLUSTER REPLICATE {}", id(primary))).is_ok());
        }
        let slot: u16 = nodes[0].ask("CLUSTER KEYSLOT {hookwell}").unwrap();
        let primary = usize::from(slot / 5461).min(2);
        let cluster = Self { nodes: nodes.into(), slot, primary, named: primary };
        cluster.until_whole();
        cluster
    }

    /// The replica of the inbox's primary.
    pub fn replica(&mut self) -> &mut Server {
        &mut self.nodes[(self.primary + 3) % 6]
    }

    /// Moves the inbox to another primary as `redis-cli` would, but slowly, one key at a time.
    pub fn move_slot(&mut self) {
        let is_primary = |n: &usize| self.nodes[*n].shows("INFO replication", "role:master");
        let to = [1, 4].map(|step| (self.primary + step) % 6).into_iter().find(is_primary).unwrap();
        let (source, target, slot) = (&self.nodes[self.primary], &self.nodes[to], self.slot);
        target.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)));
        source.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)));
        let keys =
            || source.ask::<Vec<Vec<u8>>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).unwrap();
        while let Some(key) = keys().pop() {
            let migrate = redis::cmd("MIGRATE")
                .arg("127.0.0.1")
                .arg(target.port())
                .arg(key)
                .arg(&[0, 60_000])
                .take();
            source.send::<()>(&migrate).unwrap();
            std::thread::sleep(Duration::from_millis(20));
        }
        for node in [target, source] {
            node.tell(&format!("CLUSTER SETSLOT {slot} NODE {}", id(target)));
        }
        self.primary = to;
    }

    fn until_whole(&self) {
        for node in &self.nodes {
            until(|| {
                let listing: String = node.ask("CLUSTER NODES").unwrap_or_default();
                listing.matches("slave").count() == 3
                    && !listing.contains("fail")
                    && node.shows("CLUSTER INFO", "cluster_state:ok")
                    && !node.shows("INFO replication", "master_link_status:down")
            });
        }
    }
}

impl Replicated for Cluster {
    fn url(&self) -> String {
        self.nodes[self.named].url()
    }

    fn fail_over(&mut self, signal: &str) {
        // A busy machine can cause a failover of its own.
        if self.replica().shows("INFO replication", "role:master") {
            self.primary = (self.primary + 3) % 6;
            self.until_whole();
        }
        self.nodes[self.primary].signal(signal);
        until(|| self.replica().shows("INFO replication", "role:master"));
        self.primary = (self.primary + 3) % 6;
    }

    fn mend(&mut self) {
        self.replica().kill();
        self.replica().restart();
        self.until_whole();
    }
}

fn id(node: &Server) -> String {
    node.ask("CLUSTER MYID").unwrap()
}
