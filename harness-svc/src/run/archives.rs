//! A run's folder and its output: tar archives, in sealed pieces.

use borrowser_shared::{Result, clock, db::placeholders, ids::RunId, snapshot};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use sqlx::{AnyExecutor, AssertSqlSafe};

use super::Content;
use crate::Harness;

pub const FOLDER: &str = "folder";

impl Harness {
    /// Returns its size. The limit is on the archive, and leaves room for its headers.
    pub(super) async fn store_archive(
        &self,
        id: &RunId,
        name: &str,
        content: impl Stream<Item = Result<Bytes>>,
        bytes_max: u64,
    ) -> Result<u64> {
        let (mut content, mut size) =
            (std::pin::pin!(content.try_filter(|data| std::future::ready(!data.is_empty()))), 0);
        for piece in 0i64.. {
            let Some(data) = content.try_next().await? else { break };
            size += data.len() as u64;
            if size > bytes_max.saturating_mul(2) {
                return Err(snapshot::too_large(bytes_max));
            }
            let (harness, run, what) = (self.clone(), id.clone(), format!("{name} {piece}"));
            let sealed = self
                .budget
                .run(data.len(), move || harness.seal_for_run(&run, &what, data.into()))
                .await?;
            let insert = sqlx::query("INSERT INTO run_archives VALUES ($1, $2, $3, $4, $5)");
            insert
                .bind(id)
                .bind(name)
                .bind(piece)
                .bind(clock::now())
                .bind(sealed)
                .execute(self.db.write())
                .await?;
        }
        Ok(size)
    }

    /// Empty if there is no such archive. One that lacks pieces is refused by the tar reader.
    pub(super) fn read_archive(&self, id: &RunId, name: &str) -> Content {
        let start = (self.clone(), id.clone(), name.to_owned(), 0i64);
        let pieces = futures::stream::try_unfold(start, |(harness, id, name, piece)| async move {
            let query = sqlx::query_scalar(
                "SELECT sealed FROM run_archives WHERE run_id = $1 AND name = $2 AND piece = $3",
            );
            let sealed: Option<Vec<u8>> =
                query.bind(&id).bind(&name).bind(piece).fetch_optional(harness.db.read()).await?;
            let Some(sealed) = sealed else { return Ok(None) };
            let (opener, run, what) = (harness.clone(), id.clone(), format!("{name} {piece}"));
            let data = harness
                .budget
                .run(sealed.len(), move || opener.open_for_run(&run, &what, sealed))
                .await?;
            Ok(Some((data.into(), (harness, id, name, piece + 1))))
        });
        pieces.boxed()
    }

    /// Deletes the archives of runs that have expired, or were never started.
    pub(super) async fn sweep_archives(&self) -> Result<()> {
        let sweep = sqlx::query(
            "DELETE FROM run_archives WHERE created_at < $1 AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)",
        );
        sweep.bind(clock::before(clock::DAY)).execute(self.db.write()).await?;
        Ok(())
    }
}

pub async fn delete_all_but(sql: impl AnyExecutor<'_>, id: &RunId, kept: &[&str]) -> Result<()> {
    // No archive has the empty name; it keeps the list from being empty.
    let delete = format!(
        "DELETE FROM run_archives WHERE run_id = $1 AND name NOT IN ({})",
        placeholders(2, kept.len() + 1)
    );
    let query =
        kept.iter().fold(sqlx::query(AssertSqlSafe(delete)).bind(id).bind(""), |query, name| {
            query.bind(*name)
        });
    query.execute(sql).await?;
    Ok(())
}
