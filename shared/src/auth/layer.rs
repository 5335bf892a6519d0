//! The tower layer in front of every call of both services.

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use borrowser_proto::Role;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Code, Status};

use super::{Caller, rules};
use crate::{
    Error, Result, error,
    secret::Secret,
    shares::{TenantPlaces, overloaded},
};

/// A call, for the audit trail.
pub struct Report {
    pub caller: Option<Caller>,
    pub action: String,
    pub session: String,
    pub detail: String,
}

/// Where a service looks tokens up and files denials.
pub trait Authenticator: Clone + Send + Sync + 'static {
    fn authenticate(&self, token: Secret) -> impl Future<Output = Result<Caller>> + Send;
    fn record(&self, denial: Report) -> impl Future<Output = Result<()>> + Send;
}

/// Lets a call through only with a token whose role allows it, and attaches the [`Caller`].
///
/// Handlers refuse before they start a response stream, so their denials show in the response's
/// headers and are recorded here with the rest.
pub fn protect<A: Authenticator>(router: Router, authenticator: A) -> Router {
    router.layer(middleware::from_fn_with_state(authenticator, guard::<A>))
}

async fn guard<A: Authenticator>(
    State(authenticator): State<A>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path().to_owned();
    if rules::is_public(&path) {
        return next.run(request).await;
    }
    let caller = match bearer(request.headers()) {
        Ok(token) => authenticator.authenticate(token).await,
        Err(error) => Err(error),
    };
    let allowed = caller.clone().and_then(|caller| {
        rules::check(&caller, &path)?;
        Ok((take_place(&request, &caller)?, caller))
    });
    let response = match allowed {
        Ok((_place, caller)) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(error) => Status::from(error).into_http(),
    };
    let refusal = Status::from_header_map(response.headers())
        .filter(|status| matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated));
    if let Some(mut refusal) = refusal.map(Error::from) {
        let denial = Report {
            caller: caller.ok(),
            action: rules::method_name(&path).chars().take(64).collect(),
            session: refusal.metadata.remove("session").unwrap_or_default(),
            detail: refusal.message,
        };
        file_denial(&authenticator, denial).await;
    }
    response
}

/// A tenant can make tokens at will, so a share for each token would not hold it back.
fn take_place(request: &Request, caller: &Caller) -> Result<Option<OwnedSemaphorePermit>> {
    let places = request.extensions().get().filter(|_| caller.role != Role::Harness);
    places
        .map(|TenantPlaces(shares)| shares.try_take(caller.tenant.as_str()).ok_or_else(overloaded))
        .transpose()
}

pub async fn file_denial(authenticator: &impl Authenticator, denial: Report) {
    if let Err(error) = authenticator.record(denial).await {
        tracing::error!(%error, "a denial is missing from the audit trail");
    }
}

pub fn bearer(headers: &http::HeaderMap) -> Result<Secret> {
    headers
        .get(http::header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim().to_owned().into())
        .ok_or_else(|| {
            error!(
                Unauthenticated,
                "the call has no token; set BORROWSER_TOKEN, or send 'authorization: Bearer TOKEN'"
            )
        })
}
