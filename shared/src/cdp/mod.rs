//! The Chrome DevTools Protocol: a small client, and moving state in and out of a browser.

mod client;
pub mod cookies;
mod socket;
mod storage;

pub use client::{Cdp, Event, Observer, Outgoing};
pub use socket::Socket;
pub use storage::{Captured, Workbench};

/// The most that Playwright and Puppeteer take.
pub const MESSAGE_BYTES_MAX: usize = 256 << 20;
