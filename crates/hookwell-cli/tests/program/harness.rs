use std::fs::{self, File};
use std::process::{Child, Command, Output};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hookwell_testkit::TestSender;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::watch;

pub(crate) const SHOP: &str = "[sources.shop]\nsender = 'lobyco'\nsecrets = [{ env = 'KEY' }]\n";

/// A folder with a config file. Commands run in its parent, with `KEY` set.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new(rest_of_config: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.0.path().join("etc")).unwrap();
        site.configure(rest_of_config);
        site
    }

    pub(crate) fn configure(&self, rest: &str) {
        self.write(
            "hookwell.toml",
            format!("listen = '127.0.0.1:0'\nstore = 'sqlite:inbox.db'\n{rest}"),
        );
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join("etc").join(name), content).unwrap();
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hookwell"));
        command.current_dir(&self.0).env("KEY", TestSender::SECRET).args(words.split(' '));
        command
    }

    pub(crate) fn run(&self, words: &str) -> (i32, String) {
        outcome(self.command(words).output().unwrap())
    }

    pub(crate) fn serve(&self) -> Serve<'_> {
        self.serve_with("--log info")
    }

    pub(crate) fn serve_with(&self, options: &str) -> Serve<'_> {
        let log = File::create(self.0.path().join("log")).unwrap();
        let process = self
            .command(&format!("serve --config etc/hookwell.toml {options}"))
            .stderr(log)
            .spawn()
            .unwrap();
        let mut serve = Serve { site: self, process, url: String::new() };
        eventually(|| self.log().contains("listening on") || self.log().contains("error"));
        let log = self.log();
        serve.url = log
            .split("listening on ")
            .nth(1)
            .expect(&log)
            .split(['\n', '"'])
            .next()
            .unwrap()
            .into();
        serve
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.0.path().join("log")).unwrap()
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        let (code, lines) = self.run("events list --store sqlite:etc/inbox.db --json");
        assert_eq!(code, 0, "{lines}");
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn states(&self) -> Vec<String> {
        self.events().iter().map(|event| event["state"].as_str().unwrap().to_owned()).collect()
    }
}

/// The exit code, and all that was printed.
pub(crate) fn outcome(output: Output) -> (i32, String) {
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// A running `hookwell serve`, killed on drop.
pub(crate) struct Serve<'a> {
    site: &'a Site,
    pub(crate) process: Child,
    pub(crate) url: String,
}

impl Serve<'_> {
    /// Runs `hookwell send` as Lobyco, and returns the status that it printed.
    pub(crate) fn send(&self, words: &str) -> u16 {
        self.send_with(words, |_| {})
    }

    pub(crate) fn send_with(&self, words: &str, change: impl FnOnce(&mut Command)) -> u16 {
        let words =
            format!("send {}/webhooks/shop --sender lobyco --secret-env KEY {words}", self.url);
        let mut command = self.site.command(words.trim());
        change(&mut command);
        let (code, printed) = outcome(command.output().unwrap());
        let status = printed[..3].parse().expect(&printed);
        assert_eq!(code, i32::from(status != 200));
        status
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Serve<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The app that events are forwarded to. While it has no status to give, it holds requests.
pub(crate) struct App {
    pub(crate) url: String,
    pub(crate) status: watch::Sender<Option<u16>>,
    seen: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
    _runtime: tokio::runtime::Runtime,
}

impl App {
    pub(crate) fn start(status: Option<u16>) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (status, answer) = watch::channel(status);
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let route = {
            let seen = seen.clone();
            async move |headers: HeaderMap, body: Bytes| {
                seen.lock().unwrap().push((headers, body));
                let status =
                    answer.clone().wait_for(Option::is_some).await.map_or(500, |s| s.unwrap());
                (StatusCode::from_u16(status).unwrap(), [("location", "/moved")])
            }
        };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/events", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(route)).into_future());
        Self { url, status, seen, _runtime: runtime }
    }

    pub(crate) fn seen(&self) -> Vec<(HeaderMap, Bytes)> {
        self.seen.lock().unwrap().clone()
    }
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
