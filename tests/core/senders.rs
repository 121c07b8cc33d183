//! The four presets against their guides. Requests are signed here, not by the code under test.

use base64::prelude::*;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use hookwell::scheme::{Draft, Sender};
use hookwell::verify::RejectionKind::{self, *};
use hookwell::verify::{Delivery, Verdict, VerifiedEvent, Verifier};
use hookwell::{SecretProblem, SetupError, Timestamp, senders};
use hookwell_testkit::TestSender;
use http::Request;

const ALL: [&str; 4] = ["lobyco", "x-loyalty", "lobo-one", "loy"];
const ENVELOPED: [&str; 3] = ["x-loyalty", "lobo-one", "loy"];
const NOW: i64 = 1_758_182_400;
const BODY: &[u8] = br#"{"id":"e1","type":"visit.recorded"}"#;
const SECRET: &str = TestSender::SECRET;

fn sender(name: &str) -> Sender {
    TestSender::named(name).verifier()
}

fn mac(name: &str, time: impl std::fmt::Display, body: &[u8]) -> String {
    let (key, prefix) = match name {
        "lobyco" => (BASE64_STANDARD.decode(SECRET).unwrap(), format!("{time}.e1.")),
        _ => (SECRET.into(), format!("{time}.")),
    };
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap();
    hex::encode(mac.chain_update(prefix).chain_update(body).finalize().into_bytes())
}

fn verify(
    sender: &Sender,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<VerifiedEvent, RejectionKind> {
    let request =
        headers.iter().fold(Request::post("/"), |request, &(n, v)| request.header(n, v.as_bytes()));
    let (head, body) = request.body(Bytes::copy_from_slice(body)).unwrap().into_parts();
    match sender.verify(&Delivery::new(&head, &body, Timestamp::from_unix_seconds(NOW).unwrap())) {
        Ok(Verdict::Events(events)) => Ok(<[_; 1]>::try_from(events).unwrap()[0].clone()),
        Ok(reply) => panic!("{reply:?}"),
        Err(rejection) => Err(rejection.kind()),
    }
}

fn with_signature(
    name: &str,
    signature: &str,
    more: &[(&str, &str)],
    body: &[u8],
) -> Result<VerifiedEvent, RejectionKind> {
    let own: &[_] = match name {
        "lobyco" => &[("x-lobyco-signature", signature), ("x-lobyco-webhook-id", "e1")],
        "x-loyalty" => &[("X-Loyalty-Signature", signature)],
        "lobo-one" => &[("lobo-one-signature", signature)],
        _ => &[("Loy-Signature", signature)],
    };
    verify(&sender(name), &[own, more].concat(), body)
}

fn refusal(name: &str, signature: &str) -> Option<RejectionKind> {
    with_signature(name, signature, &[], BODY).err()
}

fn signed(name: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> VerifiedEvent {
    let signature = format!("t={NOW},v1={}", mac(name, NOW, body.as_ref()));
    with_signature(name, &signature, headers, body.as_ref()).unwrap()
}

/// The values are from "Test your implementation" in Lobyco's guide.
#[test]
fn lobycos_published_signatures_verify_alone_and_together() {
    let id = "9c36b36d1f50d772916352c6499fd695ebdece031df828e05aa454c02b34e7fe";
    let body = br#"{"offerId":"offer-1"}"#;
    let keys = [
        "dHVyYm9mbG93LXdlYmhvb2tzLXNpZ25pbmcta2V5ISE=",
        "dHVyYm9mbG93LXdlYmhvb2tzLXByZXZpb3VzLWtleSE=",
    ];
    let new = "v1=4fcc7673140675a0370d67a11428b220b82a55cecab801fec322731422e4aba4";
    let old = "v1=fd956791d4c8c94ea8e3fc609a7db1732217a39b04d9a653ac5569a49aa9f597";
    let together = format!("{new}, {old}");
    let check = |sender: &Sender, entries: &str| {
        let signature = format!("t={NOW}, {entries}");
        let headers = [("x-lobyco-signature", &*signature), ("x-lobyco-webhook-id", id)];
        verify(sender, &headers, body).map(|event| event.verified_by.unwrap())
    };

    let both = senders::lobyco(keys[0]).unwrap().and_key(keys[1]).unwrap();
    for (key, own, other) in [(keys[0], new, old), (keys[1], old, new)] {
        let sender = senders::lobyco(key).unwrap();
        let fingerprint = Ok(sender.fingerprint(key).unwrap());
        assert_eq!(check(&sender, own), fingerprint);
        assert_eq!(check(&sender, &together), fingerprint);
        assert_eq!(check(&both, own), fingerprint);
        assert_eq!(check(&sender, other), Err(WrongSignature));
    }
    assert_ne!(both.fingerprint(keys[0]), both.fingerprint(keys[1]));

    let draft = Draft::new("offer.redeemed").id(id).body(&body[..]);
    let request = both.sign(&draft, Timestamp::from_unix_seconds(NOW).unwrap()).unwrap();
    assert_eq!(request.headers()["x-lobyco-signature"], format!("t={NOW}, {together}"));
}

#[test]
fn the_window_is_300_seconds_either_way() {
    for name in ALL {
        for (skew, expected) in
            [(-301, Some(OutsideWindow)), (-300, None), (300, None), (301, Some(OutsideWindow))]
        {
            let time = NOW + skew;
            let signature = format!("t={time},v1={}", mac(name, time, BODY));
            assert_eq!(refusal(name, &signature), expected, "{name} {skew}");
        }
    }
}

#[test]
fn only_x_loyalty_fixes_the_form_of_its_header() {
    for name in ALL {
        let (good, other) = (mac(name, NOW, BODY), "ab".repeat(32));
        for signature in [
            format!("t={NOW}, v1={other}, v1={good}, v0=zz"),
            format!("v1={good},v1={other},t={NOW}"),
            format!("t={NOW},v1={good},v1={other}"),
            format!("t={NOW} ,\tv1=zz,,v1={good},t={NOW}"),
            format!("t={NOW}, v1={good}"),
            format!("t={NOW},v1={}", good.to_uppercase()),
        ] {
            let expected = (name == "x-loyalty").then_some(MalformedSignature);
            assert_eq!(refusal(name, &signature), expected, "{name} {signature}");
        }
    }
}

#[test]
fn malformed_headers_are_refused() {
    for name in ALL {
        let good = mac(name, NOW, BODY);
        let mut signatures = vec![
            String::new(),
            format!("t={NOW}"),
            format!("v1={good}"),
            format!("t={NOW},v1="),
            format!("t={NOW},v0={good}"),
            format!("t={NOW},v1={}", &good[..63]),
            format!("t={NOW},v1={good}0"),
            format!("t={NOW},t={},v1={good}", NOW + 1),
            format!("t={},t={NOW},v1={good}", NOW + 1),
        ];
        for time in ["", "-1", "+1758182400", "1758182400.0", "１７５８", &"9".repeat(400)] {
            signatures.push(format!("t={time},v1={}", mac(name, time, BODY)));
        }
        for signature in signatures {
            assert_eq!(refusal(name, &signature), Some(MalformedSignature), "{name} {signature}");
        }
        let far = format!("t={0},v1={1}", i64::MAX, mac(name, i64::MAX, BODY));
        assert_eq!(refusal(name, &far), Some(OutsideWindow));
        assert_eq!(verify(&sender(name), &[], BODY).err(), Some(MissingSignature));
    }
}

#[test]
fn the_time_is_signed_as_it_was_written() {
    let padded = format!("00{NOW}");
    assert_eq!(refusal("loy", &format!("t={padded},v1={}", mac("loy", &padded, BODY))), None);
    assert_eq!(
        refusal("loy", &format!("t={padded},v1={}", mac("loy", NOW, BODY))),
        Some(WrongSignature)
    );
}

#[test]
fn lobycos_id_cannot_be_changed_dropped_doubled_or_grown_into_the_body() {
    let signature = format!("t={NOW}, v1={}", mac("lobyco", NOW, br#"{"a":1.5}"#));
    let check = |ids: &[&str], body: &[u8]| {
        let mut headers = vec![("x-lobyco-signature", &*signature)];
        headers.extend(ids.iter().map(|&id| ("x-lobyco-webhook-id", id)));
        verify(&sender("lobyco"), &headers, body).err()
    };
    assert_eq!(check(&["e1"], br#"{"a":1.5}"#), None);
    assert_eq!(check(&["e2"], br#"{"a":1.5}"#), Some(WrongSignature));
    assert_eq!(check(&[], br#"{"a":1.5}"#), Some(MissingSignature));
    assert_eq!(check(&["e1", "e2"], br#"{"a":1.5}"#), Some(MalformedSignature));
    assert_eq!(check(&[r#"e1.{"a":1"#], b"5}"), Some(MalformedSignature));
}

#[test]
fn id_type_and_time_are_read_from_where_each_guide_puts_them() {
    let lobyco =
        [("x-lobyco-event", "a.b"), ("x-lobyco-timestamp", "2026-09-30T10:00:00.1234567Z")];
    let unsigned = [
        ("x-loyalty-delivery", "x"),
        ("lobo-one-event-id", "x"),
        ("loy-event-id", "x"),
        ("lobo-one-event", "x"),
    ];
    let body = |time: &str| format!(r#"{{"data":{{"id":"x"}},"id":"e1","type":"a.b",{time}}}"#);
    for (name, headers, body, time) in [
        (
            "lobyco",
            &lobyco[..],
            r#"{"id":"x","type":"x"}"#.to_owned(),
            "2026-09-30T10:00:00.123456700Z",
        ),
        (
            "x-loyalty",
            &unsigned,
            body(r#""created_at":"2026-07-06T12:00:00.001Z""#),
            "2026-07-06T12:00:00.001000000Z",
        ),
        (
            "lobo-one",
            &unsigned,
            body(r#""occurredAt":"2026-09-14T12:00:00.020Z""#),
            "2026-09-14T12:00:00.020000000Z",
        ),
        (
            "loy",
            &unsigned,
            body(r#""created_at":"2026-10-10T14:03:11-03:00""#),
            "2026-10-10T17:03:11.000000000Z",
        ),
    ] {
        let event = signed(name, headers, body);
        assert_eq!((&*event.id, &*event.event_type, event.is_test), ("e1", "a.b", false), "{name}");
        assert_eq!(event.occurred_at.unwrap().to_string(), time);
    }
    assert_eq!(signed("loy", &[], body(r#""created_at":"yesterday""#)).occurred_at, None);
}

#[test]
fn each_sender_has_its_own_test_type_and_deadline() {
    for (name, test_type, seconds) in [
        ("lobyco", "webhook.test", 10),
        ("x-loyalty", "webhook.test", 10),
        ("lobo-one", "none", 5),
        ("loy", "ping", 5),
    ] {
        for event_type in ["webhook.test", "ping", ""] {
            let body = format!(r#"{{"id":"e1","type":"{event_type}"}}"#);
            let event = signed(name, &[("x-lobyco-event", event_type)], body);
            assert_eq!(event.is_test, event_type == test_type, "{name} {event_type}");
        }
        assert_eq!(sender(name).profile().deadline.as_secs(), seconds);
    }
}

#[test]
fn without_a_signed_id_only_identical_deliveries_share_one() {
    for (name, header) in
        ENVELOPED.into_iter().zip(["x-loyalty-delivery", "lobo-one-event-id", "loy-event-id"])
    {
        let id = |unsigned, body: &str| signed(name, &[(header, unsigned)], body).id;
        for body in [r#"{"id":null}"#, r#"{"id":""}"#, r#"{"id":{}}"#, "{}", "", "id=1"] {
            assert_eq!(id("a", body), id("a", body));
            assert_ne!(id("a", body), id("b", body));
            assert_ne!(id("a", body), id("a", &format!("{body} ")));
        }
        assert_eq!(id("a", r#"{"id":9007199254740993}"#), "9007199254740993");
    }
}

#[test]
fn a_secret_works_as_editors_and_shells_leave_it() {
    for name in ALL {
        let expected = sender(name).fingerprint(SECRET);
        for secret in [
            format!("{SECRET}\n"),
            format!("\u{feff} {SECRET}\r\n\r\n"),
            format!("\t{SECRET}\u{a0}\u{200b}"),
        ] {
            assert_eq!(sender(name).fingerprint(secret), expected);
        }
    }
    assert_eq!(
        sender("lobyco").fingerprint(SECRET.trim_end_matches('=')),
        sender("lobyco").fingerprint(SECRET)
    );
}

#[test]
fn an_unusable_secret_is_refused_for_its_cause_and_not_shown() {
    let refused = |name, secret: &str, problem| {
        let error = senders::scheme(name).unwrap().with_key(secret).unwrap_err();
        assert_eq!(error, SetupError::Secret(problem), "{name} {secret}");
        assert!(!format!("{error} {error:?}").contains(&SECRET[..8]));
    };
    for name in ALL {
        refused(name, "", SecretProblem::Empty);
        refused(name, " \r\n", SecretProblem::Empty);
        refused(name, "whsec_\n", SecretProblem::OnlyPrefix);
        refused(name, &format!("\"{SECRET}\"\n"), SecretProblem::Quoted);
        refused(name, &format!("{SECRET}\n{SECRET}"), SecretProblem::Invisible);
        assert!(!format!("{:?}", sender(name)).contains(&SECRET[..8]));
    }
    refused("lobyco", &format!("whsec_{SECRET}"), SecretProblem::NotBase64);
    refused("lobyco", &SECRET[..40], SecretProblem::Length { expected: 32, found: 30 });
}

#[test]
fn what_a_preset_signs_is_what_its_guide_describes() {
    let now = Timestamp::from_unix_seconds(NOW).unwrap();
    for name in ENVELOPED {
        let draft = Draft::new("a.b").id("e1").data(serde_json::json!({ "points": 5 }));
        let request = sender(name).sign(&draft, now).unwrap();
        let expected = format!("t={NOW},v1={}", mac(name, NOW, request.body()));
        assert_eq!(request.headers()[format!("{name}-signature")], expected);
        let body: serde_json::Value = serde_json::from_slice(request.body()).unwrap();
        assert_eq!((&body["id"], &body["data"]["points"]), (&"e1".into(), &5.into()));
    }
}
