//! The words that a script's `session-*` commands and the harness say to each other.

pub const LAUNCH: &str = "session-launch";
pub const EXPORT: &str = "session-export";
pub const INVALID: &str = "session-invalid";
/// Not a command: the connection goes on to carry downloads.
pub const DOWNLOADS: &str = "downloads";
pub const OK: &str = "ok ";
