use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::server::Upload;

const SECONDS: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 60.0];
const SIZES: [f64; 10] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0];

#[derive(Clone)]
pub(super) struct Metrics(PrometheusHandle);

impl Metrics {
    pub(super) fn install() -> anyhow::Result<Self> {
        let handle = PrometheusBuilder::new()
            .set_buckets(&SECONDS)?
            .set_buckets_for_metric(Matcher::Suffix("_size".to_owned()), &SIZES)?
            .install_recorder()?;
        // Export the counter at 0, or an alert on its increase would miss the first dropped lines.
        super::log::dropped_lines().increment(0);
        // Histogram samples stay in memory until a scrape or `run_upkeep` aggregates them. Without
        // this task, memory would grow without bound if nothing scrapes.
        let upkeep = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkeep.run_upkeep();
            }
        });
        Ok(Self(handle))
    }

    pub(super) fn answer(&self, request: &Request<Upload>) -> Response<Bytes> {
        if request.uri().path() != "/metrics" {
            return super::server::not_found();
        }
        let mut response = Response::new(self.0.render().into());
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
        response
    }
}
