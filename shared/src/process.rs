//! What each of Borrowser's programs does at its start and end.

use std::{
    fs,
    io::{self, Write},
    process::ExitCode,
};

use crate::{
    Result, error,
    telemetry::{self, Program},
};

/// Runs a program's async body, and reports its error the way every command does.
pub fn run(program: Program, body: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    tune_allocator();
    // A transfer that stalls holds a blocking thread, and each tenant may have dozens.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(4096).build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(async {
            let telemetry = telemetry::start(program)?;
            let result = body.await;
            telemetry.flush().await;
            result
        });
        // A read of standard input cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error}");
        ExitCode::FAILURE
    })
}

/// Transfers make and free buffers of up to a few MiB on many threads. By default glibc gives each
/// thread a heap to hoard them in, and yet hands many back to the kernel and faults them in anew.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "mallopt has no safe wrapper")]
fn tune_allocator() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
    for (setting, value) in [
        (libc::M_ARENA_MAX, cores),
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: it takes no pointers, and no other thread runs yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Tells whoever started a server that it listens. Nobody may be reading.
pub fn announce_ready(addresses: &str) {
    let _ = writeln!(io::stdout(), "ready {addresses}");
}

/// Resolves on SIGTERM or SIGINT. The handlers are in place when this function returns.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

/// A setting that comes only from the environment, because a flag would show it to every user.
pub fn required(variable: &str) -> Result<String> {
    optional(variable)?
        .ok_or_else(|| error!(InvalidArgument, "{variable} is not set; see docs/operations.md"))
}

/// `VARIABLE_FILE` may name a file that holds the value, as container secrets come.
pub fn optional(variable: &str) -> Result<Option<String>> {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (None, Some(path)) = (set(variable), set(&format!("{variable}_FILE"))) else {
        return Ok(set(variable));
    };
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(cause) => {
            Err(error!(InvalidArgument, "cannot read {path}, which {variable}_FILE names: {cause}"))
        }
    }
}
