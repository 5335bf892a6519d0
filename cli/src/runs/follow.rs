//! Printing a run's log, through breaks in the stream.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use borrowser_proto::{RunEvent, WatchRunRequest};
use borrowser_shared::{Result, sync::Backoff};
use tokio::time::Instant;

use crate::{client::Client, output, views};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// The steps' stdout on ours, and all else on stderr.
    Plain,
    /// Everything on stderr, because stdout is for a report.
    Aside,
    JsonLines,
}

/// The embedded server is started again if it has died, so `client` may be replaced.
pub async fn print_log(client: &mut Client, id: &str, follow: bool, style: Style) -> Result<()> {
    let (mut after_sequence, mut heard, mut backoff) = (0, None::<Instant>, Backoff::default());
    loop {
        let streaming = async {
            let request = WatchRunRequest { id: id.into(), after_sequence, follow };
            let mut messages = client.runs().watch_run(request).await?.into_inner();
            heard = Some(Instant::now());
            while let Some(message) = messages.message().await? {
                heard = Some(Instant::now());
                if let Some(event) = message.event {
                    after_sequence = event.sequence;
                    print(&event, style);
                }
            }
            Ok(())
        };
        let result: Result<()> = streaming.await;
        match result {
            Err(error)
                if error.is_transient() && heard.is_some_and(|at| at.elapsed() < PATIENCE) =>
            {
                backoff.pause().await;
                *client = client.reconnected().await?;
            }
            result => return result,
        }
    }
}

fn print(event: &RunEvent, style: Style) {
    let text = String::from_utf8_lossy(&event.text);
    let raw = |mut sink: Box<dyn Write>, is_terminal| {
        let inert = output::inert(&text, true);
        let _ = sink
            .write_all(if is_terminal { inert.as_bytes() } else { &event.text })
            .and_then(|()| sink.flush());
    };
    match (event.kind.as_str(), style) {
        (_, Style::JsonLines) => output::print(views::run_event(event)),
        ("stdout", Style::Plain) => raw(Box::new(io::stdout()), io::stdout().is_terminal()),
        ("stdout" | "stderr", _) => raw(Box::new(io::stderr()), io::stderr().is_terminal()),
        ("notice", _) => output::note(text),
        (kind, _) => {
            let step =
                if kind.starts_with("step.") { format!(" {}", event.step) } else { String::new() };
            output::status(format_args!(
                "{kind}{step}{}{text}",
                if text.is_empty() { "" } else { ": " }
            ));
        }
    }
}
