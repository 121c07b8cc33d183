mod faulty;
mod logs;
mod replica;

use std::time::Duration;

use bytes::Bytes;
use hookwell::store::{Query, Record, State};
use hookwell::{Inbox, Receiver};
use hookwell_testkit::{Draft, TestSender};
use http::Request;
use http_body_util::Full;

pub(crate) use self::faulty::{Fault, FaultyStore};
pub(crate) use self::logs::Logs;
pub(crate) use self::replica::{Replica, ledger, until_drained};

pub(crate) type Delivery = Request<Full<Bytes>>;

pub(crate) fn lobyco() -> TestSender {
    TestSender::named("lobyco")
}

pub(crate) fn offer(id: &str) -> Draft {
    Draft::new("offer.redeemed").id(id)
}

/// A genuine Lobyco delivery of this id.
pub(crate) fn delivery(id: &str) -> Delivery {
    lobyco().deliver("/", &offer(id))
}

/// A Lobyco receiver named `shop`.
pub(crate) fn shop(inbox: &Inbox) -> Receiver {
    inbox.receiver("shop", lobyco().verifier())
}

pub(crate) async fn status(receiver: &Receiver, delivery: Delivery) -> u16 {
    receiver.receive(delivery).await.status().as_u16()
}

pub(crate) fn with_header<B>(
    mut request: Request<B>,
    name: &'static str,
    value: &str,
) -> Request<B> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub(crate) async fn records(inbox: &Inbox) -> Vec<Record> {
    hookwell_testkit::records(inbox.store(), Query::default()).await
}

/// The state and attempts of every event.
pub(crate) async fn progress(inbox: &Inbox) -> Vec<(State, u32)> {
    records(inbox).await.iter().map(|record| (record.state, record.attempts)).collect()
}

/// Waits for something that another task or process is bound to do.
pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}
