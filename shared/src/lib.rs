//! What Borrowser's services and its command line have in common.

pub mod auth;
pub mod budget;
pub mod cdp;
pub mod clock;
pub mod cloud_record;
pub mod db;
pub mod downloads;
pub mod error;
pub mod failpoint;
pub mod files;
pub mod grpc;
pub mod hosts;
pub mod ids;
pub mod paging;
pub mod process;
pub mod screen;
pub mod seal;
pub mod secret;
pub mod shares;
pub mod sign_in;
pub mod snapshot;
pub mod state_files;
pub mod sync;
pub mod telemetry;
pub mod trust;
pub mod web;

pub use error::{Error, Reason, Result};
