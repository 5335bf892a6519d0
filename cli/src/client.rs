//! The connection to a server, remote or embedded.

use borrowser_proto::{
    access_service_client::AccessServiceClient, audit_service_client::AuditServiceClient,
    borrow_service_client::BorrowServiceClient, harness_service_client::HarnessServiceClient,
    key_service_client::KeyServiceClient, session_service_client::SessionServiceClient,
    version_service_client::VersionServiceClient,
};
use borrowser_shared::{
    Result,
    grpc::{ClientTls, Link},
    process::required,
};

const PAGE_SIZE_MAX: usize = 1000;

#[derive(Clone)]
pub struct Client {
    link: Link,
    /// `None` for the embedded server.
    pub url: Option<String>,
    pub tls: ClientTls,
}

macro_rules! services {
    ($($name:ident: $client:ident),*) => {$(
        pub fn $name(&self) -> $client<Link> {
            $client::new(self.link.clone())
        }
    )*};
}

impl Client {
    pub async fn connect(tls: ClientTls) -> Result<Self> {
        let url = required("BORROWSER_URL").ok();
        let mut link = match &url {
            Some(url) => Link::to_url(url, &tls)?,
            #[cfg(target_os = "linux")]
            None => crate::embedded::connect().await?,
            #[cfg(not(target_os = "linux"))]
            None => borrowser_shared::fail!(
                InvalidArgument,
                "the embedded server needs Linux; set BORROWSER_URL and BORROWSER_TOKEN to use one that runs elsewhere"
            ),
        };
        if let Ok(token) = required("BORROWSER_TOKEN") {
            link = link.with_token(&token.into())?;
        }
        Ok(Self { link, url, tls })
    }

    services!(
        sessions: SessionServiceClient,
        versions: VersionServiceClient,
        access: AccessServiceClient,
        keys: KeyServiceClient,
        audit: AuditServiceClient,
        borrows: BorrowServiceClient,
        harness: HarnessServiceClient
    );
}

/// Collects up to `limit` items. `fetch` takes a page's size and token, and returns its items and
/// the next token.
pub async fn pages<T>(
    limit: usize,
    mut fetch: impl AsyncFnMut(u32, String) -> Result<(Vec<T>, String)>,
) -> Result<Vec<T>> {
    let (mut items, mut token) = (Vec::new(), String::new());
    while items.len() < limit {
        let (page, next) = fetch((limit - items.len()).min(PAGE_SIZE_MAX) as u32, token).await?;
        items.extend(page);
        if next.is_empty() {
            break;
        }
        token = next;
    }
    Ok(items)
}
