//! gRPC plumbing for both ends of a call.

mod link;
mod server;
mod stream;
mod tls;

pub use link::{Link, bearer_header};
pub use server::{Listener, serve, with_health_and_reflection};
pub use stream::{
    Outbox, ResponseStream, STALL_TIMEOUT, next_message, respond, to_the_end, upload,
};
pub(crate) use tls::crypto_provider;
pub use tls::{ClientTls, Exposure};

/// Throughput is at most the window over the round trip, and a stalled stream holds this much.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// Far above one stream's, so that a few stalled streams do not stop the rest.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const FRAME_BYTES: u32 = 256 << 10;
const PING_INTERVAL: std::time::Duration = std::time::Duration::from_secs(20);
