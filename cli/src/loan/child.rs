//! Running the user's command for the length of a borrow.

use std::{
    ffi::OsString,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use borrowser_proto::{StartBorrow, Verdict};
use borrowser_shared::{Reason, Result, sign_in::SIGNED_OUT};
use tokio::process::{Child, Command};

pub use self::signals::Signals;
use super::Loan;
use crate::{client::Client, output};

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
            return match loan.finish(Verdict::Discard).await {
                Err(error) if check && error.reason == Reason::SessionStale => {
                    output::status(format_args!("error: {error}"));
                    Ok(SIGNED_OUT.into())
                }
                finished => finished.map(|_| status.into()),
            };
        }
    };

    let status = exit_status(supervise(&mut child, &loan, &mut signals).await?);
    let verdict = match status {
        0 => Verdict::Keep,
        _ if login => Verdict::Discard,
        SIGNED_OUT => Verdict::SignedOut,
        _ => Verdict::Keep,
    };
    let finished = tokio::select! {
        finished = loan.finish(verdict) => finished,
        // A first signal may be the one that ended the command.
        signal = async { signals.next().await; signals.next().await } => {
            output::status("not waiting for the write-back; it goes on, and `borrowser borrows ls` will show it");
            return Ok(signal.exit_status().into());
        }
    };
    match finished {
        Ok(borrow) if Loan::left_a_good_login(&borrow) => Ok(status.into()),
        Ok(_) => Ok(status.max(1).into()),
        Err(error) => {
            output::status(format_args!("error: {error}"));
            Ok(status.max(1).into())
        }
    }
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

#[cfg(unix)]
mod signals {
    use rustix::process::{Pid, Signal as Number};
    use tokio::{
        process::Child,
        signal::unix::{Signal as Handler, SignalKind, signal},
    };

    const FORWARDED: [Number; 6] =
        [Number::INT, Number::TERM, Number::HUP, Number::QUIT, Number::USR1, Number::USR2];

    pub struct Signals(Vec<(Number, Handler)>);
    pub struct Signal(Number);

    impl Signals {
        pub fn catch() -> std::io::Result<Self> {
            let caught =
                FORWARDED.into_iter().filter(|number| *number != Number::HUP || !is_under_nohup());
            caught
                .map(|number| Ok((number, signal(SignalKind::from_raw(number.as_raw()))?)))
                .collect::<std::io::Result<_>>()
                .map(Self)
        }

        pub async fn next(&mut self) -> Signal {
            let arrivals = self.0.iter_mut().map(|(_, handler)| Box::pin(handler.recv()));
            let arrived = futures::future::select_all(arrivals).await.1;
            Signal(self.0[arrived].0)
        }
    }

    /// A handler would undo `nohup`, for this process and for the command. Only Linux tells.
    fn is_under_nohup() -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        ignored.is_some_and(|mask| mask & 1 << (Number::HUP.as_raw() - 1) != 0)
    }

    impl Signal {
        pub fn exit_status(&self) -> u8 {
            128 + self.0.as_raw() as u8
        }

        pub fn forward_to(&self, child: &Child) {
            // The terminal has sent its keys' signals to the command already.
            let terminal = std::fs::File::open("/dev/tty")
                .ok()
                .and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
            let from_keyboard = [Number::INT, Number::QUIT].contains(&self.0)
                && terminal == Some(rustix::process::getpgrp());
            if let Some(pid) =
                child.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !from_keyboard)
            {
                let _ = rustix::process::kill_process(pid, self.0);
            }
        }
    }

    pub fn terminate(child: &mut Child) {
        Signal(Number::TERM).forward_to(child);
    }
}

#[cfg(not(unix))]
mod signals {
    use tokio::process::Child;

    pub struct Signals;
    pub struct Signal;

    impl Signals {
        pub fn catch() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) -> Signal {
            let _ = tokio::signal::ctrl_c().await;
            Signal
        }
    }

    impl Signal {
        pub fn exit_status(&self) -> u8 {
            130
        }

        /// The console sends Ctrl-C to the command too.
        pub fn forward_to(&self, _: &Child) {}
    }

    pub fn terminate(child: &mut Child) {
        let _ = child.start_kill();
    }
}
