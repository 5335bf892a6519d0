//! The harness: it lends sandboxed browsers, and stores what they become in the vault.
//!
//! `grpc` translates calls; `borrow` runs a loan from its grant to its write-back, and
//! `run` executes steps, each as a loan; `browser`,
//! `gateway`, `sandbox` and `egress` are what a loan is made of; `vault` is the client of the
//! other service. It needs Linux.

mod borrow;
mod browser;
mod cloud;
mod egress;
mod export;
mod failpoint;
mod gateway;
mod grpc;
mod key;
mod listen;
mod run;
mod runtime_dir;
mod sandbox;
mod settings;
mod vault;

use std::{net::SocketAddr, ops::Deref, sync::Arc, time::Duration};

use borrowser_shared::{Result, budget::Budget, db::Db, grpc::Exposure, seal::Key, sync::Tasks};

use self::{
    borrow::{Registry, Slots},
    cloud::Cloud,
    egress::Ceiling,
    gateway::Gateway,
    run::Scheduler,
    runtime_dir::RuntimeDir,
    sandbox::Sandbox,
};
pub use self::{key::KeySource, sandbox::run_if_helper, settings::Settings, vault::VaultClient};

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_harness.sql"),
    include_str!("../migrations/0002_runs.sql"),
    include_str!("../migrations/0003_cloud.sql"),
];
const BUDGET_BYTES: u32 = 16 << 20;
/// How long borrows get to write back once the harness is told to stop.
const DRAIN: Duration = Duration::from_secs(60);

/// What a harness runs on.
pub struct Backends {
    pub db: Db,
    pub vault: VaultClient,
    pub key: KeySource,
    /// It is one person's, on their own machine: no other harness uses this database, and
    /// sessions may name any private host.
    pub embedded: bool,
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
    scheduler: Scheduler,
    cloud: Cloud,
    ceiling: Ceiling,
    key: Key,
    budget: Budget,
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
        let Backends { db, vault, key, embedded } = backends;
        db.migrate("harness_migrations", MIGRATIONS).await?;
        let (key, tasks) = (key.open(&db).await?, Tasks::default());
        let runtime = RuntimeDir::claim(settings.runtime_dir.clone())?;
        let harness = Self(Arc::new(Replica {
            gateway: Gateway::listen(&settings, exposure, &tasks).await?,
            sandbox: Sandbox::new(&settings)?,
            slots: Slots::new(settings.max_browsers, "BORROWSER_MAX_BROWSERS"),
            borrows: Registry::default(),
            scheduler: Scheduler::default(),
            cloud: Cloud::new(settings.max_cloud_browsers),
            ceiling: settings.private_networks.clone().unwrap_or(if embedded {
                Ceiling::Unlimited
            } else {
                Ceiling::Networks(Vec::new())
            }),
            key,
            budget: Budget::new(BUDGET_BYTES),
            db,
            vault,
            settings,
            runtime,
            tasks,
        }));
        harness.start_recovery(embedded).await?;
        harness.tasks.spawn(harness.clone().follow_removals());
        harness.tasks.spawn(harness.clone().schedule_runs());
        harness.tasks.spawn(harness.clone().recover_cloud());
        Ok(harness)
    }

    pub fn cdp_address(&self) -> SocketAddr {
        self.gateway.address
    }

    pub fn is_idle(&self) -> bool {
        self.borrows.is_empty() && self.scheduler.is_idle() && self.cloud.is_idle()
    }

    /// Refuses new borrows, ends the others with their write-backs, and hands its runs back.
    pub async fn drain(&self) {
        let drained = async {
            tokio::join!(self.scheduler.drain(), self.borrows.drain());
            self.finish_cloud().await;
        };
        if tokio::time::timeout(DRAIN, drained).await.is_err() {
            tracing::error!("stopping with write-backs that the vault has not taken");
        }
    }

    /// Ends every task, and scrubs what they leave.
    pub async fn stop(&self) {
        self.tasks.stop().await;
        self.runtime.remove().await;
        if let Err(error) = self.mark_dead(&self.runtime.instance).await {
            tracing::warn!(%error, "other harnesses will take this one for silent");
        }
        self.db.close().await;
    }
}
