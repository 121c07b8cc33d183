use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use hookwell::store::MemoryStore;
use hookwell::{Clock, Inbox, Timestamp};
use hookwell_oauth::{Expected, Introspection, Jwt};
use hookwell_testkit::ManualClock;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::{receiver, with_token};
use crate::support::{Logs, eventually, shop};

const HOOKS: &str = "https://hooks.example";
const OPAQUE: &str = "https://opaque.example";

struct Provider {
    process: Child,
    issuer: String,
}

impl Provider {
    async fn start(port: u16, algorithm: &str) -> Self {
        let mut node = Command::new("node");
        node.args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/oauth/provider.js"),
            &port.to_string(),
            algorithm,
        ]);
        let process = node.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut provider = Self { process, issuer: format!("http://127.0.0.1:{port}") };
        eventually(async || {
            assert_eq!(
                provider.process.try_wait().unwrap(),
                None,
                "run scripts/test, which installs it"
            );
            tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        provider
    }

    async fn post(&self, path: &str, client: &str, form: String) -> Bytes {
        let basic = BASE64_STANDARD.encode(format!("{client}:s3cret+%2B%25%2F"));
        let request = Request::post(format!("{}{path}", self.issuer))
            .header("authorization", format!("Basic {basic}"))
            .header("content-type", "application/x-www-form-urlencoded");
        let client = Client::builder(TokioExecutor::new()).build_http();
        let response =
            client.request(request.body(Full::<Bytes>::from(form)).unwrap()).await.unwrap();
        assert_eq!(response.status(), 200);
        response.collect().await.unwrap().to_bytes()
    }

    /// Signs in as Lobyco does.
    async fn token(&self, client: &str, resource: &str, scope: &str) -> String {
        let form = format!("grant_type=client_credentials&resource={resource}&scope={scope}");
        let answer: serde_json::Value =
            serde_json::from_slice(&self.post("/token", client, form).await).unwrap();
        answer["access_token"].as_str().unwrap().to_owned()
    }

    /// Tokens that the provider issued, but not for this.
    async fn others(&self, resource: &str) -> [String; 3] {
        [
            self.token("stranger", resource, "webhooks").await,
            self.token("lobyco", &format!("{resource}/elsewhere"), "webhooks").await,
            self.token("lobyco", resource, "other").await,
        ]
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn expected(audience: &str) -> Expected {
    Expected::audience(audience).and_client("lobyco").and_scope("webhooks")
}

#[tokio::test]
#[ignore = "needs an OAuth server: run scripts/test"]
async fn jwts_are_accepted_by_discovery_and_by_jwks_url_in_each_family() {
    for algorithm in ["RS256", "PS512", "ES256", "ES384", "ES512", "EdDSA"] {
        let (logs, provider) =
            (Logs::capture(), Provider::start(rig::free_port(), algorithm).await);
        let (issuer, good) = (&provider.issuer, provider.token("lobyco", HOOKS, "webhooks").await);
        let by_url = Jwt::with_keys_at(issuer, &format!("{issuer}/jwks"), expected(HOOKS));
        for jwt in [Jwt::discover(issuer, expected(HOOKS)), by_url] {
            let receiver = receiver(jwt.unwrap());
            assert_eq!(with_token(&receiver, &good).await, 200, "{algorithm}: {}", logs.text());
            let others = provider.others(HOOKS).await;
            let spliced = format!(
                "{}.{}",
                good.rsplit_once('.').unwrap().0,
                others[0].rsplit('.').next().unwrap()
            );
            for bad in others.iter().chain([&spliced]) {
                assert_eq!(with_token(&receiver, bad).await, 401);
            }
        }
        assert!(!logs.text().contains(good.rsplit('.').next().unwrap()));
    }
}

#[tokio::test]
#[ignore = "needs an OAuth server: run scripts/test"]
async fn cached_keys_outlast_an_outage_and_a_new_key_is_503_until_it_is_looked_up() {
    let port = rig::free_port();
    let provider = Provider::start(port, "ES256").await;
    let jwt = || Jwt::discover(&format!("http://127.0.0.1:{port}"), expected(HOOKS)).unwrap();
    let (warm, old) = (receiver(jwt()), provider.token("lobyco", HOOKS, "webhooks").await);
    assert_eq!(with_token(&warm, &old).await, 200);

    drop(provider);
    assert_eq!(
        [with_token(&warm, &old).await, with_token(&receiver(jwt()), &old).await],
        [200, 503]
    );

    let provider = Provider::start(port, "ES256").await;
    let new = provider.token("lobyco", HOOKS, "webhooks").await;
    eventually(async || {
        let status = with_token(&warm, &new).await;
        assert_ne!(status, 401);
        status == 200
    })
    .await;
    assert_ne!(with_token(&warm, &old).await, 200);
}

#[tokio::test]
#[ignore = "needs an OAuth server: run scripts/test"]
async fn opaque_tokens_are_introspected() {
    let (logs, provider) = (Logs::capture(), Provider::start(rig::free_port(), "ES256").await);
    let url = format!("{}/token/introspection", provider.issuer);
    let introspection =
        |secret| Introspection::new(&url, "receiver", secret, expected(OPAQUE)).unwrap();
    let clock = ManualClock::new(Timestamp::now());
    let inbox = Inbox::builder(MemoryStore::new()).clock(clock.clone()).start();
    let checked = shop(&inbox).credentials(introspection("s3cret +%/\n"));

    let good = provider.token("lobyco", OPAQUE, "webhooks").await;
    assert_eq!(with_token(&checked, &good).await, 200);
    for bad in provider.others(OPAQUE).await.iter().map(String::as_str).chain(["made up&token=x"]) {
        assert_eq!(with_token(&checked, bad).await, 401);
    }
    assert_eq!(with_token(&receiver(introspection("wrong")), &good).await, 503);

    provider.post("/token/revocation", "lobyco", format!("token={good}")).await;
    assert_eq!(with_token(&checked, &good).await, 200);
    clock.set(clock.now() + Duration::from_secs(60));
    assert_eq!(with_token(&checked, &good).await, 401);

    let unchecked = provider.token("lobyco", OPAQUE, "webhooks").await;
    drop(provider);
    assert_eq!(with_token(&checked, &unchecked).await, 503);
    let shown = format!("{} {:?}", logs.text(), introspection("s3cret"));
    assert!(!shown.contains(&good) && !shown.contains("s3cret"));
}
