//! Vaults on fresh databases, and a client with the calls that tests repeat.

mod client;

use std::{ops::Deref, time::Duration};

use borrowser_proto::Role;
use borrowser_shared::{
    Reason, Result,
    db::Db,
    grpc::{self, ClientTls, Exposure, Link, Listener},
    ids::BorrowId,
    secret::Secret,
};
use clap::{Args, Command, FromArgMatches};
use sqlx::AssertSqlSafe;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};
use vault_svc::{Backends, KeySource, Vault, lock::Turns};

pub use self::client::{Client, file, noise};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Embedded,
    Fleet,
}

/// One store. It stands for its first replica's admin client.
pub struct Deployment {
    pub backend: Backend,
    pub folder: TempDir,
    pub db: Db,
    pub harness: Client,
    pub replica: Replica,
    /// The first replica, with no token.
    pub anonymous: Link,
    pub database_url: String,
    flags: Vec<String>,
    admin_token: Secret,
}

pub struct Replica {
    pub admin: Client,
    pub vault: Vault,
    link: Link,
    _serving: DropGuard,
}

impl Deref for Deployment {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.replica.admin
    }
}

impl Deployment {
    pub async fn start(backend: Backend, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("keys"), vault_svc::new_key_line().expose()).unwrap();
        let database_url = match backend {
            Backend::Embedded => format!("sqlite://{}/vault.db?mode=rwc", folder.path().display()),
            Backend::Fleet => new_database().await,
        };
        let db = Db::connect(&database_url).await.unwrap();
        let admin_token = vault_svc::bootstrap_token(&db, Role::Admin).await.unwrap();
        let harness_token = vault_svc::bootstrap_token(&db, Role::Harness).await.unwrap();
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        let replica =
            Replica::start(backend, &database_url, &folder, &flags, &admin_token).await.unwrap();
        let harness = replica.admin.with_token(&harness_token);
        Self {
            backend,
            folder,
            db,
            harness,
            anonymous: replica.link.clone(),
            replica,
            database_url,
            flags,
            admin_token,
        }
    }

    /// A second replica of a fleet. For SQLite, stop the first one before.
    pub async fn another_replica(&self) -> Result<Replica> {
        Replica::start(
            self.backend,
            &self.database_url,
            &self.folder,
            &self.flags,
            &self.admin_token,
        )
        .await
    }

    pub async fn number(&self, sql: &'static str) -> i64 {
        sqlx::query_scalar(sql).fetch_one(self.db.read()).await.unwrap()
    }

    /// The janitor reports to nobody, so its work can only be polled for.
    pub async fn until_number(&self, sql: &'static str, expected: i64) {
        while self.number(sql).await != expected {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Replica {
    async fn start(
        backend: Backend,
        database_url: &str,
        folder: &TempDir,
        flags: &[String],
        token: &Secret,
    ) -> Result<Self> {
        let backends = Backends {
            db: Db::connect(database_url).await?,
            turns: turns(backend).await,
            keys: KeySource::File(folder.path().join("keys")),
            local_tokens: None,
        };
        let vault = Vault::open(backends, settings(flags)).await?;
        let (listener, address) =
            Listener::tcp(([127, 0, 0, 1], 0).into(), &Exposure::default()).await?;
        let stop = CancellationToken::new();
        tokio::spawn(grpc::serve(listener, vault.router()?, stop.clone()));
        let link = Link::to_url(&format!("http://{address}"), &ClientTls::default())?;
        Ok(Self {
            admin: Client(link.clone()).with_token(token),
            vault,
            link,
            _serving: stop.drop_guard(),
        })
    }
}

pub async fn turns(backend: Backend) -> Turns {
    match backend {
        Backend::Embedded => Turns::in_process(),
        Backend::Fleet => Turns::redis(&server("BORROWSER_TEST_REDIS_URL")).await.unwrap(),
    }
}

pub async fn redis() -> redis::aio::MultiplexedConnection {
    let client = redis::Client::open(server("BORROWSER_TEST_REDIS_URL")).unwrap();
    client.get_multiplexed_async_connection().await.unwrap()
}

/// A service's settings, as its command line would give them.
pub fn settings<T: Args + FromArgMatches>(flags: &[impl AsRef<str>]) -> T {
    let command = T::augment_args(Command::new("test").no_binary_name(true));
    T::from_arg_matches(&command.get_matches_from(flags.iter().map(AsRef::as_ref))).unwrap()
}

pub async fn within_limit(test: impl Future<Output = ()>) {
    tokio::time::timeout(Duration::from_secs(180), test).await.expect("the test hung");
}

/// Why a call failed.
#[track_caller]
pub fn refusal<T, E: Into<borrowser_shared::Error>>(result: Result<T, E>) -> Reason {
    result.err().expect("the call succeeded").into().reason
}

fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set; run the tests under scripts/with-servers.sh")
    })
}

async fn new_database() -> String {
    let mut url = url::Url::parse(&server("BORROWSER_TEST_POSTGRES_URL")).unwrap();
    let (name, server) =
        (format!("api_{}", BorrowId::generate()), Db::connect(url.as_str()).await.unwrap());
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(server.write())
        .await
        .unwrap();
    server.close().await;
    url.set_path(&name);
    url.into()
}
