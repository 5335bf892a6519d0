//! The addresses of login windows, and of the links that lead to them.
//!
//! A window's URL is its borrow's id and a tag that only harnesses can make, so any replica can
//! tell a good one with no record of it.

use askama::Template;
use axum::{
    Router,
    extract::{Path, RawQuery, Request, State},
    response::{IntoResponse, Redirect},
    routing::get,
};
use borrowser_proto::{OpenLoginWindowRequest, OpenLoginWindowResponse};
use borrowser_shared::{
    Result,
    auth::Caller,
    error,
    grpc::to_the_end,
    ids::{BorrowId, RequestId},
    seal::Place,
    secret::Secret,
};

use super::{Seat, connect};
use crate::{
    Harness,
    borrow::{Found, Terms},
    links::Invitation,
    web::{Page, render},
};

#[derive(Template)]
#[template(path = "window.html")]
struct WindowPage {
    session: String,
    /// The person came from the console, and goes back to it.
    from_console: bool,
}

#[derive(Template)]
#[template(path = "invitation.html")]
struct InvitationPage {
    session: String,
    inviter: String,
    site: String,
}

pub fn router(harness: Harness) -> Router {
    Router::new()
        .route("/window/{borrow}/{tag}", get(window))
        .route("/window/{borrow}/{tag}/socket", get(socket))
        .route("/login/{secret}", get(invitation).post(accept))
        .with_state(harness)
}

impl Harness {
    pub(crate) async fn open_window(
        &self,
        caller: Caller,
        request: OpenLoginWindowRequest,
    ) -> Result<OpenLoginWindowResponse> {
        let borrow_id = self.start_window(caller, request).await?;
        Ok(OpenLoginWindowResponse { url: self.window_url(&borrow_id), borrow_id })
    }

    /// The URL of a window that this very token has opened.
    pub(crate) async fn window_url_for(&self, caller: &Caller, borrow: &str) -> Result<String> {
        self.borrow_to_attach(caller, borrow).await.map(|_| self.window_url(borrow))
    }

    fn window_url(&self, borrow: &str) -> String {
        format!("{}{}", self.web.url, self.window_path(borrow, Seat::Operator))
    }

    async fn start_window(
        &self,
        caller: Caller,
        request: OpenLoginWindowRequest,
    ) -> Result<String> {
        let (terms, harness) = (Terms::of_window(&caller, &request)?, self.clone());
        self.vault.inspect(&caller, &caller.session_name(&request.name)?, false).await?;
        let starting = async move {
            harness.start_borrow(caller, terms, &RequestId::parse(&request.request_id)?).await
        };
        let borrow = to_the_end(&self.tasks, starting).await?.into_inner().borrow();
        let not_a_window = || {
            error!(InvalidArgument, "that request id has started another borrow; give a new one")
        };
        borrow.window.then_some(borrow.id).ok_or_else(not_a_window)
    }

    fn window_path(&self, borrow: &str, seat: Seat) -> String {
        format!("/window/{borrow}/{}", self.window_tag(borrow, seat).expose())
    }

    fn window_tag(&self, borrow: &str, seat: Seat) -> Secret {
        let seat = if seat == Seat::Operator { "operator" } else { "guest" };
        self.key.sign(&Place::new(&["borrowser 1 window", borrow, seat]))
    }

    async fn window_at(&self, (borrow, tag): (String, String)) -> Result<(Found, Seat)> {
        let shown = Secret::from(tag).digest();
        let seat = [Seat::Operator, Seat::Guest]
            .into_iter()
            .find(|seat| self.window_tag(&borrow, *seat).digest() == shown);
        let seat = seat.ok_or_else(|| {
            error!(NotFound, "there is no such window; check that the link was copied whole")
        })?;
        Ok((self.borrow_of_window(&BorrowId::parse(&borrow)?).await?, seat))
    }
}

async fn window(
    State(harness): State<Harness>,
    Path(address): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Page {
    let session = harness.window_at(address).await?.0.borrow().session;
    render(&WindowPage { session, from_console: query.as_deref() == Some("console") })
}

async fn socket(
    State(harness): State<Harness>,
    Path(address): Path<(String, String)>,
    request: Request,
) -> Page {
    let (found, seat) = harness.window_at(address).await?;
    connect(&harness, found, seat, request, std::future::pending()).await
}

/// Opens nothing yet, since chat programs fetch the links that they are shown.
async fn invitation(State(harness): State<Harness>, Path(secret): Path<String>) -> Page {
    let Invitation { caller, window } = harness.read_login_link(&secret.into()).await?;
    let caller = Caller::try_from(caller)?;
    let session =
        harness.vault.inspect(&caller, &caller.session_name(&window.name)?, false).await?.session;
    let site =
        url::Url::parse(&session.and_then(|session| session.policy).unwrap_or_default().site);
    let site = site.ok().and_then(|site| site.host_str().map(str::to_owned)).unwrap_or_default();
    render(&InvitationPage { session: window.name, inviter: caller.name.to_string(), site })
}

async fn accept(State(harness): State<Harness>, Path(secret): Path<String>) -> Page {
    let Invitation { caller, window } = harness.read_login_link(&secret.into()).await?;
    let borrow = harness.start_window(caller.try_into()?, window).await?;
    Ok(Redirect::to(&harness.window_path(&borrow, Seat::Guest)).into_response())
}
