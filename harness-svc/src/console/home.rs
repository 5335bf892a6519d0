//! The first page: what needs a person now.

use askama::Template;
use borrowser_proto::*;

use super::{Console, show::*};
use crate::web::{Page, render};

const LISTED_MAX: u32 = 200;

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    c: Console,
    /// With how many runs wait on each.
    logins: Vec<(Session, u64)>,
    /// Logins that work again, and how many runs wait for approval on each.
    renewed: Vec<(String, u64)>,
    /// Parked for another reason.
    runs: Vec<Run>,
    browsers: Vec<CloudRecord>,
    has_sessions: bool,
    has_more: bool,
}

pub(super) async fn page(c: Console) -> Page {
    let (mut sessions, mut any, mut runs, mut cloud) =
        (c.sessions(), c.sessions(), c.runs(), c.cloud());
    let (dead, any, parked, records) = tokio::try_join!(
        sessions.list_sessions(ListSessionsRequest {
            page_size: LISTED_MAX,
            not_ready_only: true,
            ..Default::default()
        }),
        any.list_sessions(ListSessionsRequest { page_size: 1, ..Default::default() }),
        runs.list_runs(ListRunsRequest {
            page_size: LISTED_MAX,
            state: RunState::Parked.into(),
            ..Default::default()
        }),
        async {
            match c.operates() {
                true => Ok(cloud
                    .list_cloud_records(ListCloudRecordsRequest::default())
                    .await?
                    .into_inner()
                    .records),
                false => Ok(Vec::new()),
            }
        },
    )?;
    let (dead, any, parked) = (dead.into_inner(), any.into_inner(), parked.into_inner());
    let (waiting, runs): (Vec<_>, _) =
        parked.runs.into_iter().partition(|run| !run.waiting_for.is_empty());
    let mut counts = std::collections::BTreeMap::<String, u64>::new();
    waiting.into_iter().for_each(|run| *counts.entry(run.waiting_for).or_default() += 1);
    let mut logins: Vec<_> = dead
        .sessions
        .into_iter()
        .map(|session| (counts.remove(&session.name).unwrap_or(0), session))
        .collect();
    logins.sort_by_key(|(waiting, _)| std::cmp::Reverse(*waiting));
    let is_trouble = |record: &CloudRecord| !record.last_error.is_empty();
    render(&Home {
        logins: logins.into_iter().map(|(waiting, session)| (session, waiting)).collect(),
        // Past the first page, a name that is not among the dead may still be one of them.
        renewed: counts.into_iter().filter(|_| dead.next_page_token.is_empty()).collect(),
        runs,
        browsers: records.into_iter().filter(is_trouble).collect(),
        has_sessions: !any.sessions.is_empty() || !any.next_page_token.is_empty(),
        has_more: !dead.next_page_token.is_empty() || !parked.next_page_token.is_empty(),
        c,
    })
}
