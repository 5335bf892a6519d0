//! TLS settings, and the rule that nothing leaves the machine in the clear by accident.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::TcpListener;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};

use crate::{
    Result, error, fail,
    trust::{Trust, crypto_provider, pem, unusable},
};

/// HTTP/2's pings start only afterwards, so nothing else would notice a peer that has frozen.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How a server protects its TCP listeners.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "TLS")]
pub struct Exposure {
    /// Serve TLS with this PEM certificate chain
    #[arg(long, env = "BORROWSER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key for --tls-cert
    #[arg(long, env = "BORROWSER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Require gRPC clients to show a certificate from this PEM authority
    #[arg(long, env = "BORROWSER_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Allow plain TCP on any address, because a service mesh encrypts it
    #[arg(long, env = "BORROWSER_MESH", value_parser = clap::builder::BoolishValueParser::new())]
    pub mesh: bool,
}

impl Exposure {
    pub async fn bind(&self, address: SocketAddr) -> Result<TcpListener> {
        if !address.ip().is_loopback() && self.tls_cert.is_none() && !self.mesh {
            fail!(
                InvalidArgument,
                "plain TCP on {address} would expose logins; set BORROWSER_TLS_CERT and \
                 BORROWSER_TLS_KEY, or BORROWSER_MESH=true if a mesh encrypts the traffic"
            );
        }
        TcpListener::bind(address).await.map_err(|cause| {
            error!(InvalidArgument, "cannot listen on {address} ({cause}); choose another address")
        })
    }

    pub(super) fn grpc_tls(&self) -> Result<Option<ServerTlsConfig>> {
        let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let mut config = ServerTlsConfig::new()
            .identity(Identity::from_pem(pem(cert)?, pem(key)?))
            .timeout(HANDSHAKE_TIMEOUT);
        if let Some(authority) = &self.tls_client_ca {
            config = config.client_ca_root(Certificate::from_pem(pem(authority)?));
        }
        Ok(Some(config))
    }

    /// For CDP. Its clients cannot show a certificate, so their URL's secret stands alone.
    pub fn web_tls(&self) -> Result<Option<Arc<rustls::ServerConfig>>> {
        let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let chain = CertificateDer::pem_slice_iter(&pem(cert)?).collect::<Result<_, _>>();
        let key = PrivateKeyDer::from_pem_slice(&pem(key)?).map_err(unusable)?;
        let config = rustls::ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_no_client_auth()
            .with_single_cert(chain.map_err(unusable)?, key);
        Ok(Some(Arc::new(config.map_err(unusable)?)))
    }
}

/// How a client checks an `https://` server, and proves itself to one.
#[derive(clap::Args, Clone, Default)]
pub struct ClientTls {
    /// Trust this PEM authority instead of the system's
    #[arg(long, global = true, env = "BORROWSER_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Show this PEM certificate to a server that requires mTLS
    #[arg(
        long,
        global = true,
        env = "BORROWSER_CLIENT_CERT",
        value_name = "FILE",
        requires = "client_key"
    )]
    pub client_cert: Option<PathBuf>,
    /// The PEM private key for --client-cert
    #[arg(
        long,
        global = true,
        env = "BORROWSER_CLIENT_KEY",
        value_name = "FILE",
        requires = "client_cert"
    )]
    pub client_key: Option<PathBuf>,
}

impl ClientTls {
    pub(super) fn apply(&self, endpoint: Endpoint) -> Result<Endpoint> {
        if endpoint.uri().scheme_str() != Some("https") {
            return Ok(endpoint);
        }
        let mut config = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem(ca)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let (Some(cert), Some(key)) = (&self.client_cert, &self.client_key) {
            config = config.identity(Identity::from_pem(pem(cert)?, pem(key)?));
        }
        endpoint.tls_config(config.timeout(HANDSHAKE_TIMEOUT)).map_err(unusable)
    }

    /// For the same servers' `wss://` and `https://`.
    pub fn trust(&self) -> Trust<'_> {
        self.ca.as_deref().map_or(Trust::System, Trust::Only)
    }
}
