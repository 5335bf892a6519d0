//! Sessions: the list, one session's page, and what can be done from it.

use askama::Template;
use axum::{
    Form,
    body::Body,
    extract::{Path, Query},
    response::{IntoResponse, Redirect},
};
use borrowser_proto::{
    approve_runs_request::Which, borrow_request::Action, borrow_response::Event, *,
};
use borrowser_shared::{clock, error, snapshot};
use futures::{Stream, StreamExt, stream};
use prost_types::Timestamp;
use serde::Deserialize;

use super::{Console, PAGE_SIZE, Paging, done, policy::PolicyForm, show::*};
use crate::web::{Page, render};

const CHECK_WAIT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Template)]
#[template(path = "sessions.html")]
struct List {
    c: Console,
    sessions: Vec<Session>,
    next_page: String,
}

#[derive(Template)]
#[template(path = "session.html")]
struct Details {
    c: Console,
    session: Session,
    cookies: u64,
    versions: Vec<Version>,
    next_page: String,
    borrows: Vec<Borrow>,
    waiting: Vec<Run>,
    form: PolicyForm,
}

#[derive(Template)]
#[template(path = "link.html")]
struct LinkPage {
    c: Console,
    name: String,
    url: String,
    expires: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(super) struct NewSession {
    name: String,
    site: String,
}

#[derive(Deserialize)]
pub(super) struct Rollback {
    version: u64,
    /// The active version that the person saw.
    base: u64,
}

pub(super) async fn list(c: Console, Query(Paging { page }): Query<Paging>) -> Page {
    let request =
        ListSessionsRequest { page_size: PAGE_SIZE, page_token: page, not_ready_only: false };
    let listed = c.sessions().list_sessions(request).await?.into_inner();
    render(&List { c, sessions: listed.sessions, next_page: listed.next_page_token })
}

pub(super) async fn create(c: Console, Form(NewSession { name, site }): Form<NewSession>) -> Page {
    let (name, policy) =
        (name.trim().to_owned(), Some(PolicyChange { site: Some(site), ..Default::default() }));
    c.sessions()
        .create_session(CreateSessionRequest { name: name.clone(), policy, ..Default::default() })
        .await?;
    done(&format!("sessions/{name}"), "created")
}

pub(super) async fn page(
    c: Console,
    Path(name): Path<String>,
    Query(Paging { page }): Query<Paging>,
) -> Page {
    let found =
        c.sessions().get_session(GetSessionRequest { name: name.clone() }).await?.into_inner();
    let (mut versions, mut borrows, mut runs) = (c.versions(), c.borrows(), c.runs());
    let (versions, borrows, waiting) = tokio::try_join!(
        versions.list_versions(ListVersionsRequest {
            name: name.clone(),
            page_size: PAGE_SIZE,
            page_token: page
        }),
        borrows.list_borrows(ListBorrowsRequest {
            session: name.clone(),
            live_only: true,
            ..Default::default()
        }),
        runs.list_runs(ListRunsRequest { waiting_for: name, ..Default::default() }),
    )?;
    let (session, versions, mut borrows) =
        (found.session.unwrap_or_default(), versions.into_inner(), borrows.into_inner().borrows);
    borrows.reverse();
    render(&Details {
        c,
        form: PolicyForm::of(&session.rules()),
        session,
        cookies: found
            .cookies
            .unwrap_or_default()
            .count_by_domain
            .into_values()
            .map(u64::from)
            .sum(),
        versions: versions.versions,
        next_page: versions.next_page_token,
        borrows,
        waiting: waiting.into_inner().runs,
    })
}

pub(super) async fn login(c: Console, Path(name): Path<String>) -> Page {
    // Somebody who has lost their window's tab gets that window back.
    let live = ListBorrowsRequest { session: name.clone(), live_only: true, ..Default::default() };
    let mut borrows = c.borrows().list_borrows(live).await?.into_inner().borrows.into_iter();
    let url =
        match borrows.find(|borrow| borrow.window && borrow.borrower == c.caller.name.as_str()) {
            Some(open) => c.harness.window_url_for(&c.caller, &open.id).await.ok(),
            None => None,
        };
    let url = match url {
        Some(url) => url,
        None => {
            c.operator()
                .open_login_window(OpenLoginWindowRequest { name, ..Default::default() })
                .await?
                .into_inner()
                .url
        }
    };
    // The person may know this server by another name than its public one.
    Ok(Redirect::to(&format!("{}?console", url.trim_start_matches(&c.harness.web.url)))
        .into_response())
}

pub(super) async fn link(c: Console, Path(name): Path<String>) -> Page {
    let request = CreateLoginLinkRequest { name: name.clone(), ..Default::default() };
    let CreateLoginLinkResponse { url, expire_time } =
        c.operator().create_login_link(request).await?.into_inner();
    render(&LinkPage { c, name, url, expires: expire_time })
}

pub(super) async fn check(c: Console, Path(name): Path<String>) -> Page {
    let start = StartBorrow {
        name: name.clone(),
        check_only: true,
        wait: clock::to_proto(CHECK_WAIT),
        ..Default::default()
    };
    let request = stream::iter([BorrowRequest { action: Some(Action::Start(start)) }]);
    let (mut events, mut found) =
        (c.borrows().borrow(request).await?.into_inner(), Check::default());
    while let Some(message) = events.message().await? {
        if let Some(Event::Ended(borrow)) = message.event {
            found = borrow.check.unwrap_or_default();
        }
    }
    match found.result() {
        CheckResult::Passed => done(&format!("sessions/{name}"), "passed"),
        CheckResult::Failed => done(&format!("sessions/{name}"), "failed"),
        _ => Err(error!(Unavailable, "the check could not tell: {}", found.detail).into()),
    }
}

pub(super) async fn approve(c: Console, Path(name): Path<String>) -> Page {
    let runs = c
        .runs()
        .approve_runs(ApproveRunsRequest { which: Some(Which::Session(name)) })
        .await?
        .into_inner()
        .runs;
    match &runs[..] {
        [run] => done(&format!("runs/{}", run.id), "approved"),
        _ => done("runs", "approved"),
    }
}

/// The request's body is the file.
pub(super) async fn import(c: Console, Path(name): Path<String>, body: Body) -> Page {
    let header = ImportVersionRequest { name: name.clone(), ..Default::default() };
    c.versions().import_version(upload(header, body)).await?;
    done(&format!("sessions/{name}"), "imported")
}

pub(super) async fn rollback(
    c: Console,
    Path(name): Path<String>,
    Form(Rollback { version, base }): Form<Rollback>,
) -> Page {
    let request = RollbackVersionRequest {
        name: name.clone(),
        version,
        base_version: Some(base),
        ..Default::default()
    };
    c.versions().rollback_version(request).await?;
    done(&format!("sessions/{name}"), "rolled-back")
}

pub(super) async fn remove(c: Console, Path(name): Path<String>) -> Page {
    c.sessions().delete_session(DeleteSessionRequest { name }).await?;
    done("sessions", "removed")
}

/// A body that breaks off never gets its last message, so nothing of it is stored.
fn upload(
    header: ImportVersionRequest,
    body: Body,
) -> impl Stream<Item = ImportVersionRequest> + Send {
    let piece = |data| ImportVersionRequest { data, ..Default::default() };
    let pieces = body
        .into_data_stream()
        .map(move |data| data.map(|data| snapshot::split(data).map(piece).collect::<Vec<_>>()));
    let last = stream::iter([Ok(vec![ImportVersionRequest { last: true, ..Default::default() }])]);
    let rest = pieces
        .chain(last)
        .scan((), |(), messages| std::future::ready(messages.ok().map(stream::iter)));
    stream::iter([header]).chain(rest.flatten())
}
