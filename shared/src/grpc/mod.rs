//! gRPC plumbing for both ends of a call.

mod calls;
mod health;
mod link;
mod server;
mod stream;
mod tls;

pub use calls::Load;
pub use health::{Health, probe};
pub use link::{Link, bearer_header};
pub use server::{Listener, serve, with_health_and_reflection};
pub use stream::{
    KEEP_ALIVE, Outbox, ResponseStream, STALL_TIMEOUT, next_message, respond, to_the_end, upload,
};
pub use tls::{ClientTls, Exposure};

/// Throughput is at most the window over the round trip, and a stalled stream holds this much.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// The most there is: tenants share a harness's connections, and one's stalled streams must not
/// stop another's. Memory is bounded by the caps on streams.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const FRAME_BYTES: u32 = 256 << 10;
const PING_INTERVAL: std::time::Duration = std::time::Duration::from_secs(20);
