//! Cloud records and the audit trail.

use askama::Template;
use axum::extract::Query;
use borrowser_proto::*;
use serde::Deserialize;

use super::{Console, PAGE_SIZE, Paging, done, show::*};
use crate::web::{Page, render};

#[derive(Template)]
#[template(path = "cloud.html")]
struct Cloud {
    c: Console,
    records: Vec<CloudRecord>,
    next_page: String,
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit {
    c: Console,
    filter: Filter,
    events: Vec<AuditEvent>,
    next_page: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    session: String,
    actor: String,
    action: String,
    denied: bool,
    page: String,
}

pub(super) async fn cloud(c: Console, Query(Paging { page }): Query<Paging>) -> Page {
    let request = ListCloudRecordsRequest { page_size: PAGE_SIZE, page_token: page };
    let listed = c.cloud().list_cloud_records(request).await?.into_inner();
    render(&Cloud { c, records: listed.records, next_page: listed.next_page_token })
}

pub(super) async fn sweep(c: Console) -> Page {
    c.cloud().sweep_cloud(SweepCloudRequest {}).await?;
    done("cloud", "swept")
}

pub(super) async fn audit(c: Console, Query(filter): Query<Filter>) -> Page {
    let request = ListAuditEventsRequest {
        session: filter.session.trim().into(),
        actor: filter.actor.trim().into(),
        action: filter.action.trim().into(),
        denied_only: filter.denied,
        since: None,
        page_size: PAGE_SIZE,
        page_token: filter.page.clone(),
    };
    let listed = c.audit().list_audit_events(request).await?.into_inner();
    render(&Audit { c, filter, events: listed.events, next_page: listed.next_page_token })
}
