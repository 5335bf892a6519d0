//! Process 1 of a step's sandbox. When it exits, the kernel ends every other process there, and
//! reports the exit only once they are all gone.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    net::TcpListener,
    os::fd::AsFd,
    process::{Command, ExitCode, Stdio},
};

use rustix::process::{DumpableBehavior, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::sandbox::{CDP_ADDRESS, PROXY_ADDRESS, SESSION_ADDRESS, handover, step::WORKSPACE};

const NOT_RUNNABLE: u8 = 127;
const KILLED: i32 = 137;

/// It comes as one line on the control socket, so that no secret is in anyone's arguments and no
/// variable of the step's reaches bubblewrap.
#[derive(Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
}

pub fn run() -> io::Result<ExitCode> {
    super::prepare()?;
    // So that the step cannot trace this process and keep it from exiting.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let [proxy, cdp, session] =
        [PROXY_ADDRESS, CDP_ADDRESS, SESSION_ADDRESS].map(TcpListener::bind);
    handover::send(&[
        File::open(WORKSPACE)?.as_fd(),
        proxy?.as_fd(),
        cdp?.as_fd(),
        session?.as_fd(),
    ])?;

    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Program { argv, env } = serde_json::from_str(&line)?;
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let main = match Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(env)
        .stdin(Stdio::null())
        .spawn()
    {
        Ok(child) => child.id(),
        Err(cause) => {
            eprintln!(
                "error: cannot run {program}: {cause}; an operator adds programs with BORROWSER_STEP_MOUNTS"
            );
            return Ok(NOT_RUNNABLE.into());
        }
    };
    // The harness ends a step by closing the socket.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(KILLED);
    });
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_pid().unsigned_abs() == main => {
                let code =
                    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok((code.unwrap_or(1) as u8).into());
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
}
