//! Who is at the console. Their token is kept in their own cookie, sealed, so any replica can
//! serve them and none stores it.

use std::time::Duration;

use askama::Template;
use axum::{
    Form,
    extract::{FromRequestParts, Path, State},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use borrowser_proto::{WhoAmIRequest, access_service_client::AccessServiceClient};
use borrowser_shared::{Error, Reason, Result, clock, error, seal::Place, secret::Secret};
use http::{HeaderMap, Method, StatusCode, header, request::Parts};
use serde::Deserialize;

use super::{Console, DONE, Server};
use crate::web::{Page, Refused, render};

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const HOME: &str = "/console";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    next: String,
    problem: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Credentials {
    token: String,
    next: String,
}

impl FromRequestParts<Server> for Console {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, server: &Server) -> Result<Self, Response> {
        let next = if request.method == Method::GET { request.uri.path() } else { HOME };
        let token = server.token_in(&request.headers).ok_or_else(|| ask_again(next, None))?;
        let mut console =
            server.console_for(&token).await.map_err(|error| ask_again(next, Some(error)))?;
        let key = request.uri.query().and_then(|query| query.strip_prefix("done="));
        console.done = DONE.iter().find(|done| Some(done.0) == key).map(|done| done.1);
        Ok(console)
    }
}

impl Server {
    async fn console_for(&self, token: &Secret) -> Result<Console> {
        let api = self.api.with_token(token)?;
        let identity =
            AccessServiceClient::new(api.clone()).who_am_i(WhoAmIRequest {}).await?.into_inner();
        let tenant = identity.token.as_ref().map(|token| token.tenant.clone()).unwrap_or_default();
        Ok(Console {
            harness: self.harness.clone(),
            api,
            caller: identity.try_into()?,
            tenant,
            done: None,
        })
    }

    /// Cookies ignore ports, so two deployments on one host need two names.
    fn cookie_name(&self) -> String {
        format!("borrowser_{}", &self.harness.key.fingerprint()[..8])
    }

    fn token_in(&self, headers: &HeaderMap) -> Option<Secret> {
        let cookies =
            headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
        let prefix = self.cookie_name() + "=";
        let value = cookies
            .flat_map(|cookies| cookies.split(';'))
            .find_map(|cookie| cookie.trim().strip_prefix(&prefix))?;
        let opened = self.harness.key.open(&place(), URL_SAFE_NO_PAD.decode(value).ok()?)?;
        let opened = Secret::from(String::from_utf8(opened).ok()?);
        let (until, token) = opened.expose().split_once(' ')?;
        (until.parse::<i64>().ok()? > clock::now()).then(|| token.to_owned().into())
    }

    fn with_cookie(&self, value: &str, lifetime: Duration, next: &str) -> Response {
        let secure = if self.harness.web.url.starts_with("https") { "; Secure" } else { "" };
        let (name, seconds) = (self.cookie_name(), lifetime.as_secs());
        // Lax, so that a link in a notice arrives signed in. No GET changes anything.
        let cookie = format!(
            "{name}={value}; Path={HOME}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
        );
        let is_ours = next.starts_with(HOME) && next.bytes().all(|byte| byte.is_ascii_graphic());
        ([(header::SET_COOKIE, cookie)], Redirect::to(if is_ours { next } else { HOME }))
            .into_response()
    }

    async fn admit(&self, token: Result<Secret>, next: &str) -> Response {
        let admitting = async {
            let token = token?;
            self.console_for(&token).await?;
            let value = format!("{} {}", clock::after(LIFETIME), token.expose().trim());
            Ok(URL_SAFE_NO_PAD.encode(self.harness.key.seal(&place(), value.into())?))
        };
        match admitting.await {
            Ok(value) => self.with_cookie(&value, LIFETIME, next),
            Err(error) => ask_again(next, Some(error)),
        }
    }
}

pub(super) async fn by_link(State(server): State<Server>, Path(secret): Path<String>) -> Response {
    server.admit(server.harness.redeem_console_link(&secret.into()).await, HOME).await
}

pub(super) async fn by_token(
    State(server): State<Server>,
    Form(Credentials { token, next }): Form<Credentials>,
) -> Response {
    let token = Some(token).filter(|token| !token.trim().is_empty());
    server
        .admit(
            token.map(Secret::from).ok_or_else(|| error!(Unauthenticated, "paste a token first")),
            &next,
        )
        .await
}

pub(super) async fn leave(State(server): State<Server>) -> Page {
    Ok(server.with_cookie("", Duration::ZERO, HOME))
}

fn ask_again(next: &str, error: Option<Error>) -> Response {
    match error {
        Some(error) if error.reason != Reason::Unauthenticated => Refused { error }.into_response(),
        error => {
            let page = SignInPage { next: next.into(), problem: error.map(|error| error.message) };
            (StatusCode::UNAUTHORIZED, render(&page)).into_response()
        }
    }
}

fn place() -> Place {
    Place::new(&["borrowser 1 console cookie"])
}
