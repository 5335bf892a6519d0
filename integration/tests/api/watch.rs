//! The stream of changes.

use std::collections::HashMap;

use borrowser_proto::*;
use borrowser_shared::{Reason, Result, grpc::next_message};
use tonic::Streaming;

use crate::kit::{Backend, Client, Deployment, refusal};

on_both_backends!(
    a_watch_resumes_with_no_gap_and_no_repeat,
    a_watch_ends_with_its_token,
    a_forgotten_position_is_refused
);

async fn watch(client: &Client, after_position: Option<u64>) -> Streaming<WatchSessionsResponse> {
    let request = WatchSessionsRequest { name: String::new(), after_position };
    client.sessions().watch_sessions(request).await.unwrap().into_inner()
}

async fn next_change(
    changes: &mut Streaming<WatchSessionsResponse>,
) -> Result<(u64, SessionChange)> {
    loop {
        if let WatchSessionsResponse { position, change: Some(change) } =
            next_message(changes).await?
        {
            return Ok((position, change));
        }
    }
}

/// Writers race on one replica, while the watcher breaks off after every few changes on another.
async fn a_watch_resumes_with_no_gap_and_no_repeat(backend: Backend) {
    const SESSIONS: u64 = 6;
    const VERSIONS: u64 = 15;
    let vault = Deployment::start(backend, &[]).await;
    let second =
        if backend == Backend::Fleet { Some(vault.another_replica().await.unwrap()) } else { None };
    let watcher = second.as_ref().map_or(&*vault, |replica| &replica.admin);
    vault.import("before").await;
    let mut position = next_message(&mut watch(watcher, None).await).await.unwrap().position;

    let writing = futures::future::join_all((0..SESSIONS).map(async |number| {
        let name = format!("s{number}");
        for _ in 0..VERSIONS {
            vault.import(&name).await;
        }
        vault.sessions().delete_session(DeleteSessionRequest { name }).await.unwrap();
    }));
    let watching = async {
        let mut seen = HashMap::<String, Vec<(u64, bool)>>::new();
        for _ in 0..=VERSIONS {
            let mut changes = watch(watcher, Some(position)).await;
            for _ in 0..SESSIONS {
                let change;
                (position, change) = next_change(&mut changes).await.unwrap();
                seen.entry(change.name).or_default().push((change.active_version, change.removed));
            }
        }
        seen
    };
    let (_, seen) = tokio::join!(writing, watching);
    let expected: Vec<_> =
        (1..=VERSIONS).map(|version| (version, false)).chain([(VERSIONS, true)]).collect();
    assert_eq!(
        seen,
        (0..SESSIONS).map(|number| (format!("s{number}"), expected.clone())).collect()
    );
}

async fn a_watch_ends_with_its_token(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    let request = CreateTokenRequest {
        name: "ci".into(),
        role: Role::Borrower.into(),
        session_patterns: vec!["ci-*".into()],
        ..Default::default()
    };
    let made = vault.access().create_token(request).await.unwrap().into_inner();
    vault
        .access()
        .create_tenant(CreateTenantRequest { name: "other".into(), ..Default::default() })
        .await
        .unwrap();
    let stranger = vault.with_token(&vault.new_token(Role::Operator, "other").await.1);
    let mut changes = watch(&vault.with_token(&made.secret.into()), Some(0)).await;

    stranger.import("ci-theirs").await;
    vault.import("private").await;
    vault.import("ci-ours").await;
    let (_, change) = next_change(&mut changes).await.unwrap();
    assert_eq!((&*change.name, change.status()), ("ci-ours", SessionStatus::Ready));

    vault.access().revoke_token(RevokeTokenRequest { id: made.token.unwrap().id }).await.unwrap();
    vault.import("ci-ours").await;
    assert_eq!(refusal(next_change(&mut changes).await), Reason::Unauthenticated);
}

async fn a_forgotten_position_is_refused(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    vault.replica.vault.stop().await;
    sqlx::query("UPDATE changes SET at = 0").execute(vault.db.write()).await.unwrap();
    let restarted = vault.another_replica().await.unwrap();
    vault.until_number("SELECT COUNT(*) FROM changes", 0).await;
    for position in [0, 1000] {
        assert_eq!(
            refusal(next_change(&mut watch(&restarted.admin, Some(position)).await).await),
            Reason::PositionExpired
        );
    }
}
