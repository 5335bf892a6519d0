//! The vault's gRPC services. They translate and delegate.

mod admin;
mod lending;
mod locks;
mod sessions;
mod versions;

use axum::Router;
use borrowser_proto::{
    access_service_server as access, audit_service_server as audit, key_service_server as keys,
    lending_service_server as lend, lock_service_server as lock, session_service_server as session,
    version_service_server as version,
};
use borrowser_shared::{Result, auth, grpc};
use tonic::{Response, Status, service::Routes};

use crate::Vault;

pub const SERVICES: &[&str] = &[
    session::SERVICE_NAME,
    version::SERVICE_NAME,
    lock::SERVICE_NAME,
    lend::SERVICE_NAME,
    access::SERVICE_NAME,
    keys::SERVICE_NAME,
    audit::SERVICE_NAME,
];

type Reply<T> = Result<Response<T>, Status>;

/// Keeps the generated traits' method names apart from the vault's own.
#[derive(Clone)]
struct Api(Vault);

impl Vault {
    /// Every service, behind authentication.
    pub fn router(&self) -> Result<Router> {
        let api = Api(self.clone());
        let routes = Routes::new(session::SessionServiceServer::new(api.clone()))
            .add_service(version::VersionServiceServer::new(api.clone()))
            .add_service(lock::LockServiceServer::new(api.clone()))
            .add_service(lend::LendingServiceServer::new(api.clone()))
            .add_service(access::AccessServiceServer::new(api.clone()))
            .add_service(keys::KeyServiceServer::new(api.clone()))
            .add_service(audit::AuditServiceServer::new(api));
        Ok(auth::protect(grpc::with_health_and_reflection(routes, &self.health)?, self.clone()))
    }
}
