//! Sealed chunks in SQL.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc, time::Duration};

use borrowser_shared::{
    Result, clock,
    db::{Db, Transaction, Write, placeholders},
    fail,
    ids::SessionId,
};
use sqlx::AssertSqlSafe;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Vault;

/// Chunks to a statement. It bounds the number of distinct statements to prepare.
pub const BATCH_CHUNKS_MAX: usize = 32;
/// A batch is closed once it holds this much plaintext.
pub const BATCH_BYTES: usize = 1 << 20;
/// How long staged chunks outlast the upload's last write.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(3600);

/// Enough to keep the cores busy while the database writes, and half of its connections.
pub const BATCHES_MAX: usize = 8;

/// Turns for the batches of all transfers, which so leave memory, threads and connections for
/// heartbeats and small calls.
pub struct Batches {
    turns: Arc<Semaphore>,
    cores: Semaphore,
}

impl Default for Batches {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { turns: Arc::new(Semaphore::new(BATCHES_MAX)), cores: Semaphore::new(cores + 1) }
    }
}

impl Batches {
    /// A turn spans waits for the database, and none for a peer.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().acquire_owned().await.ok()
    }

    pub async fn on_a_core<T>(&self, work: impl Future<Output = T>) -> T {
        let _core = self.cores.acquire().await;
        work.await
    }
}

pub struct SealedChunk {
    pub id: i64,
    pub sealed: Vec<u8>,
}

/// `None` if there are no chunks.
pub fn insertion(session: &SessionId, chunks: Vec<SealedChunk>) -> Option<Write> {
    let rows: Vec<_> =
        (0..chunks.len()).map(|row| format!("($1, {})", placeholders(2 + 2 * row, 2))).collect();
    let insert =
        Write::new(format!("INSERT INTO chunks VALUES {}", rows.join(", "))).bind(session.clone());
    (!rows.is_empty()).then(|| {
        chunks.into_iter().fold(insert, |insert, chunk| insert.bind(chunk.id).bind(chunk.sealed))
    })
}

pub async fn fetch(db: &Db, session: &SessionId, ids: Vec<i64>) -> Result<HashMap<i64, Vec<u8>>> {
    let sql = format!(
        "SELECT id, sealed FROM chunks WHERE session_id = $1 AND id IN ({})",
        placeholders(2, ids.len())
    );
    let query = ids
        .into_iter()
        .fold(sqlx::query_as(AssertSqlSafe(sql)).bind(session), |query, id| query.bind(id));
    Ok(query.fetch_all(db.read()).await?.into_iter().collect())
}

/// Returns the bytes freed.
pub async fn delete(tx: &mut Transaction, session: &SessionId, ids: &[i64]) -> Result<i64> {
    let mut freed = 0;
    for ids in ids.chunks(BATCH_CHUNKS_MAX) {
        let query = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!(
            "DELETE FROM chunks WHERE session_id = $1 AND id IN ({})
             RETURNING CAST(length(sealed) AS BIGINT)",
            placeholders(2, ids.len())
        )));
        let query = ids.iter().fold(query.bind(session), |query, id| query.bind(id));
        freed += query.fetch_all(&mut **tx).await?.iter().sum::<i64>();
    }
    Ok(freed)
}

/// Marks a removed session's chunks for deletion.
pub async fn loosen_all(tx: &mut Transaction, session: &SessionId) -> Result<()> {
    let insert = sqlx::query("INSERT INTO loose_chunks VALUES ($1, $2, $3, 0)");
    insert.bind(session).bind(i64::MIN).bind(i64::MAX).execute(&mut **tx).await?;
    Ok(())
}

/// An upload's claim on the ids that it stages chunks under, until its version names them.
#[derive(Clone)]
pub struct Claim {
    pub session: SessionId,
    pub ids: RangeInclusive<i64>,
}

impl Claim {
    pub async fn register(&self, db: &Db) -> Result<()> {
        sqlx::query("INSERT INTO loose_chunks VALUES ($1, $2, $3, $4)")
            .bind(&self.session)
            .bind(self.ids.start())
            .bind(self.ids.end())
            .bind(clock::after(UPLOAD_PATIENCE))
            .execute(db.write())
            .await?;
        Ok(())
    }

    /// Stores a batch, unless the claim is being swept.
    pub async fn stage(&self, db: &Db, chunks: Vec<SealedChunk>) -> Result<()> {
        let mut tx = db.begin().await?;
        if let Some(insert) = insertion(&self.session, chunks) {
            insert.run(&mut *tx).await?;
        }
        let extend = sqlx::query("UPDATE loose_chunks SET expires_at = $3 WHERE session_id = $1 AND first_id = $2 AND expires_at > 0")
            .bind(&self.session)
            .bind(self.ids.start())
            .bind(clock::after(UPLOAD_PATIENCE));
        still_claimed(extend.execute(&mut *tx).await?.rows_affected())?;
        Ok(tx.commit().await?)
    }

    /// Hands the chunks over to the version that `tx` commits.
    pub async fn settle(&self, tx: &mut Transaction) -> Result<()> {
        let delete = sqlx::query(
            "DELETE FROM loose_chunks WHERE session_id = $1 AND first_id = $2 AND expires_at > 0",
        );
        still_claimed(
            delete
                .bind(&self.session)
                .bind(self.ids.start())
                .execute(&mut **tx)
                .await?
                .rows_affected(),
        )
    }

    /// Marks the chunks for deletion. It does nothing once a commit has settled the claim.
    pub async fn abandon(&self, db: &Db) -> Result<()> {
        let expire = sqlx::query(
            "UPDATE loose_chunks SET expires_at = 0 WHERE session_id = $1 AND first_id = $2",
        );
        expire.bind(&self.session).bind(self.ids.start()).execute(db.write()).await?;
        Ok(())
    }
}

fn still_claimed(rows: u64) -> Result<()> {
    if rows == 0 {
        fail!(Unavailable, "the upload stalled and its chunks were swept; send it again");
    }
    Ok(())
}

impl Vault {
    /// Deletes the chunks of abandoned uploads and removed sessions.
    pub(crate) async fn sweep_loose_chunks(&self) -> Result<()> {
        // From zero there is no way back, so no commit can name these chunks any more.
        let condemn = sqlx::query(
            "UPDATE loose_chunks SET expires_at = 0 WHERE expires_at <= $1 RETURNING session_id, first_id, last_id",
        );
        for row in condemn.bind(clock::now()).fetch_all(self.db.write()).await? {
            let (session, first, last): (SessionId, i64, i64) = sqlx::FromRow::from_row(&row)?;
            let some = || {
                sqlx::query(
                    "DELETE FROM chunks WHERE session_id = $1 AND id IN
                     (SELECT id FROM chunks WHERE session_id = $1 AND id BETWEEN $2 AND $3 LIMIT 256)",
                )
                .bind(&session)
                .bind(first)
                .bind(last)
            };
            while some().execute(self.db.write()).await?.rows_affected() > 0 {}
            let forget =
                sqlx::query("DELETE FROM loose_chunks WHERE session_id = $1 AND first_id = $2");
            forget.bind(&session).bind(first).execute(self.db.write()).await?;
        }
        Ok(())
    }
}
