//! Running the user's command for the length of a borrow.

use std::{
    ffi::OsString,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use borrowser_proto::{StartBorrow, Verdict};
use borrowser_shared::{Reason, Result, sign_in::SIGNED_OUT};
use tokio::process::{Child, Command};

use super::Loan;
use crate::{
    client::Client,
    output,
    signals::{self, Signals},
};

const NOT_RUNNABLE: u8 = 127;
const TERMINATION_GRACE: Duration = Duration::from_secs(10);

/// Returns the command's status once the write-back is durable, and never 0 if that failed or
/// the borrow was cut short.
pub async fn run_with_browser(
    client: &Client,
    terms: StartBorrow,
    command: &[OsString],
) -> Result<ExitCode> {
    let (login, check, mut signals) = (terms.login, terms.check, Signals::catch()?);
    let mut loan = Loan::start(client, StartBorrow { deliver_downloads: true, ..terms });
    let ready = tokio::select! {
        ready = loan.ready() => ready.ok_or(1),
        signal = signals.next() => Err(signal.exit_status()),
    };
    let spawned = ready.and_then(|ready| {
        let (program, arguments) = command.split_first().ok_or(NOT_RUNNABLE)?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("CDP_URL", ready.cdp_url)
            .env("BORROWSER_BORROW_ID", ready.borrow.unwrap_or_default().id);
        command.spawn().map_err(|cause| {
            output::status(format_args!("error: cannot run {}: {cause}", program.display()));
            NOT_RUNNABLE
        })
    });
    let mut child = match spawned {
        Ok(child) => child,
        Err(status) => {
            let ending = async {
                match loan.finish(Verdict::Discard).await {
                    Err(error) if check && error.reason == Reason::SessionStale => {
                        output::status(format_args!("error: {error}"));
                        Ok(SIGNED_OUT.into())
                    }
                    finished => finished.map(|_| status.into()),
                }
            };
            return signals.see_out(ending).await;
        }
    };

    let status = exit_status(supervise(&mut child, &loan, &mut signals).await?);
    let verdict = match status {
        0 => Verdict::Keep,
        _ if login => Verdict::Discard,
        SIGNED_OUT => Verdict::SignedOut,
        _ => Verdict::Keep,
    };
    let ending = async {
        match loan.finish(verdict).await {
            Ok(borrow) if Loan::left_a_good_login(&borrow) => Ok(status.into()),
            Ok(_) => Ok(status.max(1).into()),
            Err(error) => {
                output::status(format_args!("error: {error}"));
                Ok(status.max(1).into())
            }
        }
    };
    signals.see_out(ending).await
}

/// Waits for the command, passing signals on. One that has lost its browser is ended.
async fn supervise(child: &mut Child, loan: &Loan, signals: &mut Signals) -> Result<ExitStatus> {
    loop {
        tokio::select! {
            status = child.wait() => return Ok(status?),
            signal = signals.next() => signal.forward_to(child),
            () = loan.ended() => break,
        }
    }
    signals::terminate(child);
    if tokio::time::timeout(TERMINATION_GRACE, child.wait()).await.is_err() {
        child.start_kill()?;
    }
    Ok(child.wait().await?)
}

/// As a shell reports it.
fn exit_status(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal as u8;
    }
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)
}
