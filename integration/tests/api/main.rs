//! The gRPC API against real databases. Tests that need a browser are in `e2e/`.

/// Makes each function a test on SQLite with in-process locks, and on PostgreSQL with Redis.
macro_rules! on_both_backends {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::kit::{Backend, within_limit};

            #[tokio::test(flavor = "multi_thread")]
            async fn embedded() {
                within_limit(super::$test(Backend::Embedded)).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn fleet() {
                within_limit(super::$test(Backend::Fleet)).await;
            }
        }
    )*};
}

mod access;
mod keys;
mod kit;
mod lending;
mod locks;
mod retention;
mod turns;
mod versions;
mod watch;
