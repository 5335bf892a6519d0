//! Pins keep a version that is being read from being pruned.

use std::time::Duration;

use borrowser_shared::{
    Result, clock,
    db::Transaction,
    ids::{BorrowId, Version},
};

use crate::{Vault, sessions::Session, versions};

impl Vault {
    /// Pins a kept version, or none at all for a first login. The session's row must be locked,
    /// since that is what retiring a version takes.
    pub(crate) async fn pin(
        &self,
        tx: &mut Transaction,
        id: &BorrowId,
        session: &Session,
        version: Version,
        lifetime: Duration,
    ) -> Result<()> {
        if version != session.active {
            versions::check_kept(tx, session, version).await?;
        }
        sqlx::query(
            "INSERT INTO pins (id, session_id, version, expires_at) VALUES ($1, $2, $3, $4)",
        )
        .bind(id)
        .bind(&session.id)
        .bind(version)
        .bind(clock::after(lifetime))
        .execute(&mut **tx)
        .await?;
        Ok(())
    }

    pub(crate) async fn unpin(&self, id: &BorrowId) -> Result<()> {
        sqlx::query("DELETE FROM pins WHERE id = $1").bind(id).execute(self.db.write()).await?;
        self.prune_soon.notify_one();
        Ok(())
    }

    pub(crate) async fn expire_pins(&self) -> Result<()> {
        let expire = sqlx::query("DELETE FROM pins WHERE expires_at <= $1");
        expire.bind(clock::now()).execute(self.db.write()).await?;
        Ok(())
    }
}
