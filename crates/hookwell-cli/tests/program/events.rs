use crate::harness::{App, SHOP, Site, eventually};

#[test]
fn a_senders_control_characters_never_reach_the_terminal() {
    let site = Site::new(&SHOP.replace("lobyco", "loy"));
    site.write("body", r#"{"id":"a\u001b[2J\n\u009b\u202e\u0000é🦀","type":"b\u007f"}"#);
    let serve = site.serve();
    let send =
        format!("send {}/webhooks/shop --sender loy --secret-env KEY --body etc/body", serve.url);
    let printed = [site.run(&send).1, site.run("events list --store sqlite:etc/inbox.db").1];
    assert_eq!(printed[1].lines().count(), 2);

    let json = site.run("events list --store sqlite:etc/inbox.db --json").1;
    for text in printed.into_iter().chain([json, site.log()]) {
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
            "{text:?}"
        );
    }
    let event = &site.events()[0];
    assert_eq!(event["id"], "a\u{1b}[2J\n\u{9b}\u{202e}\0é🦀");
    assert_eq!(
        (&event["source"], &event["type"], &event["attempts"]),
        (&"shop".into(), &"b\u{7f}".into(), &0.into())
    );

    let (code, message) = site.run(&format!("{send} --id other"));
    assert!(code == 2 && message.contains("leave out --id"), "{message}");
}

#[test]
fn events_can_be_filtered_retried_and_erased_beside_a_running_server() {
    let app = App::start(Some(200));
    let site = Site::new(&format!("{SHOP}forward = '{}'", app.url));
    let serve = site.serve();
    serve.send("--type a --id e1");
    serve.send("--id test");
    eventually(|| site.states() == ["done", "ignored"]);
    let events = |words: &str| site.run(&format!("events {words} --store sqlite:etc/inbox.db"));
    assert_eq!(events("list --json --state done").1.lines().count(), 1);
    assert_eq!(events("list --json --source till").1, "");

    assert_eq!(events("retry --source shop --id e1").0, 0);
    eventually(|| app.seen().len() == 2);
    assert_eq!(events("erase --source shop --id e1").0, 0);
    for (id, why) in
        [("e1", "pruned or erased"), ("test", "a test delivery"), ("e2", "there is no event")]
    {
        let (code, message) = events(&format!("retry --source shop --id {id}"));
        assert!(code == 1 && message.contains(why), "{message}");
    }
}

#[test]
fn a_mistyped_path_is_an_error_and_not_a_new_inbox() {
    let site = Site::new("");
    for _ in 0..2 {
        let (code, message) = site.run("events list --store sqlite:typo.db");
        assert!(code == 2 && message.contains("there is no such file"), "{message}");
    }
}
