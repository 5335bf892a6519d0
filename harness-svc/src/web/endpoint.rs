//! The CDP endpoint: connecting is the borrow, and disconnecting ends it.

use std::sync::Arc;

use axum::{
    extract::{Path, Query, State, WebSocketUpgrade, rejection::QueryRejection},
    response::{IntoResponse, Response},
};
use borrowser_proto::{BorrowState, CloudOptions, EndCause, Provider, Role, StartBorrow, Verdict};
use borrowser_shared::{
    Error, Reason, Result,
    auth::{self, Authenticator, Caller, Report},
    clock, error, fail,
    grpc::to_the_end,
    ids::RequestId,
    telemetry,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;
use tracing::Instrument;

use super::status_of;
use crate::{
    Harness,
    borrow::{Found, Live, Terms},
    gateway::{self, Hub},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    persist: bool,
    check: bool,
    wait: Option<String>,
    provider: Option<String>,
}

/// Ends the borrow when its client has gone, whether or not it ever got the browser.
struct Connected(Arc<Live>);

impl Drop for Connected {
    fn drop(&mut self) {
        self.0.request_end(EndCause::Client, Verdict::Keep);
    }
}

pub async fn connect(
    State(harness): State<Harness>,
    Path(name): Path<String>,
    options: Result<Query<Options>, QueryRejection>,
    headers: HeaderMap,
    socket: WebSocketUpgrade,
) -> Response {
    if let Err(refused) = gateway::refuse_web_pages(&headers) {
        return refused.into_response();
    }
    let span = tracing::info_span!(parent: None, "cdp endpoint", otel.kind = "server");
    telemetry::join(&span, &headers);
    let caller = async { harness.vault.authenticate(auth::bearer(&headers)?).await }
        .instrument(span.clone())
        .await;
    let borrowing = async { borrow(&harness, caller.clone()?, terms_in(&name, options)?).await };
    let (connected, hub) = match borrowing.instrument(span).await {
        Ok(lent) => lent,
        Err(error) => {
            if matches!(error.reason, Reason::Unauthenticated | Reason::PermissionDenied) {
                let denial = Report {
                    caller: caller.ok(),
                    action: "Borrow".into(),
                    session: name,
                    detail: error.message.clone(),
                };
                auth::file_denial(&harness.vault, denial).await;
            }
            return refusal(error).into_response();
        }
    };
    let id = HeaderValue::try_from(connected.0.id.as_str()).ok();
    let mut response = gateway::accept_cdp(socket).on_upgrade(async move |socket| {
        gateway::serve_client(socket, &hub).await;
        drop(connected);
    });
    response
        .headers_mut()
        .extend(id.map(|id| (http::HeaderName::from_static("borrowser-borrow-id"), id)));
    response
}

pub(super) fn refusal(error: Error) -> (StatusCode, String) {
    (status_of(&error), format!("{error}\n"))
}

fn terms_in(name: &str, options: Result<Query<Options>, QueryRejection>) -> Result<StartBorrow> {
    let invalid = || {
        error!(
            InvalidArgument,
            "the query takes persist=true, check=true, wait=30s and provider=NAME; send the token as a header"
        )
    };
    let Query(Options { persist, check, wait, provider }) = options.map_err(|_| invalid())?;
    let wait = wait.as_deref().map(humantime::parse_duration).transpose().map_err(|_| invalid())?;
    let provider = match provider.as_deref() {
        None | Some("local") => Provider::Unspecified,
        Some(name) => Provider::from_word(name).ok_or_else(invalid)?,
    };
    let cloud = Some(CloudOptions { provider: provider.into(), ..Default::default() });
    Ok(StartBorrow {
        name: name.into(),
        persist,
        check,
        wait: wait.and_then(clock::to_proto),
        cloud,
        ..Default::default()
    })
}

async fn borrow(
    harness: &Harness,
    caller: Caller,
    start: StartBorrow,
) -> Result<(Connected, Arc<Hub>)> {
    caller.require_role(Role::Borrower, "borrowing")?;
    let (terms, starter) = (Terms::of_client(&caller, &start, None)?, harness.clone());
    let starting = to_the_end(&harness.tasks, async move {
        match starter.start_borrow(caller, terms, &RequestId::generate()).await? {
            Found::Here(live) => Ok(Connected(live)),
            Found::Elsewhere(..) => fail!(Internal, "a new borrow is on another harness"),
        }
    });
    let connected = starting.await?.into_inner();
    let mut views = connected.0.watch();
    let _ = views
        .wait_for(|view| view.cdp_url.is_some() || view.borrow.state() == BorrowState::Ended)
        .await;
    let view = views.borrow().clone();
    match (view.hub, view.borrow.failure) {
        (Some(hub), _) => Ok((connected, hub)),
        (None, Some(failure)) => Err(failure.into()),
        (None, None) => {
            fail!(Unavailable, "the borrow was ended before it had a browser; connect again")
        }
    }
}
