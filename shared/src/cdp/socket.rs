//! A CDP connection over a WebSocket.

use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use tokio_tungstenite::{
    Connector,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::{Cdp, MESSAGE_BYTES_MAX};
use crate::{Result, error, error::root_cause, fail, hosts::has_scheme, trust::Trust, web};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Socket {
    pub cdp: Cdp,
    _carrier: AbortOnDropHandle<()>,
}

impl Socket {
    /// Takes a `ws://` or `wss://` URL, or the HTTP address of a browser's debugging port.
    pub async fn connect(address: &str, trust: Trust<'_>) -> Result<Self> {
        Self::connect_sorting(address, trust, |message| std::future::ready(Some(message))).await
    }

    /// `sort` sees each message first, and returns those that are for [`Socket::cdp`].
    pub async fn connect_sorting<F>(
        address: &str,
        trust: Trust<'_>,
        sort: impl Fn(Bytes) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Option<Bytes>> + Send,
    {
        let url = Url::parse(&if has_scheme(address) {
            address.to_owned()
        } else {
            format!("http://{address}")
        });
        let Some(url) =
            url.ok().filter(|url| matches!(url.scheme(), "http" | "https" | "ws" | "wss"))
        else {
            fail!(
                InvalidArgument,
                "that is no CDP endpoint; give http://HOST:PORT or a ws:// or wss:// URL"
            );
        };
        let connector = match url.scheme() {
            "ws" => None,
            _ => Some(Connector::Rustls(trust.client_config()?.into())),
        };
        let connecting = async {
            let socket_url = if url.scheme().starts_with("http") {
                discover(url.clone(), trust).await?
            } else {
                url.to_string()
            };
            let limits = WebSocketConfig::default()
                .max_message_size(Some(MESSAGE_BYTES_MAX))
                .max_frame_size(Some(MESSAGE_BYTES_MAX));
            let connected = tokio_tungstenite::connect_async_tls_with_config(
                socket_url,
                Some(limits),
                true,
                connector,
            );
            connected.await.map(|(socket, _)| socket).map_err(|cause| root_cause(&cause))
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .unwrap_or_else(|late| Err(late.to_string()));
        // Only the host is named: the rest of a CDP URL is a secret.
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let socket = connected.map_err(|why| {
            error!(Unavailable, "no browser answers at {host} ({why}); check the address")
        })?;

        let ((mut writer, mut reader), (cdp, mut outgoing)) = (socket.split(), Cdp::new());
        let carried = cdp.clone();
        let carrier = tokio::spawn(async move {
            let writing = async {
                while let Some(message) = outgoing.recv().await {
                    writer.send(Message::text(message.text)).await.ok()?;
                }
                Some(())
            };
            let reading = async {
                while let Some(Ok(message)) = reader.next().await {
                    if let Some(ours) = sort(message.into_data()).await {
                        carried.dispatch(&ours);
                    }
                }
            };
            tokio::select! { _ = writing => {}, () = reading => {}, () = carried.closed() => {} }
            carried.close();
        });
        Ok(Self { cdp, _carrier: AbortOnDropHandle::new(carrier) })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.cdp.close();
    }
}

/// The URL's own path and query stay, since a provider's token may be in either.
async fn discover(mut url: Url, trust: Trust<'_>) -> Result<String, String> {
    url.set_path(&format!("{}/json/version", url.path().trim_end_matches('/')));
    let request =
        http::Request::get(url.as_str()).body(Bytes::new()).map_err(|cause| cause.to_string())?;
    let response = web::send_within(request, CONNECT_TIMEOUT, trust, |_| true)
        .await
        .map_err(|failure| failure.to_string())?;
    let version: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
    Ok(version["webSocketDebuggerUrl"]
        .as_str()
        .ok_or("it is not a browser's debugging port")?
        .to_owned())
}
