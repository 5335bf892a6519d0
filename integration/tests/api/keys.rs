//! A rotation that is cut off.

use borrowser_proto::*;
use borrowser_shared::{Reason, Result};

use crate::kit::{Backend, Deployment, refusal};

on_both_backends!(a_rotation_is_resumed_and_touches_no_chunk);

async fn rotate(vault: &Deployment) -> Result<u64> {
    let (mut steps, mut rewrapped) =
        (vault.keys().rotate_key(RotateKeyRequest {}).await?.into_inner(), 0);
    while let Some(step) = steps.message().await? {
        rewrapped = step.rewrapped;
    }
    Ok(rewrapped)
}

async fn a_rotation_is_resumed_and_touches_no_chunk(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    for name in ["a", "b", "c"] {
        vault.import(name).await;
    }
    let chunks = async || -> Vec<Vec<u8>> {
        sqlx::query_scalar("SELECT sealed FROM chunks ORDER BY id")
            .fetch_all(vault.db.read())
            .await
            .unwrap()
    };
    let before = chunks().await;
    let query = sqlx::query_as("SELECT master_key_id, wrapped_key FROM sessions WHERE name = 'b'");
    let (old_id, old_wrapped): (String, Vec<u8>) = query.fetch_one(vault.db.read()).await.unwrap();
    assert_eq!(refusal(rotate(&vault).await), Reason::KeyMissing);

    let (ring, new_key) = (vault.folder.path().join("keys"), vault_svc::new_key_line());
    let old_key = std::fs::read_to_string(&ring).unwrap();
    std::fs::write(&ring, format!("{old_key}\n{}\n", new_key.expose())).unwrap();
    assert_eq!(rotate(&vault).await.unwrap(), 3);
    // What a crash before b's turn would have left.
    let undo =
        sqlx::query("UPDATE sessions SET master_key_id = $1, wrapped_key = $2 WHERE name = 'b'");
    undo.bind(&old_id).bind(old_wrapped).execute(vault.db.write()).await.unwrap();

    let retire = async || vault.keys().retire_key(RetireKeyRequest { id: old_id.clone() }).await;
    assert_eq!(refusal(retire().await), Reason::KeyInUse);
    assert_eq!(rotate(&vault).await.unwrap(), 1);
    retire().await.unwrap();
    assert_eq!(chunks().await, before);

    vault.replica.vault.stop().await;
    std::fs::write(&ring, old_key).unwrap();
    assert_eq!(refusal(vault.another_replica().await), Reason::KeyMissing);
    std::fs::write(&ring, new_key.expose()).unwrap();
    assert_eq!(vault.another_replica().await.unwrap().admin.verify().await, [1, 1, 1]);
}
