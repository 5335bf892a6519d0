//! The embedded server: both services in one process, on SQLite, behind a Unix socket.

mod control;
mod home;
mod serve;

pub use control::{check_not_stopped, connect, stop};
pub use serve::{ServeArgs, serve};
