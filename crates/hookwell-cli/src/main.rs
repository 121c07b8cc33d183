//! The `hookwell` program: a thin user of the libraries' public API.

mod client;
mod config;
mod events;
mod send;
mod serve;
mod store;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// Receive webhooks: verify each one, store it once, answer in time, and forward it with retries.
#[derive(Parser)]
#[command(name = "hookwell", version)]
enum Command {
    Serve(serve::Serve),
    #[command(subcommand)]
    Events(events::Events),
    Send(send::Send),
}

/// 0 is success, 1 is a "no" from the other side, and 2 is a wrong call or a failure to ask.
#[tokio::main]
async fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(serve) => serve.run().await,
        Command::Events(events) => events.run().await,
        Command::Send(send) => send.run().await,
    };
    result.unwrap_or_else(|error| {
        if terminal::reader_left(&error) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {}", terminal::printable(&format!("{error:#}")));
        ExitCode::from(2)
    })
}
