//! The headers of the requests that the program makes.

use hookwell::verify::Delivery;
use hookwell::{Timestamp, senders};

use crate::config::refusal;
use crate::harness::{App, SHOP, Site, eventually};

const APP_KEY: &str = "whsec_YSBrZXkgdGhhdCB0aGUgcmVjZWl2ZXIgbGFja3MuLi4=";
const USER_AGENT: &str = concat!("hookwell/", env!("CARGO_PKG_VERSION"));

#[test]
fn a_signed_forward_verifies_under_every_prefix_that_it_has() {
    for (sender, has_svix_headers) in [("clerk", true), ("resend", true), ("openai", false)] {
        let app = App::start(Some(200));
        let site = Site::new(&format!(
            "{}forward = '{}'\nforward_secrets = [{{ file = 'app.key' }}]",
            SHOP.replace("lobyco", sender),
            app.url
        ));
        site.write("app.key", APP_KEY);
        let serve = site.serve();
        let url = format!("{}/webhooks/shop", serve.url);
        site.run(&format!("send {url} --sender {sender} --secret-env KEY --type a.b --id theirs"));
        eventually(|| !app.seen().is_empty());

        let (headers, body) = app.seen().remove(0);
        assert_eq!(headers["hookwell-id"], "theirs");
        // Svix's libraries take each `svix-` header in place of its `webhook-` twin.
        for part in ["id", "timestamp", "signature"] {
            let ours = &headers[format!("webhook-{part}")];
            assert_eq!(headers.get(format!("svix-{part}")), has_svix_headers.then_some(ours));
        }
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.headers = headers;
        let delivery = Delivery::new(&head, &body, Timestamp::now());
        senders::svix(APP_KEY).unwrap().authenticate(&delivery).unwrap();
    }
}

#[test]
fn forwards_send_and_rehearse_name_hookwell() {
    let app = App::start(Some(200));
    let site = Site::new(&format!("{SHOP}forward = '{}'", app.url));
    let serve = site.serve();
    serve.send("--type a");
    eventually(|| app.seen().len() == 1);
    for command in ["send", "rehearse"] {
        site.run(&format!("{command} {} --sender lobyco --secret-env KEY", app.url));
    }
    assert!(app.seen().len() > 2);
    for (headers, _) in app.seen() {
        assert_eq!(headers["user-agent"], USER_AGENT);
    }
}

#[test]
fn forward_headers_replace_others_and_are_reloaded_and_never_shown() {
    let app = App::start(Some(500));
    let site = Site::new(&format!(
        "{SHOP}forward = '{}'\n[sources.shop.forward_headers]\nX-Api-Key = {{ file = 'key' }}\n\
         user-agent = {{ file = 'agent' }}\ncontent-type = {{ file = 'type' }}",
        app.url
    ));
    site.write("key", "\u{feff}hunter2\r\n");
    site.write("agent", "till/2");
    site.write("type", "text/plain");
    let serve = site.serve_with("--log trace");
    serve.send("--type a");
    eventually(|| site.events()[0]["last_error"].is_string());
    let (headers, _) = app.seen().remove(0);
    for (name, value) in
        [("x-api-key", "hunter2"), ("user-agent", "till/2"), ("content-type", "text/plain")]
    {
        assert_eq!(headers.get_all(name).iter().collect::<Vec<_>>(), [value]);
    }

    site.write("key", "hunter3");
    serve.signal("HUP");
    eventually(|| site.log().contains("reloaded"));
    serve.send("--type a");
    eventually(|| app.seen().iter().any(|(headers, _)| headers["x-api-key"] == "hunter3"));
    assert!(!format!("{:?} {}", site.events(), site.log()).contains("hunter"));
}

#[test]
fn wrong_forward_headers_stop_start_up_with_the_line_and_the_fix() {
    for (headers, expected) in [
        ("'hunter2'", "expected a table"),
        ("{ x-a = 'hunter2' }", "expected { env"),
        ("{ x-a = { env = 'UNSET' } }", "UNSET is not set"),
        ("{ x-a = { file = 'lines' } }", "lines: "),
        ("{ x-a = { file = 'quoted' } }", "quote"),
        ("{ 'x-a: hunter2' = { env = 'KEY' } }", "use only letters"),
        ("{ x-a = { env = 'KEY' }, X-A = { env = 'KEY' } }", "given twice"),
        ("{ Content-Length = { env = 'KEY' } }", "remove it"),
        ("{ transfer-encoding = { env = 'KEY' } }", "remove it"),
        ("{ content-encoding = { env = 'KEY' } }", "remove it"),
        ("{ host = { env = 'KEY' } }", "in `forward`"),
        ("{ webhook-signature = { env = 'KEY' } }", "`forward_secrets`"),
        ("{ svix-id = { env = 'KEY' } }", "`forward_secrets`"),
        ("{ hookwell-id = { env = 'KEY' } }", "choose another name"),
    ] {
        let site = Site::new(&format!(
            "{SHOP}forward = 'http://127.0.0.1:1'\nforward_headers = {headers}"
        ));
        site.write("lines", "hunter2\r\nx-b: c");
        site.write("quoted", "'hunter2'");
        let message = refusal(&site);
        assert!(message.starts_with(":7:") && message.contains(expected), "{message}");
    }
    let message = refusal(&Site::new(&format!("{SHOP}forward_headers.x-a = {{ env = 'KEY' }}")));
    assert!(message.starts_with(":6:") && message.contains("add `forward`"), "{message}");
}

#[test]
fn a_target_that_cannot_be_reached_slows_forwarding() {
    // The port is this test's own, and nothing listens on it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let site = Site::new(&format!("{SHOP}forward = 'http://{}'", closed.local_addr().unwrap()));
    let serve = site.serve();
    serve.send("--type a");
    eventually(|| site.log().contains("starting one event a second"));
}
