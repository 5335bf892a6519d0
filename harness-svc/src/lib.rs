//! The harness: it lends sandboxed browsers, and stores what they become in the vault.
//!
//! `grpc` translates calls; `borrow` runs a loan from its grant to its write-back; `browser`,
//! `gateway`, `sandbox` and `egress` are what a loan is made of; `vault` is the client of the
//! other service. It needs Linux.

mod borrow;
mod browser;
mod egress;
mod export;
mod gateway;
mod grpc;
mod runtime_dir;
mod sandbox;
mod settings;
mod vault;

use std::{net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use borrowser_shared::{Result, db::Db, grpc::Exposure, sync::Tasks};

use self::{
    borrow::{Registry, Slots},
    gateway::Gateway,
    runtime_dir::RuntimeDir,
    sandbox::Sandbox,
};
pub use self::{sandbox::run_if_helper, settings::Settings, vault::VaultClient};

const MIGRATIONS: &[&str] = &[include_str!("../migrations/0001_harness.sql")];
/// How long borrows get to write back once the harness is told to stop.
const DRAIN: Duration = Duration::from_secs(60);

/// What a harness runs on.
pub struct Backends {
    pub db: Db,
    pub vault: VaultClient,
    /// No other harness uses this database, so any that it lists is dead.
    pub sole: bool,
}

/// A handle to one replica.
#[derive(Clone)]
pub struct Harness(Arc<Replica>);

#[doc(hidden)]
pub struct Replica {
    db: Db,
    vault: VaultClient,
    settings: Settings,
    runtime: RuntimeDir,
    sandbox: Sandbox,
    gateway: Gateway,
    slots: Slots,
    borrows: Registry,
    tasks: Tasks,
}

impl Deref for Harness {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.0
    }
}

impl Harness {
    /// Migrates the database, cleans up after dead harnesses, and starts the CDP gateway.
    pub async fn open(backends: Backends, settings: Settings, exposure: &Exposure) -> Result<Self> {
        let Backends { db, vault, sole } = backends;
        db.migrate("harness_migrations", MIGRATIONS).await?;
        let tasks = Tasks::default();
        let (runtime, dead) = RuntimeDir::claim(settings.runtime_dir.clone())?;
        let harness = Self(Arc::new(Replica {
            gateway: Gateway::listen(&settings, exposure, &tasks).await?,
            sandbox: Sandbox::new(&settings)?,
            slots: Slots::new(settings.max_browsers),
            borrows: Registry::default(),
            db,
            vault,
            settings,
            runtime,
            tasks,
        }));
        harness.start_recovery(dead, sole).await?;
        harness.tasks.spawn(harness.clone().follow_removals());
        Ok(harness)
    }

    pub fn cdp_address(&self) -> SocketAddr {
        self.gateway.address
    }

    pub fn has_borrows(&self) -> bool {
        !self.borrows.is_empty()
    }

    /// Refuses new borrows, and ends the others with their write-backs.
    pub async fn drain(&self) {
        if tokio::time::timeout(DRAIN, self.borrows.drain()).await.is_err() {
            tracing::error!("stopping with write-backs that the vault has not taken");
        }
    }

    /// Ends every task, and scrubs what they leave.
    pub async fn stop(&self) {
        self.tasks.stop().await;
        self.runtime.remove().await;
        self.db.close().await;
    }
}
