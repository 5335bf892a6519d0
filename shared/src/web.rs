//! One HTTP request, sent once: no retry, no redirect and no reused connection, so that its
//! failure says all that can be known of whether it arrived.

use std::{sync::OnceLock, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};

use crate::{error::root_cause, grpc::crypto_provider};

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
    let exchange = async {
        let response = client()?.request(request.map(Full::new)).await.map_err(|cause| {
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

fn client() -> Result<Client<HttpsConnector<HttpConnector>, Full<Bytes>>, Failure> {
    static ROOTS: OnceLock<rustls::RootCertStore> = OnceLock::new();
    let roots = ROOTS.get_or_init(|| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let tls = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions();
    let tls = tls
        .map_err(|cause| Failure::NotSent(cause.to_string()))?
        .with_root_certificates(roots.clone())
        .with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    Ok(Client::builder(TokioExecutor::new()).retry_canceled_requests(false).build(connector))
}
