//! Serving a bounded number of connections at once.

use std::time::Duration;

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

/// Never returns. Dropping this future ends every connection.
pub async fn serve_each<F>(
    listener: TcpListener,
    at_once_max: usize,
    serve: impl Fn(TcpStream) -> F,
) where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < at_once_max => {
                match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                    Ok(stream) => drop(connections.spawn(serve(stream))),
                    // Such as running out of descriptors, which passes.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
            Some(_) = connections.join_next() => {}
        }
    }
}
