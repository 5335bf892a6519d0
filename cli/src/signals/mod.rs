//! The signals that a command catches, so that it can clean up or pass them on.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "windows.rs")]
mod platform;

use std::process::ExitCode;

use borrowser_shared::Result;

pub use self::platform::{Signals, terminate};
use crate::output;

impl Signals {
    /// Runs `work` until a signal drops it.
    pub async fn interrupt(mut self, work: impl Future<Output = Result<()>>) -> Result<ExitCode> {
        tokio::select! {
            done = work => done.map(|()| ExitCode::SUCCESS),
            signal = self.next() => Ok(signal.exit_status().into()),
        }
    }

    /// Waits for the end of a borrow, unless the user insists.
    pub async fn see_out(
        mut self,
        ending: impl Future<Output = Result<ExitCode>>,
    ) -> Result<ExitCode> {
        tokio::select! {
            status = ending => status,
            // A first signal may be the one that ended the command.
            signal = async { self.next().await; self.next().await } => {
                output::status("not waiting for the borrow's end; it goes on, and `borrowser borrows ls` will show it");
                Ok(signal.exit_status().into())
            }
        }
    }
}
