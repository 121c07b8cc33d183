use hookwell_testkit::TestSender;

use crate::config::refusal;
use crate::harness::{App, SHOP, Site, outcome};

const ACME: &str = "[senders.acme]
message = '{timestamp}:{header:acme-id}:{body}'
algorithm = 'hmac-sha512'
signature_header = 'Acme-Signature'
signature_prefix = 'sig='
signature_separator = ';'
signature_encoding = 'base64'
key_encoding = 'base64'
timestamp = 'entry:at='
timestamp_format = 'milliseconds'
id = 'header:acme-id'
type = 'body:event.kind'
test_type = 'ping'
[sources.acme]
sender = 'acme'
secrets = [{ env = 'KEY' }]
";

#[test]
fn a_described_sender_verifies_signs_and_dedupes_like_a_preset() {
    let site = Site::new(ACME);
    let serve = site.serve();
    let play = |command: &str| {
        site.run(&format!(
            "{command} {}/webhooks/acme --sender acme --secret-env KEY --config etc/hookwell.toml",
            serve.url
        ))
    };
    assert_eq!(
        [play("send --type a --id e1").0, play("send --type a --id e1").0, play("send").0],
        [0; 3]
    );
    assert_eq!(site.states(), ["pending", "ignored"]);
    assert_eq!(play("rehearse").0, 0);
}

#[test]
fn an_unsafe_description_or_a_missing_public_url_stops_start_up() {
    for (config, expected) in [
        (ACME.replace(":{body}", ""), ":3:10: senders.acme: the message must hold {body}"),
        (
            ACME.replace("{timestamp}:", ""),
            ":3:10: senders.acme: it checks a time that it does not sign",
        ),
        (
            ACME.replace("{header:acme-id}:", ""),
            ":3:10: senders.acme: the id header `acme-id` is not signed",
        ),
        (ACME.replace("'body:", "'"), ":3:10: senders.acme: `type` must be like"),
        (
            ACME.replace("hmac-sha512", "md5"),
            ":3:10: senders.acme: `algorithm` must be one of hmac-sha256,",
        ),
        (
            ACME.replace("senders.acme", "senders.stripe"),
            ":3:10: senders.stripe: a preset has this name",
        ),
        (SHOP.replace("lobyco", "twilio"), ":4:10: sources.shop.sender: this sender signs the URL"),
    ] {
        let message = refusal(&Site::new(&config));
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn senders_with_a_signed_url_or_a_key_pair_can_be_served_and_played() {
    let sendgrid = "[sources.sendgrid]\nsender = 'sendgrid'\nsecrets = [{ file = 'public' }]\n";
    let twilio = SHOP.replace("shop", "twilio").replace("lobyco", "twilio");
    let site = Site::new(&format!("{sendgrid}{twilio}public_url = 'https://example.com'"));
    site.write("public", TestSender::named("sendgrid").secret());
    let serve = site.serve();
    for name in ["sendgrid", "twilio"] {
        let public = format!("--public-url https://example.com/webhooks/{name}");
        let (code, table) = site.run(&format!(
            "rehearse {}/webhooks/{name}?a=1 --sender {name} --secret-env KEY {public}",
            serve.url
        ));
        assert_eq!(code, 0, "{table}");
    }
}

#[test]
fn verify_exits_0_1_or_2_and_names_the_cause_without_the_secret_or_the_mac() {
    let site = Site::new("");
    // `printf 1700000000.{} | openssl dgst -sha256 -hmac hunter2`
    let mac = "ff2f975170d2a2ea3d6177dad44d002ac729fec15c2e1053dc096496e07f8401";
    let verify = |sender: &str, secret: &str, now: u32, body: &str| {
        site.write("body", body);
        let words = format!(
            "verify --sender {sender} --secret-env S --now {now} -H loy-signature:t=1700000000,v1={mac} --body etc/body"
        );
        outcome(site.command(&words).env("S", secret).output().unwrap())
    };
    for (result, code, text) in [
        (verify("loy", "hunter2\n", 1_700_000_000, "{}"), 0, "valid, by the key"),
        (verify("loy", "hunter2", 1_700_000_000, "{}\n"), 1, "a newline was added"),
        (verify("loy", "hunter2", 1_700_000_000, "{ }"), 1, "re-serialised"),
        (verify("loy", "hunter2", 1_700_000_901, "{}"), 1, "901 s behind"),
        (verify("loy", "'hunter2'", 1_700_000_000, "{}"), 1, "quotes around the secret"),
        (verify("loy", "hunter22", 1_700_000_000, "{}"), 1, "none of the usual ones"),
        (verify("stripe", "hunter2", 1_700_000_000, "{}"), 1, "valid for --sender loy"),
        (verify("lobyco", "hunter2", 1_700_000_000, "{}"), 1, "valid for --sender loy"),
        (verify("square", "hunter2", 1_700_000_000, "{}"), 2, "give --url"),
        (verify("loy", "", 1_700_000_000, "{}"), 2, "is empty"),
        (verify("nobody", "hunter2", 1_700_000_000, "{}"), 2, "unknown sender"),
    ] {
        assert!(result.0 == code && result.1.contains(text), "{text}: {result:?}");
        assert!(!result.1.contains("hunter2") && !result.1.contains(&mac[..16]));
    }
}

#[test]
fn rehearse_shows_what_the_sender_would_do_and_fails_on_a_fault() {
    let (site, app) = (Site::new(""), App::start(Some(200)));
    let rehearse = || site.run(&format!("rehearse {} --sender lobyco --secret-env KEY", app.url));
    let row =
        |table: &str, name| table.lines().find(|line| line.starts_with(name)).unwrap().to_owned();
    let (code, table) = rehearse();
    assert!(code == 1 && row(&table, "a forgery").ends_with("FAULT: it was accepted"), "{table}");
    assert!(
        row(&table, "a repeat").contains("of 10 s") && row(&table, "a repeat").ends_with("ok"),
        "{table}"
    );

    app.status.send_replace(Some(308));
    assert!(row(&rehearse().1, "a delivery").contains("set aside"));
}

#[test]
fn rehearse_asks_before_leaving_loopback() {
    let (code, printed) =
        Site::new("").run("rehearse https://hooks.invalid --sender loy --secret-env KEY");
    assert!(
        code == 2 && printed.contains("Go on? [y/N]") && printed.contains("nothing was sent"),
        "{printed}"
    );
}

#[test]
fn every_command_has_an_example_and_the_lists_print() {
    let site = Site::new("");
    let events =
        ["list", "tail", "show", "retry", "erase", "import"].map(|name| format!("events {name}"));
    let others = ["serve", "status", "verify", "send", "rehearse", "senders", "completions"]
        .map(str::to_owned);
    for command in events.iter().chain(&others) {
        assert!(site.run(&format!("{command} --help")).1.contains("Example"), "{command}");
    }
    assert_eq!(site.run("senders --json").1.lines().count(), hookwell::senders::schemes().count());
    assert!(
        site.run("senders").1.contains("lemon-squeezy")
            && site.run("completions bash").1.contains("--dry-run")
    );
}
