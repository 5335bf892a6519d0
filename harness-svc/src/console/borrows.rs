//! Borrows: the list, and a view of one that can only watch.

use askama::Template;
use axum::extract::{Path, Query, Request};
use borrowser_proto::*;

use super::{Console, PAGE_SIZE, Paging, done, show::*};
use crate::{
    borrow::Found,
    web::{Page, render},
    window::{self, Seat},
};

#[derive(Template)]
#[template(path = "borrows.html")]
struct List {
    c: Console,
    live: Vec<Borrow>,
    ended: Vec<Borrow>,
    next_page: String,
}

#[derive(Template)]
#[template(path = "borrow.html")]
struct Details {
    c: Console,
    borrow: Borrow,
    may_oversee: bool,
}

pub(super) async fn list(c: Console, Query(Paging { page }): Query<Paging>) -> Page {
    let (mut all, mut live) = (c.borrows(), c.borrows());
    let (all, live) = tokio::try_join!(
        all.list_borrows(ListBorrowsRequest {
            page_size: PAGE_SIZE,
            page_token: page,
            ..Default::default()
        }),
        live.list_borrows(ListBorrowsRequest { live_only: true, ..Default::default() }),
    )?;
    let ListBorrowsResponse { borrows: mut ended, next_page_token: next_page } = all.into_inner();
    ended.retain(|borrow| borrow.state() == BorrowState::Ended);
    render(&List { c, live: live.into_inner().borrows, ended, next_page })
}

pub(super) async fn page(c: Console, Path(id): Path<String>) -> Page {
    let borrow = c
        .borrows()
        .get_borrow(GetBorrowRequest { id: id.clone() })
        .await?
        .into_inner()
        .borrow
        .unwrap_or_default();
    let may_oversee = borrow.end_time.is_none()
        && c.harness.borrow_to_oversee(&c.caller, &id, "watching").await.is_ok();
    render(&Details { c, borrow, may_oversee })
}

pub(super) async fn socket(c: Console, Path(id): Path<String>, request: Request) -> Page {
    let found = c.harness.borrow_to_oversee(&c.caller, &id, "watching").await?;
    // Its owner records it, so that passing through another harness does not make two events.
    if matches!(found, Found::Here(_)) {
        c.harness
            .vault
            .record_action(&c.caller, "borrow.watch", &found.borrow().session, &id)
            .await?;
    }
    let (vault, caller) = (c.harness.vault.clone(), c.caller.clone());
    window::connect(&c.harness, found, Seat::Watcher, request, async move {
        vault.until_revoked(&caller).await
    })
    .await
}

pub(super) async fn end(c: Console, Path(id): Path<String>) -> Page {
    c.borrows().end_borrow(EndBorrowRequest { id: id.clone() }).await?;
    done(&format!("borrows/{id}"), "ended")
}
