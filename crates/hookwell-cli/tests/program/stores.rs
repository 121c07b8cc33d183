use crate::config::refusal;
use crate::harness::{App, SHOP, Site, eventually, outcome};

fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test"))
}

/// A Redis URL with a password, for a user with these rights.
fn redis_user(name: &str, rights: &[&str]) -> String {
    let url = server("HOOKWELL_TEST_REDIS");
    let mut db = redis::Client::open(&*url).unwrap().get_connection().unwrap();
    redis::cmd("ACL")
        .arg(&["SETUSER", name, "on", ">hunter2", "~*"])
        .arg(rights)
        .exec(&mut db)
        .unwrap();
    format!(
        "{}?prefix={name}{}",
        url.replace("//", &format!("//{name}:hunter2@")),
        std::process::id()
    )
}

fn site_on(url: &str, rest: &str) -> Site {
    let site = Site::new("");
    site.write("url", format!("{url}\n"));
    site.write(
        "hookwell.toml",
        format!("listen = '127.0.0.1:0'\nstore = {{ file = 'url' }}\n{rest}"),
    );
    site
}

#[test]
#[ignore = "needs a database server: run scripts/test"]
fn serve_and_every_events_command_work_on_postgres_and_redis() {
    let postgres = server("HOOKWELL_TEST_POSTGRES").replace("postgres@", "postgres:hunter2@");
    for url in
        [format!("{postgres}?schema=cli{}", std::process::id()), redis_user("all", &["+@all"])]
    {
        let app = App::start(Some(200));
        let site = site_on(&url, &format!("{SHOP}forward = '{}'", app.url));
        let events = |words: &str| {
            let mut command = site.command(&format!("events {words}"));
            let (code, printed) = outcome(command.env("HOOKWELL_STORE", &url).output().unwrap());
            assert!(!printed.contains("hunter2"), "{printed}");
            (code, printed)
        };
        assert!(events("list").1.contains("has no inbox"));
        assert_eq!(events("list --help").0, 0);

        let serve = site.serve();
        assert_eq!(serve.send("--type a --id e1"), 200);
        eventually(|| events("list --state done").1.contains("e1"));
        assert_eq!(events("retry --source shop --id e1").0, 0);
        eventually(|| app.seen().len() == 2);
        assert!(events("show --source shop --id e1").1.contains("verified_by"));
        let mut status = site.command("status --json");
        assert!(
            outcome(status.env("HOOKWELL_STORE", &url).output().unwrap())
                .1
                .contains(r#""source":"shop""#)
        );
        assert_eq!(events("erase --source shop --id e1").0, 0);
        assert_eq!(events("retry --source shop --id e1").0, 1);
        assert!(!site.log().contains("hunter2"));
    }
}

#[test]
#[ignore = "needs a database server: run scripts/test"]
fn the_config_file_has_the_way_round_a_server_that_hides_its_settings() {
    let url = redis_user("managed", &["+@all", "-config"]);
    let message = refusal(&site_on(&url, SHOP));
    assert!(
        message.contains("appendfsync") && message.contains("dangerously_accept_event_loss"),
        "{message}"
    );
    let site = site_on(&url, &format!("dangerously_accept_event_loss = true\n{SHOP}"));
    assert_eq!(site.serve().send(""), 200);
}

#[test]
fn a_password_that_breaks_its_url_is_not_shown() {
    for url in ["postgres://u:12/hunter2@127.0.0.1/db", "redis://u:hunter2#1@127.0.0.1"] {
        assert!(refusal(&site_on(url, SHOP)).contains("percent-encode"));
    }
}

#[test]
fn a_mistyped_or_misplaced_url_names_its_fix_and_not_its_password() {
    let site = Site::new("");
    for (words, fix) in [
        ("status redis://:hunter2@127.0.0.1:1", "--store"),
        ("events list postgres://app:hunter2@127.0.0.1:1/db", "--store"),
        ("status --store redis://:hunter2@127.0.0.1:1?prefx=a", "prefix, replicas"),
        ("status --store redis+sentinel://:hunter2@127.0.0.1:1", "the primary's name"),
        ("status --store redis://:hunter2@127.0.0.1:1?service=other", "memorydb"),
    ] {
        let (code, printed) = site.run(words);
        assert!(code == 2 && printed.contains(fix) && !printed.contains("hunter2"), "{printed}");
    }
}
