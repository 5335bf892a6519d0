//! Moving to a new master key, and retiring an old one.

use borrowser_proto::{self as proto, ListKeysResponse, RotateKeyResponse};
use borrowser_shared::{
    Reason, Result, auth::Caller, fail, failpoint, grpc::Outbox, ids::Name, paging::Page, seal::Key,
};

use super::source::MasterKey;
use crate::{Vault, audit::Event, janitor, sessions::Session};

const BATCH: i64 = 200;

impl Vault {
    pub(crate) async fn list_keys(&self, page: Page<i64>) -> Result<ListKeysResponse> {
        let mut rows: Vec<(String, i64, i64, i64)> = sqlx::query_as(
            "SELECT id, ordinal, (SELECT MAX(ordinal) FROM master_keys),
                (SELECT COUNT(*) FROM sessions WHERE master_key_id = master_keys.id)
             FROM master_keys WHERE ordinal > $1 ORDER BY ordinal LIMIT $2",
        )
        .bind(page.after.unwrap_or(0))
        .bind(page.limit())
        .fetch_all(self.db.read())
        .await?;
        let next_page_token = page.finish(&mut rows, |row| row.1);
        let keys = rows.into_iter().map(|(id, ordinal, highest, sessions)| proto::MasterKey {
            id,
            primary: ordinal == highest,
            sessions: sessions.unsigned_abs(),
        });
        Ok(ListKeysResponse { keys: keys.collect(), next_page_token })
    }

    pub(crate) async fn rotate_key(
        &self,
        caller: Caller,
        outbox: Outbox<RotateKeyResponse>,
    ) -> Result<()> {
        let _editing = self.ring.editing.lock().await;
        let primary = self.choose_primary(&caller).await?;
        failpoint::reached("rotate.after_promote");
        let (mut after, mut rewrapped, mut damaged) = (String::new(), 0, None);
        loop {
            outbox.send(RotateKeyResponse { key_id: primary.id.clone(), rewrapped }).await?;
            let sessions = self.wrapped_under_others(&primary, &after).await?;
            let Some(last) = sessions.last() else { break };
            after = last.id.to_string();
            let mut tx = self.db.begin().await?;
            for session in sessions {
                match self.ring.rewrap(&session, &primary) {
                    Ok(wrapped) => {
                        let update = sqlx::query(
                            "UPDATE sessions SET master_key_id = $2, wrapped_key = $3 WHERE id = $1",
                        );
                        update
                            .bind(&session.id)
                            .bind(wrapped.master)
                            .bind(wrapped.sealed)
                            .execute(&mut *tx)
                            .await?;
                        rewrapped += 1;
                    }
                    // One damaged key does not keep the others on the old master.
                    Err(error) if error.reason == Reason::DataDamaged => damaged = Some(error),
                    Err(error) => return Err(error),
                }
            }
            failpoint::reached("rotate.before_batch_commit");
            tx.commit().await?;
            failpoint::reached("rotate.after_batch");
        }
        janitor::report("reclaiming space", self.db.reclaim().await);
        damaged.map_or(Ok(()), Err)
    }

    /// The key to rewrap under: the ring's newest if SQL has not seen it, else the primary of an
    /// unfinished rotation, else a new one.
    async fn choose_primary(&self, caller: &Caller) -> Result<MasterKey> {
        let primary = self.ring.primary(self.db.read()).await?;
        if let Some(promoted) = self.promote_newest(caller).await? {
            return Ok(promoted);
        }
        if !self.wrapped_under_others(&primary, "").await?.is_empty() {
            return Ok(primary);
        }
        if self.ring.source.is_managed() {
            self.ring.source.edit(|keys| keys.push(MasterKey::new(Key::generate())))?;
            failpoint::reached("rotate.after_new_key");
        }
        match self.promote_newest(caller).await? {
            Some(promoted) => Ok(promoted),
            None => fail!(
                KeyMissing,
                "every data key is already under {}; to rotate again, add a key from \
                 `vault-svc keygen` at the end of {} on every replica",
                primary.id,
                self.ring.source
            ),
        }
    }

    async fn promote_newest(&self, caller: &Caller) -> Result<Option<MasterKey>> {
        let newest = self.ring.newest()?;
        let mut tx = self.db.begin().await?;
        let insert = sqlx::query(
            "INSERT INTO master_keys VALUES ($1, (SELECT MAX(ordinal) + 1 FROM master_keys))
             ON CONFLICT DO NOTHING",
        );
        if insert.bind(&newest.id).execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(None);
        }
        Event::new(caller, "key.rotate").detail(&newest.id).record(&mut *tx).await?;
        tx.commit().await?;
        Ok(Some(newest))
    }

    async fn wrapped_under_others(&self, primary: &MasterKey, after: &str) -> Result<Vec<Session>> {
        let query = sqlx::query(
            "SELECT * FROM sessions WHERE master_key_id <> $1 AND id > $2 ORDER BY id LIMIT $3",
        );
        let rows =
            query.bind(&primary.id).bind(after).bind(BATCH).fetch_all(self.db.read()).await?;
        rows.iter().map(Session::from_row).collect()
    }

    pub(crate) async fn retire_key(&self, caller: &Caller, id: &str) -> Result<()> {
        let id = Name::parse(id)?.to_string();
        let _editing = self.ring.editing.lock().await;
        let mut tx = self.db.begin().await?;
        if self.ring.primary(&mut *tx).await?.id == id {
            fail!(KeyInUse, "master key {id} is the primary one; run `borrowser key rotate` first");
        }
        // The foreign key decides, so a session that is being created is counted too.
        match sqlx::query("DELETE FROM master_keys WHERE id = $1").bind(&id).execute(&mut *tx).await
        {
            Err(sqlx::Error::Database(cause)) if cause.is_foreign_key_violation() => {
                fail!(
                    KeyInUse,
                    "master key {id} still wraps data keys; run `borrowser key rotate` first"
                )
            }
            Ok(deleted) if deleted.rows_affected() == 0 => {
                fail!(NotFound, "there is no master key {id}; `borrowser key ls` lists them")
            }
            deleted => deleted?,
        };
        Event::new(caller, "key.retire").detail(&id).record(&mut *tx).await?;
        // The file first: a key that SQL still lists can be retired again, and one that only the
        // file has would stay there.
        self.ring.source.edit(|keys| keys.retain(|key| key.id != id))?;
        failpoint::reached("retire.before_commit");
        tx.commit().await?;
        self.ring.reload().map(drop)
    }
}
