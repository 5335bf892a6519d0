//! Freeing the chunks of retired versions.
//!
//! A retired version that has no pin can gain neither a reader nor a successor. Its chunks that
//! no other manifest names are deleted first and its manifest last, so a crash in between leaves
//! work to repeat and nothing to leak.

use std::collections::HashSet;

use borrowser_shared::{
    Reason, Result, clock,
    db::placeholders,
    failpoint,
    ids::{SessionId, Version},
};

use sqlx::AssertSqlSafe;

use super::chunks;
use crate::{Vault, sessions::Session};

const CHUNKS_PER_TRANSACTION: usize = 256;
const VERSIONS_PER_STATEMENT: usize = 32;

impl Vault {
    pub(crate) async fn prune(&self) -> Result<()> {
        let due: Vec<SessionId> = sqlx::query_scalar(
            "SELECT DISTINCT session_id FROM versions WHERE state = 'retired' AND NOT EXISTS
             (SELECT 1 FROM pins WHERE session_id = versions.session_id AND version = number)",
        )
        .fetch_all(self.db.read())
        .await?;
        for session in due {
            match self.prune_session(&session).await {
                Err(error) if error.reason == Reason::SessionNotFound => {}
                Err(error) if !error.is_transient() => {
                    tracing::warn!(%session, %error, "cannot prune")
                }
                result => result?,
            }
        }
        Ok(())
    }

    async fn prune_session(&self, id: &SessionId) -> Result<()> {
        let (dead, garbage) = self.plan_pruning(id).await?;
        failpoint::reached("prune.after_plan");
        for ids in garbage.chunks(CHUNKS_PER_TRANSACTION) {
            let mut tx = self.db.begin().await?;
            Session::lock(&mut tx, id).await?;
            let freed = chunks::delete(&mut tx, id, ids).await?;
            let account =
                sqlx::query("UPDATE sessions SET stored_bytes = stored_bytes - $2 WHERE id = $1");
            account.bind(id).bind(freed).execute(&mut *tx).await?;
            tx.commit().await?;
        }
        failpoint::reached("prune.after_chunks");
        for versions in dead.chunks(VERSIONS_PER_STATEMENT) {
            let prune = sqlx::query(AssertSqlSafe(format!(
                "UPDATE versions SET state = 'pruned', manifest = NULL WHERE session_id = $1 AND number IN ({})",
                placeholders(2, versions.len())
            )));
            versions
                .iter()
                .fold(prune.bind(id), |prune, version| prune.bind(version))
                .execute(self.db.write())
                .await?;
        }
        Ok(())
    }

    /// The versions to prune, and the chunks that only they name.
    async fn plan_pruning(&self, id: &SessionId) -> Result<(Vec<Version>, Vec<i64>)> {
        let cipher = self.cipher(&Session::by_id(self.db.read(), id).await?)?;
        // One statement, so one moment: a version made later takes its chunks from one that is
        // live here.
        let rows: Vec<(Version, i64, Vec<u8>)> = sqlx::query_as(
            "SELECT number, CAST(CASE WHEN state = 'kept' OR EXISTS
                (SELECT 1 FROM pins WHERE session_id = $1 AND version = number)
                THEN 1 ELSE 0 END AS BIGINT), manifest
             FROM versions WHERE session_id = $1 AND state IN ('kept', 'retired')",
        )
        .bind(id)
        .fetch_all(self.db.read())
        .await?;
        let bytes = rows.iter().map(|(.., sealed)| sealed.len()).sum::<usize>() * 2;
        let plan = move || {
            let (mut dead, mut garbage, mut live) = (Vec::new(), HashSet::new(), HashSet::new());
            for (version, is_live, sealed) in rows {
                let manifest = cipher.open_manifest(version, sealed);
                if is_live == 1 {
                    // While a live manifest cannot be read, no chunk is known to be free.
                    live.extend(manifest?.chunks().map(|chunk| chunk.id));
                } else {
                    garbage.extend(manifest.unwrap_or_default().chunks().map(|chunk| chunk.id));
                    dead.push(version);
                }
            }
            Ok((dead, garbage.difference(&live).copied().collect()))
        };
        self.budget.run(bytes, plan).await
    }

    /// A pruned version's row stays for a day, to answer a repeat of its request.
    pub(crate) async fn expire_pruned_versions(&self) -> Result<()> {
        let expire = sqlx::query("DELETE FROM versions WHERE state = 'pruned' AND created_at < $1");
        expire.bind(clock::before(clock::DAY)).execute(self.db.write()).await?;
        Ok(())
    }
}
