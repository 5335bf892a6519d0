//! A CDP connection over a WebSocket.

use borrowser_shared::{Error, Result, cdp::Cdp, error, error::root_cause, fail, grpc::ClientTls};
use futures::{SinkExt, StreamExt};
use http_body_util::{BodyExt, Empty, Limited};
use tokio_tungstenite::{
    Connector,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

const MESSAGE_BYTES_MAX: usize = 256 << 20;
const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct CdpSocket {
    pub cdp: Cdp,
    _carrier: AbortOnDropHandle<()>,
}

/// Takes a `ws://` or `wss://` URL, or the `http://` address of a browser's debugging port.
pub async fn connect(address: &str, tls: &ClientTls) -> Result<CdpSocket> {
    let url = Url::parse(&if address.contains("://") {
        address.to_owned()
    } else {
        format!("http://{address}")
    });
    let Some(url) = url.ok().filter(|url| matches!(url.scheme(), "http" | "ws" | "wss")) else {
        fail!(
            InvalidArgument,
            "that is no CDP endpoint; give http://HOST:PORT or a ws:// or wss:// URL"
        );
    };
    let connector = tls.web_tls()?.map(Connector::Rustls);
    let connecting = async {
        let socket_url =
            if url.scheme() == "http" { discover(&url).await? } else { url.to_string() };
        let limits = WebSocketConfig::default()
            .max_message_size(Some(MESSAGE_BYTES_MAX))
            .max_frame_size(Some(MESSAGE_BYTES_MAX));
        Ok(tokio_tungstenite::connect_async_tls_with_config(
            socket_url,
            Some(limits),
            true,
            connector,
        )
        .await?
        .0)
    };
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let (mut writer, mut reader) = connected.map_err(|cause| unreachable(&url, &cause))?.split();

    let (cdp, mut outgoing) = Cdp::new();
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
                carried.dispatch(&message.into_data());
            }
        };
        tokio::select! { _ = writing => {}, () = reading => {} }
        carried.close();
    });
    Ok(CdpSocket { cdp, _carrier: AbortOnDropHandle::new(carrier) })
}

async fn discover(url: &Url) -> Result<String, Failure> {
    let stream = tokio::net::TcpStream::connect(&*url.socket_addrs(|| None)?).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let path = format!(
        "{}/json/version{}",
        url.path().trim_end_matches('/'),
        &url[Position::AfterPath..Position::AfterQuery]
    );
    let request = http::Request::get(path)
        .header(http::header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
    let response = sender.send_request(request.body(Empty::<bytes::Bytes>::new())?).await?;
    let body = Limited::new(response.into_body(), 1 << 20).collect().await?.to_bytes();
    let version: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    Ok(version["webSocketDebuggerUrl"]
        .as_str()
        .ok_or("it is not a browser's debugging port")?
        .to_owned())
}

/// Only the host is named: the rest of a CDP URL is a secret.
fn unreachable(url: &Url, cause: &Failure) -> Error {
    let (host, cause) = (&url[Position::BeforeHost..Position::AfterPort], root_cause(&**cause));
    error!(
        Unavailable,
        "no browser answers at {host} ({cause}); check the address, and its --remote-debugging-port"
    )
}
