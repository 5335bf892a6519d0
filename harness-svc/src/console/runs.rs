//! Runs: the list, one run with its log, and the decisions about a parked one.

use askama::Template;
use axum::{
    Json,
    extract::{Path, Query},
    response::IntoResponse,
};
use borrowser_proto::{approve_runs_request::Which, *};
use serde::Deserialize;
use serde_json::json;

use super::{Console, PAGE_SIZE, Paging, done, show::*};
use crate::web::{Page, render};

/// In one answer. The page asks again at once for the rest.
const LOG_BYTES_MAX: usize = 256 << 10;

#[derive(Template)]
#[template(path = "runs.html")]
struct List {
    c: Console,
    runs: Vec<Run>,
    next_page: String,
}

#[derive(Template)]
#[template(path = "run.html")]
struct Details {
    c: Console,
    run: Run,
    /// The session that it waits on is still signed out.
    needs_login: bool,
}

#[derive(Deserialize)]
pub(super) struct Since {
    after: u64,
}

pub(super) async fn list(c: Console, Query(Paging { page }): Query<Paging>) -> Page {
    let request = ListRunsRequest { page_size: PAGE_SIZE, page_token: page, ..Default::default() };
    let listed = c.runs().list_runs(request).await?.into_inner();
    render(&List { c, runs: listed.runs, next_page: listed.next_page_token })
}

pub(super) async fn page(c: Console, Path(id): Path<String>) -> Page {
    let run = c.runs().get_run(GetRunRequest { id }).await?.into_inner().run.unwrap_or_default();
    let mut needs_login = false;
    // Its session may have been removed, and the run must still be shown.
    if !run.waiting_for.is_empty()
        && let Ok(found) =
            c.sessions().get_session(GetSessionRequest { name: run.waiting_for.clone() }).await
    {
        needs_login = found.into_inner().session.is_some_and(|session| !session.is_ready());
    }
    render(&Details { c, run, needs_login })
}

pub(super) async fn log(
    c: Console,
    Path(id): Path<String>,
    Query(Since { after }): Query<Since>,
) -> Page {
    let mut messages = c
        .runs()
        .watch_run(WatchRunRequest { id, after_sequence: after, follow: false })
        .await?
        .into_inner();
    let (mut events, mut bytes) = (Vec::new(), 0);
    while bytes < LOG_BYTES_MAX
        && let Some(message) = messages.message().await?
    {
        if let Some(RunEvent { sequence, kind, step, text, .. }) = message.event {
            bytes += text.len() + kind.len();
            events.push(json!({"sequence": sequence, "kind": kind, "step": step, "text": String::from_utf8_lossy(&text)}));
        }
    }
    Ok(Json(events).into_response())
}

pub(super) async fn approve(c: Console, Path(id): Path<String>) -> Page {
    c.runs().approve_runs(ApproveRunsRequest { which: Some(Which::Id(id.clone())) }).await?;
    done(&format!("runs/{id}"), "approved")
}

pub(super) async fn reject(c: Console, Path(id): Path<String>) -> Page {
    c.runs().reject_run(RejectRunRequest { id: id.clone() }).await?;
    done(&format!("runs/{id}"), "rejected")
}

pub(super) async fn cancel(c: Console, Path(id): Path<String>) -> Page {
    c.runs().cancel_run(CancelRunRequest { id: id.clone() }).await?;
    done(&format!("runs/{id}"), "cancelled")
}
