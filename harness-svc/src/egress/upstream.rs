//! Tunnelling through a session's own HTTP or SOCKS5 proxy.

use std::{io, sync::Mutex};

use base64::{Engine, engine::general_purpose::STANDARD};
use borrowser_shared::{error::root_cause, hosts::HostRule, sync::lock};
use http::{HeaderValue, Uri};
use hyper_util::{
    client::legacy::connect::proxy::{SocksV5, Tunnel},
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tower::ServiceExt;
use url::Url;

/// Asks the proxy at the other end of `stream` for `target`. The error is fit to show.
pub async fn tunnel(
    proxy: &Url,
    stream: TcpStream,
    target: &HostRule,
) -> Result<TcpStream, String> {
    let credentials = credentials(proxy);
    let target = Uri::try_from(format!("https://{target}")).map_err(|cause| cause.to_string())?;
    // The connection is made already, to an address that has been judged.
    let stream = Mutex::new(Some(TokioIo::new(stream)));
    let connected = tower::service_fn(move |_: Uri| {
        std::future::ready(lock(&stream).take().ok_or(io::Error::other("used twice")))
    });
    let tunnelled = if proxy.scheme() == "http" {
        let mut tunnel = Tunnel::new(Uri::default(), connected);
        if let Some((user, password)) = credentials {
            let basic = HeaderValue::try_from(format!(
                "Basic {}",
                STANDARD.encode(format!("{user}:{password}"))
            ));
            tunnel = tunnel.with_auth(basic.map_err(|cause| cause.to_string())?);
        }
        tunnel.oneshot(target).await.map_err(|cause| root_cause(&cause))
    } else {
        let mut tunnel = SocksV5::new(Uri::default(), connected);
        if let Some((user, password)) = credentials {
            tunnel = tunnel.with_auth(user, password);
        }
        tunnel.oneshot(target).await.map_err(|cause| cause.to_string())
    };
    tunnelled.map(TokioIo::into_inner)
}

pub fn credentials(proxy: &Url) -> Option<(String, String)> {
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!proxy.username().is_empty())
        .then(|| (decoded(proxy.username()), decoded(proxy.password().unwrap_or_default())))
}
