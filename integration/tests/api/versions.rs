//! Commits, the pointer, and paged lists.

use borrowser_proto::*;
use borrowser_shared::{Reason, snapshot::Part};

use crate::kit::{Backend, Deployment, file, noise, refusal};

on_both_backends!(
    a_delta_stores_only_what_changed,
    a_moved_pointer_is_the_typed_conflict,
    one_of_many_racing_imports_wins,
    a_repeated_request_returns_the_first_result,
    a_bad_commit_leaves_nothing_behind,
    lists_are_paged,
);

async fn a_delta_stores_only_what_changed(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    let (lease, same, mut edited) =
        (vault.acquire("acme").await, noise(1, 3 << 20), noise(2, 5 << 20));
    let parts =
        [file("same", &same), file("edited", &edited), file("gone", b"x"), file("d/empty", b"")];
    assert!(vault.commit(&lease, 1, parts.concat()).await.unwrap().added_bytes > 8 << 20);

    edited.splice(1 << 20..1 << 20, *b"an insertion that shifts the rest");
    let parts = [
        vec![Part::Unchanged("same".into()), Part::Unchanged("d/empty".into())],
        file("edited", &edited),
    ];
    let delta = vault.commit(&lease, 2, parts.concat()).await.unwrap();
    assert_eq!(
        (delta.format(), delta.size_bytes),
        (Format::ProfileDir, (same.len() + edited.len()) as u64)
    );
    assert!(delta.added_bytes < 600 << 10, "{}", delta.added_bytes);

    let expected = [("same".into(), same), ("edited".into(), edited), ("d/empty".into(), vec![])];
    assert!(vault.download("acme", 0).await.unwrap() == expected.into());
    let resumed = vault.download_with(DownloadVersionRequest {
        name: "acme".into(),
        skip_files: 2,
        ..Default::default()
    });
    assert_eq!(Vec::from_iter(resumed.await.unwrap().into_keys()), ["edited"]);
    assert_eq!(vault.download("acme", 2).await.unwrap()["gone"], b"x");
}

async fn a_moved_pointer_is_the_typed_conflict(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    let lease = vault.acquire("acme").await;
    vault.import("acme").await;

    let conflict = vault.commit(&lease, 1, file("a", b"1")).await.unwrap_err();
    assert_eq!(conflict.reason, Reason::VersionConflict);
    assert_eq!(
        [&conflict.metadata["base_version"], &conflict.metadata["active_version"]],
        ["1", "2"]
    );
    let rollback = RollbackVersionRequest {
        name: "acme".into(),
        version: 1,
        base_version: Some(1),
        ..Default::default()
    };
    assert_eq!(refusal(vault.versions().rollback_version(rollback).await), Reason::VersionConflict);
    let session = vault.session("acme").await;
    assert_eq!((session.active_version, session.status()), (2, SessionStatus::Ready));
}

async fn one_of_many_racing_imports_wins(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    for base in 0..2 {
        let request = ImportVersionRequest {
            name: "acme".into(),
            base_version: Some(base),
            last: true,
            ..Default::default()
        };
        let results =
            futures::future::join_all((0..12).map(|_| vault.import_with(request.clone()))).await;
        let reasons: Vec<_> =
            results.into_iter().filter_map(Result::err).map(|error| error.reason).collect();
        assert_eq!(reasons, [Reason::VersionConflict; 11]);
    }
    assert_eq!(vault.verify().await, [1, 2]);
    assert_eq!(vault.number("SELECT COUNT(*) FROM chunks").await, 2);
}

async fn a_repeated_request_returns_the_first_result(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    let policy = Some(PolicyChange { keep: Some(1), ..Default::default() });
    let create = async |id: &str| {
        let request = CreateSessionRequest {
            name: "acme".into(),
            policy: policy.clone(),
            request_id: id.into(),
        };
        vault.sessions().create_session(request).await.map(|reply| reply.into_inner())
    };
    assert_eq!(create("c").await.unwrap(), create("c").await.unwrap());
    assert_eq!(refusal(create("other").await), Reason::SessionExists);

    let lease = vault.acquire("acme").await;
    let header =
        CommitHeader { lease: Some(lease.clone()), request_id: "w".into(), ..Default::default() };
    let committed = vault.commit_with(header.clone(), file("a", b"1")).await.unwrap();
    vault.release(&lease).await;
    let import = ImportVersionRequest {
        name: "acme".into(),
        request_id: "i".into(),
        last: true,
        ..Default::default()
    };
    let imported = vault.import_with(import.clone()).await.unwrap();
    vault.until_number("SELECT COUNT(*) FROM versions WHERE state = 'pruned'", 1).await;

    assert_eq!(vault.commit_with(header, file("a", b"1")).await.unwrap(), committed);
    assert_eq!(vault.import_with(import).await.unwrap(), imported);
    assert_eq!(vault.verify().await, [2]);
}

async fn a_bad_commit_leaves_nothing_behind(backend: Backend) {
    let vault = Deployment::start(backend, &["--max-payload", "8MiB"]).await;
    vault.import("acme").await;
    let lease = vault.acquire("acme").await;
    let claims = |size| Part::File(FileHeader { path: "b".into(), size, modified_ms: 0 });
    for (ending, reason) in [
        (vec![claims(u64::MAX)], Reason::PayloadTooLarge),
        (vec![claims(5)], Reason::MalformedState),
        (vec![claims(1), Part::Data("long".into())], Reason::MalformedState),
        (vec![Part::Unchanged("never".into())], Reason::MalformedState),
        (vec![Part::OverlaySize(1), Part::Data("x".into())], Reason::MalformedState),
        (file("big", b"again"), Reason::MalformedState),
        (file("big/under-a-file", b""), Reason::MalformedState),
        (file("../up", b""), Reason::UnsafeArchive),
    ] {
        assert_eq!(
            refusal(
                vault.commit(&lease, 1, [file("big", &noise(3, 3 << 20)), ending].concat()).await
            ),
            reason
        );
    }
    let cut_off = ImportVersionRequest { name: "acme".into(), last: false, ..Default::default() };
    assert_eq!(refusal(vault.import_with(cut_off).await), Reason::Unavailable);

    assert_eq!(vault.verify().await, [1]);
    assert_eq!(vault.number("SELECT COUNT(*) FROM chunks").await, 1);
    assert_eq!(vault.number("SELECT COUNT(*) FROM loose_chunks").await, 0);
}

async fn lists_are_paged(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    for name in ["e", "c", "a", "d", "b"] {
        vault.import(name).await;
    }
    let (mut pages, mut page_token) = (Vec::new(), String::new());
    while pages.is_empty() || !page_token.is_empty() {
        let page = vault
            .sessions()
            .list_sessions(ListSessionsRequest { page_size: 2, page_token, not_ready_only: false })
            .await
            .unwrap()
            .into_inner();
        pages.push(page.sessions.into_iter().map(|session| session.name).collect::<String>());
        page_token = page.next_page_token;
    }
    assert_eq!(pages, ["ab", "cd", "e"]);
    let forged = ListSessionsRequest { page_token: "!".into(), ..Default::default() };
    assert_eq!(refusal(vault.sessions().list_sessions(forged).await), Reason::InvalidArgument);
}
