//! Pruning, removal, and the audit trail's retention.

use borrowser_proto::*;
use borrowser_shared::{Reason, snapshot::Part};

use crate::kit::{Backend, Deployment, file, noise, refusal};

const RETIRED: &str = "SELECT COUNT(*) FROM versions WHERE state = 'retired'";
const CHUNK_BYTES: &str = "SELECT CAST(COALESCE(SUM(length(sealed)), 0) AS BIGINT) FROM chunks";

on_both_backends!(
    a_thousand_write_backs_leave_the_store_bounded,
    a_reader_finishes_after_its_version_is_retired,
    removal_takes_the_key_and_every_chunk,
    old_audit_events_expire,
);

fn keep(versions: u32) -> PolicyChange {
    PolicyChange { keep: Some(versions), ..Default::default() }
}

async fn a_thousand_write_backs_leave_the_store_bounded(backend: Backend) {
    let vault = Deployment::start(backend, &["--lock-ttl", "1h"]).await;
    vault.import("acme").await;
    let (lease, constant) = (vault.acquire("acme").await, noise(0, 1 << 20));
    vault.commit(&lease, 1, file("constant", &constant)).await.unwrap();
    for base in 2..1002 {
        let parts =
            [vec![Part::Unchanged("constant".into())], file("token", &noise(base, 16 << 10))];
        vault.commit(&lease, base, parts.concat()).await.unwrap();
    }
    vault.until_number(RETIRED, 0).await;

    // The constant file once, and 20 tokens. Without pruning it would be 17 MiB.
    let stored = vault.number(CHUNK_BYTES).await;
    assert!(stored < (1 << 20) + 21 * (16 << 10), "{stored}");
    assert_eq!(vault.number("SELECT stored_bytes FROM sessions").await, stored);
    assert_eq!(vault.number("SELECT COUNT(manifest) FROM versions").await, 20);
    assert_eq!(vault.verify().await, Vec::from_iter(983..=1002));
    assert!(vault.download("acme", 0).await.unwrap()["constant"] == constant);
}

async fn a_reader_finishes_after_its_version_is_retired(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    vault.set("acme", keep(1)).await;
    let (lease, content) = (vault.acquire("acme").await, noise(1, 2 << 20));
    vault.commit(&lease, 1, file("a", &content)).await.unwrap();
    let (borrow, grant) = vault.harness.open_borrow(&vault, "acme", false).await.unwrap();
    for base in [2, 3] {
        vault.commit(&lease, base, file("a", &noise(base, 100))).await.unwrap();
    }
    vault.until_number(RETIRED, 1).await;

    assert_eq!(refusal(vault.download("acme", 2).await), Reason::VersionNotFound);
    let read = vault
        .harness
        .download_with(DownloadVersionRequest { grant: grant.grant, ..Default::default() });
    assert!(read.await.unwrap()["a"] == content);
    vault.harness.close_borrow(borrow).await;
    vault.until_number(RETIRED, 0).await;
    assert_eq!(vault.number("SELECT COUNT(*) FROM chunks").await, 1);
}

async fn removal_takes_the_key_and_every_chunk(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import("acme").await;
    vault.commit(&vault.acquire("acme").await, 1, file("a", &noise(1, 2 << 20))).await.unwrap();
    let key: Vec<u8> = sqlx::query_scalar("SELECT wrapped_key FROM sessions")
        .fetch_one(vault.db.read())
        .await
        .unwrap();
    let on_disk = || {
        let files =
            std::fs::read_dir(vault.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        // Closing the shared-memory file would drop this process's locks on it.
        let files = files.filter(|path| !path.to_string_lossy().ends_with("-shm"));
        files
            .map(|path| std::fs::read(path).unwrap())
            .any(|bytes| bytes.windows(key.len()).any(|window| window == key))
    };
    assert_eq!(on_disk(), backend == Backend::Embedded);

    vault.sessions().delete_session(DeleteSessionRequest { name: "acme".into() }).await.unwrap();
    let left = "SELECT (SELECT COUNT(*) FROM sessions) + (SELECT COUNT(*) FROM versions) + (SELECT COUNT(*) FROM chunks)";
    assert_eq!(vault.number(left).await, 0);
    assert!(!on_disk());
}

async fn old_audit_events_expire(backend: Backend) {
    let vault = Deployment::start(backend, &["--audit-retention", "1h"]).await;
    vault.import("old").await;
    sqlx::query("UPDATE audit SET at = at - 3600001").execute(vault.db.write()).await.unwrap();
    vault.import("new").await;
    vault.replica.vault.stop().await;

    let restarted = vault.another_replica().await.unwrap();
    vault.until_number("SELECT COUNT(*) FROM audit", 1).await;
    let events =
        restarted.admin.audit().list_audit_events(ListAuditEventsRequest::default()).await.unwrap();
    let event = &events.get_ref().events[0];
    assert_eq!(
        (&*event.actor, &*event.action, &*event.session, event.version),
        ("admin", "import", "new", 1)
    );
}
