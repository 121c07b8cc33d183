//! A sender that retries as Lobyco does, a hundred times faster, and notes every answer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use hookwell::scheme::{Reaction, Scheme};
use hookwell_testkit::{Draft, TestSender};
use http::StatusCode;
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::support::{Delivery, lobyco};

/// Lobyco's waits in seconds. Its last four, of hours, are cut so that a trial can end. The last
/// attempt also waits until the faults are over, since the real one comes 45 hours after the first.
const WAITS: [u64; 10] = [0, 10, 30, 120, 600, 1800, 1800, 1800, 1800, 1800];

#[derive(Default)]
pub(super) struct Book {
    pub(super) acknowledged: Vec<String>,
    pub(super) set_aside: usize,
    /// To genuine deliveries. 0 is no answer.
    pub(super) answers: BTreeMap<u16, usize>,
    pub(super) forgeries_accepted: usize,
}

#[derive(Clone)]
pub(super) struct Sender {
    client: Client<HttpConnector, Full<Bytes>>,
    signer: TestSender,
    scheme: Scheme,
    book: Arc<Mutex<Book>>,
    pub(super) faults_are_over: watch::Sender<bool>,
}

impl Sender {
    pub(super) fn new() -> Self {
        let client = Client::builder(TokioExecutor::new()).build_http();
        Self {
            client,
            signer: lobyco(),
            scheme: hookwell::senders::scheme("lobyco").unwrap(),
            book: Arc::default(),
            faults_are_over: watch::Sender::new(false),
        }
    }

    pub(super) fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap()
    }

    /// Whether it was acknowledged in the end. `on_retry` is called when the first attempt fails.
    pub(super) async fn deliver(&self, url: &str, draft: &Draft, on_retry: impl FnOnce()) -> bool {
        let mut on_retry = Some(on_retry);
        for (attempt, wait) in (1..).zip(WAITS) {
            if attempt == WAITS.len() {
                self.faults_are_over.subscribe().wait_for(|&over| over).await.unwrap();
            }
            sleep(Duration::from_millis(wait * fastrand::u64(8..=12))).await;
            let status = self.post(self.signer.deliver(url, draft)).await;
            *self.book().answers.entry(status.map_or(0, |status| status.as_u16())).or_default() +=
                1;
            match self.scheme.reaction(status) {
                Reaction::Done => return true,
                Reaction::Retry => on_retry.take().into_iter().for_each(|on_retry| on_retry()),
                Reaction::SetAside => break,
            }
        }
        self.book().set_aside += 1;
        false
    }

    pub(super) async fn forge(&self, url: &str, draft: &Draft) {
        let status = self.post(self.signer.forge(url, draft)).await;
        self.book().forgeries_accepted +=
            usize::from(status.is_some_and(|status| status.is_success()));
    }

    /// Signs with a key that the receiver has only at times, and does not try again.
    pub(super) async fn deliver_under_second_key(&self, url: &str, draft: &Draft) -> bool {
        self.post(second_key().deliver(url, draft)).await.is_some_and(|status| status.is_success())
    }

    async fn post(&self, delivery: Delivery) -> Option<StatusCode> {
        Some(
            timeout(self.scheme.profile().deadline, self.client.request(delivery))
                .await
                .ok()?
                .ok()?
                .status(),
        )
    }
}

pub(super) fn second_key() -> TestSender {
    lobyco().for_tenant("second")
}
