//! The commands that lead a person to a page: `login` with no CMD, and `console`.

use std::{
    io::IsTerminal,
    process::{ExitCode, Stdio},
    time::Duration,
};

use borrowser_proto::*;
use borrowser_shared::{Result, clock};
use serde_json::json;

use crate::{
    args::Limits,
    client::Client,
    loan::Loan,
    output::{self, Output, count},
    signals::Signals,
    views,
};

/// Waits until the window is saved or cancelled. A signal cancels it.
pub async fn window(
    client: &Client,
    output: Output,
    terms: StartBorrow,
    no_open: bool,
) -> Result<ExitCode> {
    let StartBorrow { name, wait, idle_timeout, max_lifetime, request_id, cloud, .. } = terms;
    let mut signals = Signals::catch()?;
    let request = OpenLoginWindowRequest {
        name: name.clone(),
        wait,
        idle_timeout,
        max_lifetime,
        request_id,
        cloud,
    };
    let OpenLoginWindowResponse { borrow_id, url } =
        client.operator().open_login_window(request).await?.into_inner();
    output::status(format_args!(
        "sign in to '{name}' at this address, and press Save there; Ctrl-C cancels"
    ));
    output::print(if output.json {
        json!({"url": url, "borrow_id": borrow_id}).to_string()
    } else {
        url.clone()
    });
    open(&url, no_open || output.json);
    let loan = Loan::attach(client, borrow_id);
    let status = tokio::select! {
        () = loan.ended() => 1,
        signal = signals.next() => signal.exit_status(),
    };
    signals.see_out(conclude(client, &name, loan, status)).await
}

/// `status` is for a window that was not saved.
async fn conclude(client: &Client, name: &str, loan: Loan, status: u8) -> Result<ExitCode> {
    let borrow = loan.finish(Verdict::Discard).await?;
    if !Loan::left_a_good_login(&borrow) || borrow.outcome() != BorrowOutcome::Stored {
        return Ok(status.into());
    }
    let parked = ListRunsRequest { waiting_for: name.into(), ..Default::default() };
    let waiting =
        client.runs().list_runs(parked).await.map_or(0, |listed| listed.get_ref().runs.len());
    if waiting > 0 {
        output::status(format_args!(
            "release {} with `borrowser runs approve --session {name}`",
            count(waiting as u64, "parked run")
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn link(
    client: &Client,
    output: Output,
    name: String,
    expires: Option<Duration>,
    limits: Limits,
) -> Result<()> {
    let request = CreateLoginLinkRequest {
        name,
        lifetime: expires.and_then(clock::to_proto),
        cloud: Some(limits.cloud.into()),
    };
    let CreateLoginLinkResponse { url, expire_time } =
        client.operator().create_login_link(request).await?.into_inner();
    let until = views::time(expire_time).unwrap_or_default();
    output.say(&json!({"url": url, "expires_at": until}), &url);
    output::note(format_args!(
        "it opens one login window, until {until}; send it as you would a password"
    ));
    Ok(())
}

pub async fn console(client: &Client, output: Output, no_open: bool) -> Result<()> {
    let url =
        client.operator().create_console_link(CreateConsoleLinkRequest {}).await?.into_inner().url;
    output.say(&json!({"url": url}), &url);
    output::note("the link signs one browser in, within 5 minutes");
    open(&url, no_open || output.json);
    Ok(())
}

/// Opens the person's own browser, if they seem to have one. The link is a secret, and any user
/// can read a program's arguments, so the browser is given a private file that leads to it.
fn open(url: &str, only_print: bool) {
    let has_desktop = !cfg!(target_os = "linux")
        || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if only_print || !has_desktop || !std::io::stdout().is_terminal() {
        return;
    }
    let opening = || {
        let folder = dirs::runtime_dir()
            .or_else(dirs::cache_dir)
            .ok_or(std::io::ErrorKind::NotFound)?
            .join("borrowser");
        borrowser_shared::files::create_private_dir(&folder)?;
        let url = url::Url::parse(url).map_err(std::io::Error::other)?;
        let page = format!(
            r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}"><title>Borrowser</title>"#
        );
        borrowser_shared::files::replace_private_file(&folder.join("open.html"), page.as_bytes())?;
        let opener = if cfg!(target_os = "macos") {
            "open"
        } else if cfg!(windows) {
            "explorer"
        } else {
            "xdg-open"
        };
        let mut opener = std::process::Command::new(opener);
        opener
            .arg(folder.join("open.html"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    if let Err(cause) = opening() {
        output::note(format_args!("no browser was opened ({cause}); open the address yourself"));
    }
}
