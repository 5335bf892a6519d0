//! Noticing a PostgreSQL host that has vanished with no reset, as in a failover.
//!
//! A query in flight would wait for ever, and keep its place in the pool. Only TCP can tell that
//! from a slow query, but sqlx sets no keepalive and hides its socket. So the socket is found among
//! the process's own, by the port at its other end.

use std::{fs, net::SocketAddr, os::fd::BorrowedFd, time::Duration};

use rustix::net::{getpeername, sockopt};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const SILENCE_MAX: Duration = Duration::from_secs(10);

#[allow(unsafe_code, reason = "the socket has no handle outside the driver")]
pub fn watch_sockets_to(port: u16) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for number in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        // SAFETY: nothing is read, written or closed. If the number has been closed meanwhile the
        // calls fail, and if it has been reused, at worst another socket is kept alive too.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        let peer = getpeername(socket).ok().flatten().and_then(|peer| peer.try_into().ok());
        if peer.is_some_and(|peer: SocketAddr| peer.port() == port)
            && let Err(error) = watch(socket)
        {
            tracing::debug!(%error, "a database connection has no keepalive");
        }
    }
}

fn watch(socket: BorrowedFd) -> rustix::io::Result<()> {
    sockopt::set_tcp_keepidle(socket, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(socket, PROBE_INTERVAL)?;
    // It covers unanswered probes and unanswered data alike.
    sockopt::set_tcp_user_timeout(socket, SILENCE_MAX.as_millis() as u32)?;
    sockopt::set_socket_keepalive(socket, true)
}
