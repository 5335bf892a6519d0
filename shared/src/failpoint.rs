//! Named moments at which a test can have the process die. Release builds have none.

/// Whether `BORROWSER_FAILPOINT` names this point.
pub fn is_set(name: &str) -> bool {
    cfg!(debug_assertions) && std::env::var("BORROWSER_FAILPOINT").is_ok_and(|set| set == name)
}

pub fn reached(name: &str) {
    #[cfg(unix)]
    if is_set(name) {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
