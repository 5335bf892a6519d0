//! A way to reach a service: over the network, or by a direct call within the process.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{Service, ServiceExt};

use super::{
    CONNECTION_WINDOW_BYTES, ClientTls, FRAME_BYTES, PING_INTERVAL, STREAM_WINDOW_BYTES, calls,
};
use crate::{Result, error, secret::Secret, telemetry};

/// What generated clients are built on. Clones share one connection.
#[derive(Clone)]
pub struct Link {
    route: Route,
    authorization: Option<HeaderValue>,
}

#[derive(Clone)]
enum Route {
    Network(Channel),
    /// Still gRPC, through the same authentication, but with no socket between.
    InProcess(axum::Router),
}

impl Link {
    /// Connects on first use, and again after a break.
    pub fn to_url(url: &str, tls: &ClientTls) -> Result<Self> {
        let endpoint = Endpoint::from_shared(url.trim().to_owned())
            .ok()
            .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")))
            .ok_or_else(|| {
                error!(InvalidArgument, "{url:?} is not a server's URL; use https://HOST:PORT")
            })?;
        Ok(Self::over(tuned(tls.apply(endpoint)?).connect_lazy()))
    }

    #[cfg(unix)]
    pub async fn to_socket(path: std::path::PathBuf) -> Result<Self> {
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async { tokio::net::UnixStream::connect(path).await.map(hyper_util::rt::TokioIo::new) }
        });
        let endpoint = tuned(Endpoint::from_static("http://localhost"));
        let channel = endpoint.connect_with_connector(connector).await;
        channel.map(Self::over).map_err(|cause| Status::from_error(cause.into()).into())
    }

    pub fn in_process(service: axum::Router) -> Self {
        Self { route: Route::InProcess(service), authorization: None }
    }

    /// The same connection, with this token on each call.
    pub fn with_token(&self, token: &Secret) -> Result<Self> {
        Ok(Self { route: self.route.clone(), authorization: Some(bearer_header(token)?) })
    }

    fn over(channel: Channel) -> Self {
        Self { route: Route::Network(channel), authorization: None }
    }
}

pub fn bearer_header(token: &Secret) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose().trim()))
        .map_err(|_| error!(Unauthenticated, "the token has a stray character; copy it again"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn tuned(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(PING_INTERVAL)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
}

impl Service<Request<Body>> for Link {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(value) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, value.clone());
        }
        telemetry::pass_on(request.headers_mut());
        calls::pass_deadline_on(request.headers_mut());
        match self.route.clone() {
            Route::Network(channel) => Box::pin(async {
                channel.oneshot(request).await.map_err(|cause| Status::from_error(cause.into()))
            }),
            Route::InProcess(router) => Box::pin(async {
                let Ok(response) = router.oneshot(request).await;
                Ok(response.map(Body::new))
            }),
        }
    }
}
