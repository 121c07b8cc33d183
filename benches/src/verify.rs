//! One Standard Webhooks signature over 1 KiB.

use std::hint::black_box;
use std::time::Instant;

use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use hookwell::verify::{Delivery, Verifier};
use hookwell::{Timestamp, senders};
use hookwell_testkit::{Draft, TestSender};
use webhook_verify::{Provider, Secret};

use crate::{fill, median};

const ROUNDS: usize = 101;
const CALLS: u32 = 2000;

pub(crate) fn run() -> anyhow::Result<()> {
    let (secret, now) = (format!("whsec_{}", TestSender::SECRET), Timestamp::now());
    let sender = senders::standard_webhooks(&secret)?;
    let id = "msg_2KWPBgLlAfxdpx2AI54pPJ85f4W";
    let (head, body) = sender.sign(&Draft::new("").id(id).body(fill::body()), now)?.into_parts();
    let delivery = Delivery::new(&head, &body, now);

    let keyed = Hmac::<sha2::Sha256>::new_from_slice(&BASE64_STANDARD.decode(TestSender::SECRET)?)?;
    let prefix = format!("{id}.{}.", now.unix_seconds());
    let tag = keyed.clone().chain_update(&prefix).chain_update(&body).finalize().into_bytes();
    let (official, peer_secret) =
        (standardwebhooks::Webhook::new(&secret)?, Secret::new(secret.clone()));

    let contestants: [(&str, &dyn Fn() -> bool); 5] = [
        ("A bare HMAC with its key prepared", &|| {
            keyed.clone().chain_update(&prefix).chain_update(black_box(&body)).verify(&tag).is_ok()
        }),
        ("hookwell, signature and time (`Sender::authenticate`)", &|| {
            black_box(sender.authenticate(black_box(&delivery))).is_ok()
        }),
        ("hookwell, and the event's id, type and time (`Verifier::verify`)", &|| {
            black_box(sender.verify(black_box(&delivery))).is_ok()
        }),
        ("`webhook-verify`", &|| {
            webhook_verify::verify(
                Provider::StandardWebhooks,
                &head.headers,
                black_box(&body),
                &peer_secret,
                Default::default(),
            )
            .is_ok()
        }),
        ("`standardwebhooks`", &|| official.verify(black_box(&body), &head.headers).is_ok()),
    ];
    let mut samples = contestants.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((name, verify), samples) in contestants.iter().zip(&mut samples) {
            let began = Instant::now();
            anyhow::ensure!((0..CALLS).all(|_| verify()), "{name} refused the delivery");
            samples.push((began.elapsed() / CALLS).as_nanos() as f64);
        }
    }

    let times = samples.map(median);
    println!("\n| Verifying 1 KiB | Time | Against the bare HMAC |\n|---|---|---|");
    for ((name, _), time) in contestants.iter().zip(times) {
        println!("| {name} | {time:.0} ns | {:.2}x |", time / times[0]);
    }
    Ok(())
}
