//! The console: pages for operators, drawn from templates.
//!
//! It is a gRPC client of its own harness, under the token of whoever signed in. So roles,
//! patterns and the audit trail are the API's, and no rule is written here.

mod borrows;
mod home;
mod policy;
mod records;
mod runs;
mod sessions;
mod show;
mod sign_in;

use axum::{
    Router,
    response::{IntoResponse, Redirect},
    routing::{get, post},
};
use borrowser_proto::{
    Role, audit_service_client::AuditServiceClient, borrow_service_client::BorrowServiceClient,
    cloud_service_client::CloudServiceClient, operator_service_client::OperatorServiceClient,
    run_service_client::RunServiceClient, session_service_client::SessionServiceClient,
    version_service_client::VersionServiceClient,
};
use borrowser_shared::{
    auth::{Caller, role_name},
    grpc::Link,
};
use serde::Deserialize;

use crate::{Harness, web::Page};

const PAGE_SIZE: u32 = 50;
/// What a change that worked says on the next page. The URL carries only the key.
const DONE: [(&str, &str); 13] = [
    ("signed-in", "The login is saved."),
    ("created", "The session is created."),
    ("imported", "The file is imported, and is the active version."),
    ("policy", "The policy is saved."),
    ("rolled-back", "A copy of that version is now the active one."),
    ("passed", "The check passed: the login works."),
    ("failed", "The check failed: the session is signed out."),
    ("approved", "Approved. The work goes on."),
    ("rejected", "The run is rejected."),
    ("cancelled", "The run is cancelled."),
    ("ended", "The borrow has ended."),
    ("swept", "Each browser that nobody is using has been tried."),
    ("removed", "The session is removed."),
];

#[derive(Clone)]
struct Server {
    harness: Harness,
    api: Link,
}

/// Somebody who is signed in.
struct Console {
    harness: Harness,
    /// Carries their token.
    api: Link,
    caller: Caller,
    tenant: String,
    done: Option<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Paging {
    page: String,
}

pub fn router(harness: Harness, api: Link) -> Router {
    Router::new()
        .route("/console", get(home::page))
        .route("/console/enter/{secret}", get(sign_in::by_link))
        .route("/console/sign-in", post(sign_in::by_token))
        .route("/console/sign-out", post(sign_in::leave))
        .route("/console/sessions", get(sessions::list).post(sessions::create))
        .route("/console/sessions/{name}", get(sessions::page))
        .route("/console/sessions/{name}/login", post(sessions::login))
        .route("/console/sessions/{name}/link", post(sessions::link))
        .route("/console/sessions/{name}/check", post(sessions::check))
        .route("/console/sessions/{name}/approve", post(sessions::approve))
        .route("/console/sessions/{name}/import", post(sessions::import))
        .route("/console/sessions/{name}/rollback", post(sessions::rollback))
        .route("/console/sessions/{name}/remove", post(sessions::remove))
        .route("/console/sessions/{name}/policy", post(policy::save))
        .route("/console/runs", get(runs::list))
        .route("/console/runs/{id}", get(runs::page))
        .route("/console/runs/{id}/log", get(runs::log))
        .route("/console/runs/{id}/approve", post(runs::approve))
        .route("/console/runs/{id}/reject", post(runs::reject))
        .route("/console/runs/{id}/cancel", post(runs::cancel))
        .route("/console/borrows", get(borrows::list))
        .route("/console/borrows/{id}", get(borrows::page))
        .route("/console/borrows/{id}/socket", get(borrows::socket))
        .route("/console/borrows/{id}/end", post(borrows::end))
        .route("/console/cloud", get(records::cloud).post(records::sweep))
        .route("/console/audit", get(records::audit))
        .with_state(Server { harness, api })
}

macro_rules! services {
    ($($name:ident: $client:ident),*) => {$(
        fn $name(&self) -> $client<Link> {
            $client::new(self.api.clone())
        }
    )*};
}

impl Console {
    services!(
        sessions: SessionServiceClient,
        versions: VersionServiceClient,
        borrows: BorrowServiceClient,
        runs: RunServiceClient,
        cloud: CloudServiceClient,
        audit: AuditServiceClient,
        operator: OperatorServiceClient
    );

    /// These only hide what the API would refuse.
    fn operates(&self) -> bool {
        self.caller.has_role(Role::Operator)
    }

    fn administers(&self) -> bool {
        self.caller.has_role(Role::Admin)
    }

    fn role(&self) -> String {
        role_name(self.caller.role)
    }
}

/// Goes on to `path`, under `/console/`, which says that this is done.
fn done(path: &str, what: &str) -> Page {
    Ok(Redirect::to(&format!("/console/{path}?done={what}")).into_response())
}
