//! Cloud records in SQL.

use borrowser_proto::{CloudRecord, CloudRecordState, ListCloudRecordsResponse, Provider};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock::{self, Millis},
    cloud_record::RecordLine,
    db::Row,
    ids::TenantId,
    paging::Page,
};
use sqlx::{AssertSqlSafe, Row as _};

use crate::{Harness, notices::Notice};

/// A provider that stumbles once is not worth a person's time.
const FAILURES_TO_NOTICE: i64 = 3;

const WITH_OWNER: &str = "SELECT cloud_records.*, seen_at FROM cloud_records LEFT JOIN instances ON instances.id = instance_id";

#[derive(Clone)]
pub(super) struct Record {
    pub key: String,
    /// As stored, so it may be corrupt.
    pub text: String,
    pub provider: Provider,
    pub tenant: TenantId,
    pub borrow: String,
    pub credential: String,
    pub sealed_credential: Vec<u8>,
    pub owner: Owner,
    /// When a browser that has not appeared never will. `None` while its owner may still create.
    pub settles_at: Option<Millis>,
    pub created_at: Millis,
    pub attempts: Attempts,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Alive,
    /// It may only be paused, and still send its create.
    Silent,
    /// Dead, or it has given the record up.
    Gone,
}

#[derive(Clone, Default)]
pub(super) struct Attempts {
    pub failures: i64,
    pub retry_at: Millis,
    pub paused_until: Millis,
    pub last_error: String,
}

impl Record {
    pub fn line(&self) -> Result<RecordLine> {
        RecordLine::parse(&self.text)
    }

    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        self.tenant == caller.tenant || caller.administers_deployment()
    }

    pub fn to_proto(&self) -> CloudRecord {
        let (line, last_error) = (self.line(), self.attempts.last_error.clone());
        let state = match &line {
            Err(_) => CloudRecordState::Corrupt,
            Ok(_) if self.owner == Owner::Alive => CloudRecordState::InUse,
            Ok(RecordLine { browser_id: None, .. }) => CloudRecordState::Tombstone,
            Ok(_) => CloudRecordState::Stopping,
        };
        CloudRecord {
            key: self.key.clone(),
            provider: self.provider.into(),
            browser_id: line.clone().ok().and_then(|line| line.browser_id).unwrap_or_default(),
            state: state.into(),
            borrow_id: self.borrow.clone(),
            credential: self.credential.clone(),
            create_time: Some(clock::timestamp(self.created_at)),
            last_error: line.err().map_or(last_error, |corrupt| corrupt.message),
        }
    }
}

impl Harness {
    /// An upsert: recovery may have deleted the row while its owner was paused.
    pub(super) async fn save_cloud_record(&self, record: &Record) -> Result<()> {
        sqlx::query(
            "INSERT INTO cloud_records (key, record, provider, tenant_id, borrow_id, credential,
                sealed_credential, instance_id, settles_at, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             ON CONFLICT (key) DO UPDATE SET record = $2, instance_id = $8, settles_at = $9",
        )
        .bind(&record.key)
        .bind(&record.text)
        .bind(record.provider as i64)
        .bind(&record.tenant)
        .bind(&record.borrow)
        .bind(&record.credential)
        .bind(record.sealed_credential.clone())
        .bind(if record.owner == Owner::Alive { self.runtime.instance.as_str() } else { "" })
        .bind(record.settles_at)
        .bind(record.created_at)
        .execute(self.db.write())
        .await?;
        Ok(())
    }

    /// Leaves the owner as it is, and a `settles_at` that is already set.
    pub(super) async fn save_attempts(&self, record: &Record) -> Result<()> {
        sqlx::query(
            "UPDATE cloud_records SET failures = $2, retry_at = $3, paused_until = $4,
                last_error = $5, settles_at = COALESCE(settles_at, $6) WHERE key = $1",
        )
        .bind(&record.key)
        .bind(record.attempts.failures)
        .bind(record.attempts.retry_at)
        .bind(record.attempts.paused_until)
        .bind(&record.attempts.last_error)
        .bind(record.settles_at)
        .execute(self.db.write())
        .await?;
        if record.attempts.failures >= FAILURES_TO_NOTICE && !record.attempts.last_error.is_empty()
        {
            self.queue_notice(
                self.db.write(),
                &record.tenant,
                Notice::cloud_browser(&record.to_proto()),
            )
            .await?;
        }
        Ok(())
    }

    /// Does nothing if the record has been enriched since it was read.
    pub(super) async fn delete_cloud_record(&self, record: &Record) -> Result<()> {
        let delete = sqlx::query("DELETE FROM cloud_records WHERE key = $1 AND record = $2");
        delete.bind(&record.key).bind(&record.text).execute(self.db.write()).await?;
        Ok(())
    }

    pub(super) async fn cloud_records(&self) -> Result<Vec<Record>> {
        let silent_since = self.silent_since();
        let rows = sqlx::query(WITH_OWNER).fetch_all(self.db.read()).await?;
        rows.iter().map(|row| self.cloud_record(row, silent_since)).collect()
    }

    pub(super) async fn find_cloud_record(&self, key: &str) -> Result<Option<Record>> {
        let silent_since = self.silent_since();
        let query = sqlx::query(AssertSqlSafe(format!("{WITH_OWNER} WHERE key = $1"))).bind(key);
        query
            .fetch_optional(self.db.read())
            .await?
            .map(|row| self.cloud_record(&row, silent_since))
            .transpose()
    }

    pub(crate) async fn list_cloud_records(
        &self,
        caller: &Caller,
        page: Page<String>,
    ) -> Result<ListCloudRecordsResponse> {
        let query = sqlx::query(AssertSqlSafe(format!(
            "{WITH_OWNER} WHERE (tenant_id = $1 OR $2 = 1) AND key > $3 ORDER BY key LIMIT $4"
        )))
        .bind(&caller.tenant)
        .bind(i64::from(caller.administers_deployment()))
        .bind(page.after.clone().unwrap_or_default())
        .bind(page.limit());
        let silent_since = self.silent_since();
        let mut rows = query.fetch_all(self.db.read()).await?;
        let next_page_token = page.finish(&mut rows, |row| row.get("key"));
        let records = rows
            .iter()
            .map(|row| Ok(self.cloud_record(row, silent_since)?.to_proto()))
            .collect::<Result<_>>()?;
        Ok(ListCloudRecordsResponse { records, next_page_token })
    }

    /// Take `silent_since` before the row is read.
    fn cloud_record(&self, row: &Row, silent_since: Millis) -> Result<Record> {
        let (key, instance): (String, String) = (row.try_get("key")?, row.try_get("instance_id")?);
        let owner = match row.try_get::<Option<Millis>, _>("seen_at")? {
            _ if self.cloud.in_use.has(&key) => Owner::Alive,
            _ if instance.is_empty() || instance == self.runtime.instance.as_str() => Owner::Gone,
            Some(0) => Owner::Gone,
            Some(seen) if seen >= silent_since => Owner::Alive,
            _ => Owner::Silent,
        };
        Ok(Record {
            key,
            text: row.try_get("record")?,
            provider: Provider::try_from(row.try_get::<i64, _>("provider")? as i32)
                .unwrap_or_default(),
            tenant: row.try_get("tenant_id")?,
            borrow: row.try_get("borrow_id")?,
            credential: row.try_get("credential")?,
            sealed_credential: row.try_get("sealed_credential")?,
            owner,
            settles_at: row.try_get("settles_at")?,
            created_at: row.try_get("created_at")?,
            attempts: Attempts {
                failures: row.try_get("failures")?,
                retry_at: row.try_get("retry_at")?,
                paused_until: row.try_get("paused_until")?,
                last_error: row.try_get("last_error")?,
            },
        })
    }
}
