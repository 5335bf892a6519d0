//! Named moments at which a test can have the process die. Release builds have none.

pub fn reached(name: &str) {
    if cfg!(debug_assertions)
        && std::env::var("BORROWSER_FAILPOINT").is_ok_and(|wanted| wanted == name)
    {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
