//! One HTTP request, sent once: no retry, no redirect and no reused connection, so that its
//! failure says all that can be known of whether it arrived.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, dns::Name},
    },
    rt::TokioExecutor,
};

use crate::{error::root_cause, trust::Trust};

const BODY_BYTES_MAX: usize = 16 << 20;

/// The text never holds the URL, which may be a secret.
pub enum Failure {
    /// The server cannot have seen the request.
    NotSent(String),
    Unanswered(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::NotSent(why) | Self::Unanswered(why)) = self;
        why.fmt(f)
    }
}

pub async fn send(request: Request<Bytes>, timeout: Duration) -> Result<Response<Bytes>, Failure> {
    send_within(request, timeout, Trust::System, |_| true).await
}

/// Connects only to an address that is `allowed`, judged after the look-up.
pub async fn send_within(
    request: Request<Bytes>,
    timeout: Duration,
    trust: Trust<'_>,
    allowed: impl Fn(IpAddr) -> bool,
) -> Result<Response<Bytes>, Failure> {
    let tls = trust.client_config().map_err(|error| Failure::NotSent(error.message))?;
    let exchange = async {
        let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let found = tokio::net::lookup_host((host, 0)).await;
        let found = found.map_err(|cause| Failure::NotSent(cause.to_string()))?;
        let addresses: Vec<SocketAddr> = found.filter(|address| allowed(address.ip())).collect();
        if addresses.is_empty() {
            return Err(Failure::NotSent(
                "its address is private, and outside BORROWSER_PRIVATE_NETWORKS".into(),
            ));
        }
        let mut tcp = HttpConnector::new_with_resolver(tower::service_fn(move |_: Name| {
            std::future::ready(io::Result::Ok(addresses.clone().into_iter()))
        }));
        tcp.enforce_http(false);
        // It is shared among the addresses, so one that drops packets does not hide the rest.
        tcp.set_connect_timeout(Some(timeout / 2));
        let tls = HttpsConnectorBuilder::new().with_tls_config(tls);
        let client = Client::builder(TokioExecutor::new())
            .retry_canceled_requests(false)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        let response = client.request(request.map(Full::new)).await.map_err(|cause| {
            if cause.is_connect() {
                Failure::NotSent(root_cause(&cause))
            } else {
                Failure::Unanswered(root_cause(&cause))
            }
        })?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, BODY_BYTES_MAX)
            .collect()
            .await
            .map_err(|cause| Failure::Unanswered(root_cause(&*cause)))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    let late = |_| {
        Err(Failure::Unanswered(format!("no answer in {}", humantime::format_duration(timeout))))
    };
    tokio::time::timeout(timeout, exchange).await.unwrap_or_else(late)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpSocket, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_request_that_finds_no_connection_is_known_not_to_have_been_sent() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        // With its backlog full, the listener drops what comes next.
        let _queued = TcpStream::connect(address).await.unwrap();

        let request = Request::get(format!("http://{address}/")).body(Bytes::new()).unwrap();
        let sent = send(request, Duration::from_secs(2)).await;
        assert!(matches!(sent, Err(Failure::NotSent(_))));
    }
}
