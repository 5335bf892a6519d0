//! The vault: sessions, their encrypted versions, the pointer to the active one, and the writer
//! lock.
//!
//! `grpc` translates calls into the methods of [`Vault`], which the other modules define.

mod access;
mod audit;
mod changes;
mod grpc;
mod import;
mod janitor;
mod keys;
mod lending;
pub mod lock;
mod metrics;
mod sessions;
mod settings;
mod store;
mod upkeep;
mod versions;

use std::{ops::Deref, sync::Arc};

use borrowser_shared::{
    Result,
    budget::Budget,
    db::Db,
    grpc::Health,
    shares::{Shares, Transfers},
    sync::Tasks,
};
use tokio::sync::Notify;

pub use self::{
    access::{LocalTokens, bootstrap_token},
    grpc::SERVICES,
    keys::{KeySource, new_key_line},
    settings::Settings,
};
use self::{keys::Ring, lock::Turns};

const MIGRATIONS: &[&str] =
    &[include_str!("../migrations/0001_vault.sql"), include_str!("../migrations/0002_checks.sql")];
const BUDGET_BYTES: u32 = 64 << 20;
/// For each tenant. Others wait.
const STATE_FILES_AT_ONCE: usize = 4;

/// What a vault runs on.
pub struct Backends {
    pub db: Db,
    pub turns: Turns,
    pub keys: KeySource,
    /// Only the embedded server has these.
    pub local_tokens: Option<LocalTokens>,
}

/// A handle to one replica.
#[derive(Clone)]
pub struct Vault(Arc<Replica>);

#[doc(hidden)]
pub struct Replica {
    db: Db,
    turns: Turns,
    ring: Ring,
    local_tokens: Option<LocalTokens>,
    settings: Settings,
    budget: Budget,
    batches: store::Batches,
    tasks: Tasks,
    transfers: Transfers,
    /// A state file is held whole while it arrives.
    state_files: Shares,
    prune_soon: Notify,
    health: Health,
}

impl Deref for Vault {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.0
    }
}

impl Vault {
    /// Migrates the database, checks the master keys against it, and starts the janitor.
    pub async fn open(backends: Backends, settings: Settings) -> Result<Self> {
        let Backends { db, turns, keys, local_tokens } = backends;
        migrate(&db).await?;
        let vault = Self(Arc::new(Replica {
            ring: Ring::open(keys, &db).await?,
            db,
            turns,
            local_tokens,
            settings,
            budget: Budget::new(BUDGET_BYTES),
            batches: store::Batches::default(),
            tasks: Tasks::default(),
            transfers: Transfers::default(),
            state_files: Shares::new(STATE_FILES_AT_ONCE),
            prune_soon: Notify::new(),
            health: Health::new(SERVICES).await,
        }));
        vault.tasks.spawn(vault.clone().keep_house());
        vault.tasks.spawn(vault.clone().read_gauges());
        let probed = vault.clone();
        vault.tasks.spawn(vault.health.clone().follow(move || probed.clone().ping()));
        Ok(vault)
    }

    /// Tells proxies to send no more calls.
    pub async fn drain(&self) {
        self.health.drain().await;
    }

    async fn ping(self) -> Result<()> {
        self.turns.check_usable()?;
        self.db.ping().await
    }

    /// Ends every stream and background task. Held locks stay, for their holders to resume.
    pub async fn stop(&self) {
        self.tasks.stop().await;
        self.db.close().await;
    }
}

async fn migrate(db: &Db) -> Result<()> {
    db.migrate("vault_migrations", MIGRATIONS).await
}
