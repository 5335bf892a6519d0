//! The harness's gRPC services. They translate and delegate.

mod borrow_stream;
mod borrows;
mod cloud;
mod harness;
mod operator;
mod runs;

use axum::{Router, extract::Request, response::IntoResponse, routing::post};
use borrowser_proto::{
    access_service_server as access, audit_service_server as audit,
    borrow_service_server as borrow, cloud_service_server, harness_service_server,
    key_service_server as keys, lock_service_server as lock, operator_service_server,
    run_service_server as run, session_service_server as session,
    version_service_server as version,
};
use borrowser_shared::{Error, Result, auth, grpc};
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;

use crate::Harness;

const OWN: &[&str] = &[
    borrow::SERVICE_NAME,
    run::SERVICE_NAME,
    cloud_service_server::SERVICE_NAME,
    harness_service_server::SERVICE_NAME,
    operator_service_server::SERVICE_NAME,
];
/// Passed on untouched, so that a client needs one address. The vault checks their tokens.
const FORWARDED: &[&str] = &[
    session::SERVICE_NAME,
    version::SERVICE_NAME,
    lock::SERVICE_NAME,
    access::SERVICE_NAME,
    keys::SERVICE_NAME,
    audit::SERVICE_NAME,
];

pub fn services() -> Vec<&'static str> {
    [OWN, FORWARDED].concat()
}

type Reply<T> = Result<tonic::Response<T>, Status>;

/// Keeps the generated traits' method names apart from the harness's own.
#[derive(Clone)]
struct Api(Harness);

impl Harness {
    /// The harness's services behind authentication, and the vault's public ones.
    pub fn router(&self) -> Result<Router> {
        Ok(self.own_routes()?.merge(self.forwarded_routes()))
    }

    /// Only the vault learns whose a forwarded call is, so a flood of those must not take the
    /// places that borrows need.
    pub fn governed_router(&self, load: &grpc::Load) -> Result<Router> {
        Ok(load.govern(self.own_routes()?).merge(load.govern(self.forwarded_routes())))
    }

    fn own_routes(&self) -> Result<Router> {
        let api = Api(self.clone());
        let routes = Routes::new(borrow::BorrowServiceServer::new(api.clone()))
            .add_service(cloud_service_server::CloudServiceServer::new(api.clone()))
            .add_service(run::RunServiceServer::new(api.clone()))
            .add_service(operator_service_server::OperatorServiceServer::new(api.clone()))
            .add_service(harness_service_server::HarnessServiceServer::new(api));
        let own = grpc::with_health_and_reflection(routes, &self.health)?;
        Ok(auth::protect(own, self.vault.clone()))
    }

    fn forwarded_routes(&self) -> Router {
        let vault = self.vault.forwarding.clone();
        let forward =
            async move |request: Request| match vault.oneshot(request.map(Body::new)).await {
                Ok(response) => response.into_response(),
                Err(status) => {
                    Status::from(Error::from(status).during("cannot reach the vault")).into_http()
                }
            };
        FORWARDED.iter().fold(Router::new(), |router, service| {
            router.route(&format!("/{service}/{{method}}"), post(forward.clone()))
        })
    }
}
