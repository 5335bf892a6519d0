//! SQLite and PostgreSQL behind one interface, so that each query is written once.
//!
//! Queries keep to what both understand: `$1` parameters, `BIGINT`, `TEXT` and `BYTEA` columns,
//! `RETURNING`, and an `UPDATE` wherever a row must be locked.

#[cfg(target_os = "linux")]
mod keepalive;
mod write;

use std::{path::Path, time::Duration};

use sqlx::{
    Any, AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, SqlSafeStr,
    any::AnyPoolOptions,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgDatabaseError},
};

pub use self::write::Write;
use crate::{Error, Result, error, fail, files::private_file};

pub type Transaction = sqlx::Transaction<'static, Any>;
pub type Row = sqlx::any::AnyRow;

/// `secure_delete` overwrites deleted rows, such as a removed session's wrapped key. Large pages
/// make chunks cheaper to write, and the log keeps the size that it reaches between checkpoints.
const SQLITE_PRAGMAS: &str = "PRAGMA busy_timeout = 30000; PRAGMA page_size = 16384; \
    PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 20971520; \
    PRAGMA case_sensitive_like = ON;";

/// A replica that is paused or cut off in a transaction must not keep its row locks, and a commit
/// must be durable whatever the server's default.
const POSTGRES_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '5s'; \
    SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') = 'off'";
const PING_AFTER: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Db {
    readers: AnyPool,
    /// SQLite has one writer. A pool of one queues them fairly, where its own lock would poll.
    writers: AnyPool,
    sqlite: bool,
}

impl Db {
    /// Opens a `postgres://` or `sqlite://` URL.
    pub async fn connect(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let sqlite = url.starts_with("sqlite:");
        if !sqlite && !url.starts_with("postgres") {
            fail!(InvalidArgument, "the database URL must start with postgres:// or sqlite://");
        }
        let unusable = |cause| Error::from(cause).during("cannot open the database");
        let port = (!sqlite)
            .then(|| url.parse::<PgConnectOptions>())
            .transpose()
            .map_err(unusable)?
            .map(|options| options.get_port());
        let pool = async |size| {
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(Duration::from_secs(if sqlite { 60 } else { 10 }))
                .test_before_acquire(false)
                // After a restart of the database, each dead connection would otherwise fail a call.
                .before_acquire(move |connection, state| {
                    Box::pin(async move {
                        Ok(sqlite || state.idle_for < PING_AFTER || answers(connection).await)
                    })
                })
                .after_connect(move |connection, _| Box::pin(prepare(connection, port)))
                .connect(url)
                .await
                .map_err(unusable)
        };
        // A pool would hide the cause, and try again until its timeout.
        let mut first = None;
        if sqlite {
            let connection = first.insert(AnyConnection::connect(url).await.map_err(unusable)?);
            prepare(connection, port).await.map_err(unusable)?;
        }
        let writers = pool(if sqlite { 1 } else { 16 }).await?;
        let readers = if sqlite { pool(4).await? } else { writers.clone() };
        if let Some(first) = first {
            first.close().await?;
        }
        Ok(Self { readers, writers, sqlite })
    }

    /// Opens a SQLite file, creating it with mode 0600.
    pub async fn open_file(path: &Path) -> Result<Self> {
        private_file().create(true).truncate(false).open(path)?;
        let url = url::Url::from_file_path(std::path::absolute(path)?)
            .map_err(|()| error!(InvalidArgument, "{} is not a usable path", path.display()))?;
        Self::connect(&format!("sqlite://{}", url.path())).await
    }

    /// Applies the scripts that `ledger`, a table, does not list yet. They are written for
    /// PostgreSQL; SQLite gets its own names for two types, and skips `ALTER … SET STORAGE`.
    pub async fn migrate(&self, ledger: &'static str, scripts: &[&str]) -> Result<()> {
        let migrations = (1..).zip(scripts).map(|(version, script)| {
            let sql = if self.sqlite { for_sqlite(script) } else { script.to_string() };
            let sql = AssertSqlSafe(sql).into_sql_str();
            Migration::new(version, "".into(), MigrationType::Simple, sql, false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        migrator.dangerous_set_table_name(ledger);
        migrator.run(&self.writers).await.map_err(|cause| match cause {
            MigrateError::VersionMissing(_) => {
                error!(Internal, "a newer Borrowser wrote this database; upgrade to open it")
            }
            MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause.into(),
            cause => error!(Internal, "cannot migrate the database: {cause}"),
        })
    }

    /// For single statements that only read.
    pub fn read(&self) -> &AnyPool {
        &self.readers
    }

    /// For single statements that write.
    pub fn write(&self) -> &AnyPool {
        &self.writers
    }

    /// Starts a transaction that writes. Use no other connection until it ends.
    pub async fn begin(&self) -> Result<Transaction> {
        Ok(self.writers.begin_with(if self.sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?)
    }

    /// Gives freed pages back to the file system, and drops old copies of them from SQLite's
    /// log. PostgreSQL's autovacuum does the like by itself.
    pub async fn reclaim(&self) -> Result<()> {
        if self.sqlite {
            let sql = "PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);";
            self.writers.execute(sql).await?;
        }
        Ok(())
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.readers.execute("SELECT 1").await.map(drop)?)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
    }
}

/// Only PostgreSQL has a `port`.
async fn prepare(connection: &mut AnyConnection, port: Option<u16>) -> sqlx::Result<()> {
    match port {
        None => return connection.execute(SQLITE_PRAGMAS).await.map(drop),
        #[cfg(target_os = "linux")]
        Some(port) => keepalive::watch_sockets_to(port),
        #[cfg(not(target_os = "linux"))]
        Some(_) => {}
    }
    connection.execute(POSTGRES_SETTINGS).await?;
    // During a switchover the name may still lead to the old primary, and the pool would keep it.
    let read_only =
        sqlx::query_scalar::<_, String>("SELECT current_setting('transaction_read_only')");
    match read_only.fetch_one(connection).await?.as_str() {
        "on" => Err(sqlx::Error::Configuration("it is read-only; name the primary".into())),
        _ => Ok(()),
    }
}

async fn answers(connection: &mut AnyConnection) -> bool {
    matches!(tokio::time::timeout(PING_TIMEOUT, connection.ping()).await, Ok(Ok(())))
}

fn for_sqlite(script: &str) -> String {
    let lines: Vec<_> = script.lines().filter(|line| !line.contains("SET STORAGE")).collect();
    lines
        .join("\n")
        .replace("BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")
        .replace("BYTEA", "BLOB")
}

/// `$first, $first+1, …`, for `count` values.
pub fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

impl From<sqlx::Error> for Error {
    fn from(cause: sqlx::Error) -> Self {
        const SQLITE_BUSY: &str = "5";
        const SQLITE_FULL: &str = "13";
        const SQLITE_LOG_INDEX_CANNOT_GROW: u16 = 4874;
        const SQLITE_CORRUPT: &str = "11";
        const POSTGRES_DISK_FULL: &str = "53100";
        /// Lost connection, no longer the primary, idle too long, prepared statement gone, rolled
        /// back to be retried, out of resources, stopping.
        const POSTGRES_TRANSIENT_CLASSES: [&str; 7] =
            ["08", "25006", "25P03", "26", "40", "53", "57"];
        /// Another replica has added a column. The driver prepares the statement anew.
        const POSTGRES_STALE_PLAN: &str = "RevalidateCachedQuery";

        let code = cause.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        // PostgreSQL's codes have five characters. SQLite's are shorter, with the kind in the low byte.
        let code = match code.parse::<u16>() {
            Ok(SQLITE_LOG_INDEX_CANNOT_GROW) => SQLITE_FULL.into(),
            Ok(extended) if code.len() < 5 => (extended & 0xff).to_string().into(),
            _ => code,
        };
        let transient = match &cause {
            sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
            sqlx::Error::Database(error)
                if error
                    .try_downcast_ref::<PgDatabaseError>()
                    .is_some_and(|error| error.routine() == Some(POSTGRES_STALE_PLAN)) =>
            {
                true
            }
            _ if code.len() == 5 => POSTGRES_TRANSIENT_CLASSES.iter().any(|c| code.starts_with(c)),
            _ => code == SQLITE_BUSY,
        };
        match &*code {
            SQLITE_FULL | POSTGRES_DISK_FULL => Self::disk_full("the database's disk"),
            SQLITE_CORRUPT => error!(DataDamaged, "the database is corrupt; restore a backup"),
            _ if transient => {
                error!(Unavailable, "the database did not answer ({cause}); check that it is up")
            }
            _ => error!(Internal, "{cause}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_kind_of_busy_is_transient() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open_file(&folder.path().join("db")).await.unwrap();
        db.write().execute("CREATE TABLE t (n BIGINT)").await.unwrap();
        let mut outdated = db.read().begin().await.unwrap();
        outdated.execute("SELECT * FROM t").await.unwrap();
        db.write().execute("INSERT INTO t VALUES (1)").await.unwrap();

        let busy = outdated.execute("INSERT INTO t VALUES (2)").await.unwrap_err();
        assert_eq!(busy.as_database_error().unwrap().code().unwrap(), "517");
        assert!(Error::from(busy).is_transient());
    }
}
