//! Why a signature failed.

use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use hookwell::scheme::{Finding, KeyEncoding, Scheme, Sender};
use hookwell::verify::Delivery;
use hookwell::{Timestamp, senders};
use hookwell_testkit::{Draft, TestInbox, TestSender};
use http::Request;
use http_body_util::Full;

use super::{events, fixture};
use crate::support::{Logs, status};

const SECRET: &str = TestSender::SECRET;

/// The finding for a request, which must be refused all the same.
fn diagnose(sender: &Sender, request: Request<Bytes>, now: Timestamp) -> Option<Finding> {
    assert!(events(sender, request.clone(), now).is_err());
    let (head, body) = request.into_parts();
    sender.diagnose(&Delivery::new(&head, &body, now))
}

fn scheme(name: &str) -> Scheme {
    senders::scheme(name).unwrap()
}

#[test]
fn a_mistaken_key_is_named() {
    let (now, prefixed) = (Timestamp::now(), format!("whsec_{SECRET}"));
    let hex = "ab".repeat(16);
    for (name, secret, signed_with, expected) in [
        ("lobyco", SECRET, None, None),
        ("svix", &prefixed, Some(prefixed.clone().into_bytes()), Some(Finding::KeyUsedAsText)),
        ("svix", &prefixed, Some(SECRET.into()), Some(Finding::KeyUsedAsText)),
        ("stripe", &prefixed, BASE64_STANDARD.decode(SECRET).ok(), Some(Finding::KeyDecoded)),
        ("slack", &hex, Some(vec![0xab; 16]), Some(Finding::KeyDecoded)),
        ("loy", &prefixed, Some(SECRET.into()), Some(Finding::KeyWithoutPrefix)),
        ("paystack", "key", Some(b"\"key\"".into()), Some(Finding::KeyInQuotes)),
        ("github", "key", Some(b"key\n".into()), Some(Finding::KeyWithNewline)),
    ] {
        let key = hex::encode(signed_with.unwrap_or(vec![7; 32]));
        let signer = scheme(name).key_encoding(KeyEncoding::Hex).with_key(key).unwrap();
        let request = signer.sign(&Draft::new("a"), now).unwrap();
        assert_eq!(
            diagnose(&scheme(name).with_key(secret).unwrap(), request, now),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_changed_body_is_named() {
    let (now, sender) = (Timestamp::now(), TestSender::named("stripe").verifier());
    let compact = r#"{"z":1.0,"a":["é/",{}]}"#;
    let pretty = "{\n  \"z\": 1.0,\n  \"a\": [\n    \"é/\",\n    {}\n  ]\n}";
    for (signed, arrived, expected) in [
        (compact, format!("{compact}\n"), Some(Finding::NewlineAdded)),
        (compact, format!("{compact}\r\n"), Some(Finding::NewlineAdded)),
        ("a=1\r\n", "a=1".to_owned(), Some(Finding::NewlineCut)),
        (pretty, pretty.replace('\n', "\r\n"), Some(Finding::LineEndingsChanged)),
        (compact, pretty.to_owned(), Some(Finding::Reserialised)),
        (pretty, compact.to_owned(), Some(Finding::Reserialised)),
        (compact, r#"{"z": 1.0, "a": ["\u00e9/", {}]}"#.to_owned(), Some(Finding::Reserialised)),
        (r#"{"z":1.0,"a":["\u00e9\/",{}]}"#, compact.to_owned(), Some(Finding::Reserialised)),
        (compact, compact.replace('1', "2"), None),
        (compact, "[".repeat(50_000), None),
    ] {
        let request =
            sender.sign(&Draft::new("").body(signed), now).unwrap().map(|_| arrived.clone().into());
        assert_eq!(diagnose(&sender, request, now), expected, "{arrived:.50}");
    }
}

#[test]
fn another_url_sender_or_time_is_named() {
    for name in ["square", "twilio"] {
        let genuine = fixture(name);
        for told in [
            "http://hooks.example.com",
            "https://www.hooks.example.com",
            "https://hooks.example.com/a/b/inbox/",
        ] {
            let sender = scheme(name).public_url(told).with_key(&genuine.secret).unwrap();
            let expected = Finding::OtherUrl("https://hooks.example.com/a/b/inbox?...".to_owned());
            assert_eq!(
                diagnose(&sender, genuine.request(), genuine.now()),
                Some(expected),
                "{told}"
            );
        }
    }

    let (stripe, loy) = (fixture("stripe"), fixture("loy"));
    let expected = Finding::OtherSender(vec!["stripe".to_owned()]);
    assert_eq!(diagnose(&loy.verifier(), stripe.request(), stripe.now()), Some(expected));
    let skew =
        diagnose(&loy.verifier(), loy.request(), loy.now() - Duration::from_secs(3600)).unwrap();
    assert!(skew.to_string().contains("3600 s ahead of"), "{skew}");

    let rotated = loy.verifier().and_key("new").unwrap();
    rotated.expire_key(&loy.secret, loy.now()).unwrap();
    assert_eq!(diagnose(&rotated, loy.request(), loy.now()), Some(Finding::KeyExpired));
}

#[tokio::test]
async fn a_receiver_logs_the_finding_at_debug_level_and_still_refuses() {
    let (logs, loy) = (Logs::capture(), TestSender::named("loy"));
    let request = loy.deliver("/", &Draft::new("").body("{}")).map(|_| Full::from("{}\n"));
    assert_eq!(status(&TestInbox::new().receiver("loy", loy.verifier()), request).await, 401);
    let text = logs.text();
    assert!(
        text.lines().any(|line| line.contains("DEBUG") && line.contains("a newline was added")),
        "{text}"
    );
    assert!(!text.contains(SECRET));
}
