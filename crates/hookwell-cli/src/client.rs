//! The HTTP client for forwards and for the commands that act as a sender.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use bytes::Bytes;
use reqwest::{Client, Response, Url, redirect};

/// The default `User-Agent`, because some firewalls refuse a request without that header.
/// A request's own `User-Agent` replaces this default.
const USER_AGENT: &str = concat!("hookwell/", env!("CARGO_PKG_VERSION"));

/// A URL to `POST` to, with its client. Clones share the client's connection pool.
///
/// The URL may hold a password or a token, so no error shows the URL.
#[derive(Clone)]
pub(crate) struct Target {
    client: Client,
    url: Url,
}

impl Target {
    pub(crate) fn new(url: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str = "expected a URL such as http://127.0.0.1:3000/events";
        let url = Url::parse(url).context(EXPECTED)?;
        ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);

        // Ignore `HTTP_PROXY` and the like, or events meant for a local app would go to the proxy.
        let mut client =
            Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none()).no_proxy();
        if url.scheme() == "http" {
            // Do not load the system's CA certificates. In a container that has none, building the
            // client would fail, although plain HTTP does not need them.
            client = client.tls_certs_only([]);
        }
        Ok(Self { client: client.build()?, url })
    }

    pub(crate) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// The scheme, host and port.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub(crate) fn path_and_query(&self) -> http::Uri {
        let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{}{query}", self.url.path()).parse().unwrap_or_default()
    }

    /// Sends the query, headers and body of `request`.
    pub(crate) async fn post(&self, request: http::Request<Bytes>) -> reqwest::Result<Response> {
        let (head, body) = request.into_parts();
        let mut url = self.url.clone();
        url.set_query(head.uri.query());
        let request = self.client.post(url).headers(head.headers).body(body);
        request.send().await.map_err(reqwest::Error::without_url)
    }
}
