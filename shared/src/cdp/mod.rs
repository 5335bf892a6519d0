//! The Chrome DevTools Protocol: a small client, and moving state in and out of a browser.

mod client;
pub mod cookies;
mod storage;

pub use client::{Cdp, Event, Observer, Outgoing};
pub use storage::{Captured, Workbench};
