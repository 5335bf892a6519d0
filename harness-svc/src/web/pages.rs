//! What every page for people has: checks of host and origin, strict headers, and the assets.

use std::time::Duration;

use askama::Template;
use axum::{
    Router,
    extract::{Path, Request, State},
    middleware::{self, Next},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use borrowser_shared::{
    Error, Result, clock, error, fail,
    hosts::{HostRule, is_loopback},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use tonic::Code;
use url::Url;

use crate::Harness;

/// Long enough for a large import on a slow line.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cache-control", "no-store"),
    // Some paths are secrets. With no referrer at all, forms would send no origin either.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];
const ASSETS: [(&str, &str, &str); 5] = [
    ("style.css", "text/css", include_str!("../../assets/style.css")),
    ("console.js", "text/javascript", include_str!("../../assets/console.js")),
    ("screen.js", "text/javascript", include_str!("../../assets/screen.js")),
    ("input.js", "text/javascript", include_str!("../../assets/input.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

pub type Page = Result<Response, Refused>;

/// An error, as a page.
#[derive(Template)]
#[template(path = "error.html")]
pub struct Refused {
    pub error: Error,
}

impl<E: Into<Error>> From<E> for Refused {
    fn from(error: E) -> Self {
        Self { error: error.into() }
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (status_of(&self.error), Html(self.render().unwrap_or_default())).into_response()
    }
}

impl Refused {
    fn title(&self) -> &str {
        match status_of(&self.error) {
            StatusCode::NOT_FOUND => "Nothing is here",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "That is not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Borrowser cannot do that just now",
            _ => "That did not work",
        }
    }
}

pub fn render(page: &impl Template) -> Page {
    Ok(Html(page.render().map_err(|cause| error!(Internal, "{cause}"))?).into_response())
}

pub fn status_of(error: &Error) -> StatusCode {
    match error.code() {
        Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::FailedPrecondition | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub(super) fn guard(pages: Router, harness: Harness) -> Router {
    pages
        .route("/", get(Redirect::to("/console")))
        .route("/assets/{name}", get(asset))
        .fallback(async || not_found())
        .layer(middleware::from_fn_with_state(harness, around))
}

async fn around(State(harness): State<Harness>, request: Request, next: Next) -> Response {
    harness.web.keep_until(clock::after(REQUEST_TIMEOUT));
    let mut response = match check_source(&harness.web.url, request.method(), request.headers()) {
        Ok(()) => tokio::time::timeout(REQUEST_TIMEOUT, next.run(request))
            .await
            .unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response()),
        Err(error) => Refused { error }.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The host must be ours, or a site could point its own name at us. Whatever changes anything or
/// opens a WebSocket must also come from a page of that very host and port.
fn check_source(public_url: &str, method: &Method, headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let host = text(header::HOST).unwrap_or_default();
    let public = Url::parse(public_url).ok().as_ref().and_then(HostRule::of_url);
    let is_ours = |asked: HostRule| {
        is_loopback(&asked.host) || public.is_some_and(|public| public.host == asked.host)
    };
    if !HostRule::parse(host).is_ok_and(is_ours) {
        fail!(
            PermissionDenied,
            "this server is known by another name; its operator sets that in BORROWSER_CDP_PUBLIC_URL"
        );
    }
    let only_reads =
        matches!(*method, Method::GET | Method::HEAD) && !headers.contains_key(header::UPGRADE);
    let origin = text(header::ORIGIN).and_then(|origin| origin.split_once("://"));
    if !only_reads && origin.is_none_or(|(_, origin)| origin != host) {
        fail!(PermissionDenied, "the request came from another site; use Borrowser's own pages");
    }
    Ok(())
}

async fn asset(Path(name): Path<String>) -> Page {
    let (_, kind, content) =
        ASSETS.iter().find(|asset| asset.0 == name).ok_or_else(|| not_found().error)?;
    Ok(([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], *content).into_response())
}

fn not_found() -> Refused {
    error!(NotFound, "there is no such page; check the address").into()
}
