//! A session's history, and the ways in which it grows.

mod commit;
mod publish;
mod read;

use borrowser_proto::{self as proto, ListVersionsResponse};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    clock,
    db::{Row, Transaction, Write},
    error,
    ids::Version,
    paging::Page,
};
use sqlx::{AssertSqlSafe, Row as _};
use tokio::sync::OwnedSemaphorePermit;

pub use self::publish::{Origin, Publication, Target};
use crate::{
    Vault,
    sessions::Session,
    store::{Cipher, Manifest},
};

/// All but the manifest, which is large.
const COLUMNS: &str = "number, format, source, created_by, created_at, borrow_id, run_id, copy_of, size_bytes, added_bytes, \
                       check_result, set_aside";

pub struct Opened {
    pub version: proto::Version,
    pub manifest: Manifest,
    pub cipher: Cipher,
}

impl Vault {
    /// A harness's transfers are for borrows, which its browsers bound.
    pub(crate) async fn admit_transfer(
        &self,
        caller: &Caller,
    ) -> Result<Option<OwnedSemaphorePermit>> {
        match caller.role {
            proto::Role::Harness => Ok(None),
            _ => self.transfers.admit(&caller.tenant).await.map(Some),
        }
    }

    pub(crate) fn cipher(&self, session: &Session) -> Result<Cipher> {
        Ok(Cipher::new(&session.tenant, &session.id, &session.name, &self.ring.unwrap(session)?))
    }

    pub(crate) async fn open_version(&self, session: &Session, number: Version) -> Result<Opened> {
        let row = sqlx::query(
            "SELECT * FROM versions WHERE session_id = $1 AND number = $2 AND state <> 'pruned'",
        )
        .bind(&session.id)
        .bind(number)
        .fetch_optional(self.db.read())
        .await?
        .ok_or_else(|| not_found(session, number))?;
        let (version, cipher) = (from_row(&row)?, self.cipher(session)?);
        Ok(Opened { version, manifest: self.manifest_in(&row, &cipher, number).await?, cipher })
    }

    async fn manifest_in(&self, row: &Row, cipher: &Cipher, number: Version) -> Result<Manifest> {
        let sealed: Vec<u8> = row.try_get::<Option<_>, _>("manifest")?.unwrap_or_default();
        let cipher = cipher.clone();
        self.budget.run(sealed.len() * 4, move || cipher.open_manifest(number, sealed)).await
    }

    pub(crate) async fn list_versions(
        &self,
        session: &Session,
        page: Page<i64>,
    ) -> Result<ListVersionsResponse> {
        let mut rows = sqlx::query(AssertSqlSafe(format!(
            "SELECT {COLUMNS} FROM versions WHERE session_id = $1 AND state = 'kept' AND number < $2
             ORDER BY number DESC LIMIT $3"
        )))
        .bind(&session.id)
        .bind(page.after.unwrap_or(i64::MAX))
        .bind(page.limit())
        .fetch_all(self.db.read())
        .await?;
        let next_page_token = page.finish(&mut rows, |row| row.get("number"));
        let versions = rows.iter().map(from_row).collect::<Result<_>>()?;
        Ok(ListVersionsResponse { versions, next_page_token, active_version: session.active.get() })
    }
}

/// Takes the versions beyond `keep` out of the history, if there can be any. The session's row
/// must be locked.
pub fn retirement(session: &Session) -> Option<Write> {
    let last_to_go =
        Version::from(session.latest.get().saturating_sub(session.policy.keep.max(1).into()));
    let retire = Write::new(
        "UPDATE versions SET state = 'retired' WHERE state = 'kept' AND session_id = $1 AND number <= $2
         AND number <> $3",
    );
    (last_to_go != Version::NONE)
        .then(|| retire.bind(session.id.clone()).bind(last_to_go).bind(session.active))
}

pub async fn check_kept(tx: &mut Transaction, session: &Session, number: Version) -> Result<()> {
    let kept = sqlx::query(
        "SELECT number FROM versions WHERE session_id = $1 AND number = $2 AND state = 'kept'",
    );
    let found = kept.bind(&session.id).bind(number).fetch_optional(&mut **tx).await?;
    found.map(drop).ok_or_else(|| not_found(session, number))
}

fn not_found(session: &Session, number: Version) -> Error {
    let name = &session.name;
    error!(
        VersionNotFound,
        "'{name}' has no version {number}; `borrowser versions {name}` lists those kept"
    )
}

fn from_row(row: &Row) -> Result<proto::Version> {
    let number = |column| row.try_get::<i64, _>(column).map(i64::unsigned_abs);
    Ok(proto::Version {
        number: number("number")?,
        format: number("format")? as i32,
        source: number("source")? as i32,
        created_by: row.try_get("created_by")?,
        create_time: Some(clock::timestamp(row.try_get("created_at")?)),
        borrow_id: row.try_get("borrow_id")?,
        run_id: row.try_get("run_id")?,
        size_bytes: number("size_bytes")?,
        added_bytes: number("added_bytes")?,
        copy_of: number("copy_of")?,
        check: number("check_result")? as i32,
        set_aside: number("set_aside")? != 0,
    })
}
