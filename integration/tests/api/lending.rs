//! What a borrow's grant allows.

use borrowser_proto::*;
use borrowser_shared::Reason;

use crate::kit::{Backend, Deployment, file, refusal};

on_both_backends!(
    a_grant_outlasts_its_token_and_not_its_borrow,
    a_harness_reaches_only_what_is_granted,
    a_stale_report_marks_only_its_own_version,
    an_exclusive_session_has_no_readers,
);

fn reading(grant: &BorrowGrant) -> DownloadVersionRequest {
    DownloadVersionRequest { grant: grant.grant.clone(), ..Default::default() }
}

fn writing(grant: &BorrowGrant) -> CommitHeader {
    CommitHeader {
        lease: grant.lease.clone(),
        base_version: grant.version,
        grant: grant.grant.clone(),
        ..Default::default()
    }
}

async fn a_grant_outlasts_its_token_and_not_its_borrow(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    let (token, secret) = vault.new_token(Role::Borrower, "").await;
    let (borrow, grant) =
        vault.harness.open_borrow(&vault.with_token(&secret), "acme", true).await.unwrap();
    assert!(vault.session("acme").await.last_used_time.is_some());
    vault.access().revoke_token(RevokeTokenRequest { id: token.id }).await.unwrap();

    vault.harness.download_with(reading(&grant)).await.unwrap();
    let stored = vault.harness.commit_with(writing(&grant), file("a", b"1")).await.unwrap();
    assert_eq!((stored.created_by, &stored.borrow_id), (token.name, &borrow));
    assert_eq!(vault.harness.close_borrow(borrow).await, 2);
    assert_eq!(vault.session("acme").await.holder, None);
    assert_eq!(
        refusal(vault.harness.download_with(reading(&grant)).await),
        Reason::PermissionDenied
    );
}

async fn a_harness_reaches_only_what_is_granted(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    vault.import("other").await;
    assert_eq!(refusal(vault.harness.download("acme", 0).await), Reason::PermissionDenied);

    let (_, reader) = vault.harness.open_borrow(&vault, "acme", false).await.unwrap();
    let (_, elsewhere) = vault.harness.open_borrow(&vault, "other", true).await.unwrap();
    let (_, writer) = vault.harness.open_borrow(&vault, "acme", true).await.unwrap();
    for grant in [reader.grant, elsewhere.grant, String::new()] {
        let header = CommitHeader { grant, ..writing(&writer) };
        assert_eq!(
            refusal(vault.harness.commit_with(header, vec![]).await),
            Reason::PermissionDenied
        );
    }
    let borrower = vault.with_token(&vault.new_token(Role::Borrower, "").await.1);
    assert_eq!(refusal(borrower.download_with(reading(&writer)).await), Reason::PermissionDenied);
    assert_eq!(
        refusal(vault.harness.open_borrow(&vault.harness, "acme", false).await),
        Reason::PermissionDenied
    );

    let voucher = vault.access().who_am_i(WhoAmIRequest {}).await.unwrap().into_inner().voucher;
    assert_eq!(
        refusal(vault.with_token(&voucher.into()).access().who_am_i(WhoAmIRequest {}).await),
        Reason::Unauthenticated
    );
}

async fn a_stale_report_marks_only_its_own_version(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    let (_, grant) = vault.harness.open_borrow(&vault, "acme", false).await.unwrap();
    let report = async || {
        vault
            .harness
            .lending()
            .report_signed_out(ReportSignedOutRequest {
                grant: grant.grant.clone(),
                by_check: false,
            })
            .await
            .unwrap();
        vault.session("acme").await.status()
    };
    assert_eq!(report().await, SessionStatus::Stale);
    assert_eq!(
        refusal(vault.harness.open_borrow(&vault, "acme", false).await),
        Reason::SessionStale
    );
    vault.import("acme").await;
    assert_eq!(report().await, SessionStatus::Ready);
}

async fn an_exclusive_session_has_no_readers(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    assert!(vault.harness.open_borrow(&vault, "acme", false).await.unwrap().1.lease.is_none());
    vault.set("acme", PolicyChange { exclusive: Some(true), ..Default::default() }).await;
    assert!(vault.harness.open_borrow(&vault, "acme", false).await.unwrap().1.lease.is_some());
    assert_eq!(refusal(vault.harness.open_borrow(&vault, "acme", false).await), Reason::WriterBusy);
}
