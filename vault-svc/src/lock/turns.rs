//! Whose turn it is. One contract, kept in the process or in Redis.
//!
//! Turns only order the writers. They may be lost at any time, and SQL still admits one.

use std::{sync::Arc, time::Duration};

use borrowser_shared::{Result, ids::SessionId};
use tokio::sync::watch;

use super::{
    in_process::InProcess,
    in_redis::InRedis,
    signals::{Signals, Waiter},
};

/// A waiter's place in the order. It presents this again, so it keeps its place even if the
/// queue was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) i64);

#[derive(Debug, PartialEq)]
pub enum Turn {
    Taken,
    Queued {
        ahead: u32,
        /// When whoever is in the way expires, which sends no wake-up.
        recheck: Duration,
    },
}

pub struct Turns {
    backend: Backend,
    signals: Arc<Signals>,
}

enum Backend {
    InProcess(InProcess),
    Redis(InRedis),
}

impl Turns {
    pub fn in_process() -> Self {
        let signals = Arc::<Signals>::default();
        Self { backend: Backend::InProcess(InProcess::new(signals.clone())), signals }
    }

    pub async fn redis(url: &str) -> Result<Self> {
        let signals = Arc::<Signals>::default();
        Ok(Self { backend: Backend::Redis(InRedis::connect(url, signals.clone()).await?), signals })
    }

    /// Registers for wake-ups. Do this before [`Turns::take`], so that none is missed.
    pub fn waiter(&self, owner: &str) -> Waiter {
        self.signals.waiter(owner)
    }

    /// Takes the turn for `ttl` if it is free and nobody is ahead; otherwise queues for `ttl`.
    /// A default ticket is replaced by the next in order.
    pub async fn take(
        &self,
        session: &SessionId,
        owner: &str,
        ticket: &mut Ticket,
        ttl: Duration,
    ) -> Result<Turn> {
        match &self.backend {
            Backend::InProcess(turns) => Ok(turns.take(session, owner, ticket, ttl)),
            Backend::Redis(turns) => turns.take(session, owner, ticket, ttl).await,
        }
    }

    /// Extends the turn, only if `owner` still has it.
    pub async fn renew(&self, session: &SessionId, owner: &str, ttl: Duration) -> Result<bool> {
        match &self.backend {
            Backend::InProcess(turns) => Ok(turns.renew(session, owner, ttl)),
            Backend::Redis(turns) => turns.renew(session, owner, ttl).await,
        }
    }

    /// Gives the turn back to the holder that SQL names. Whoever had it goes first in the queue.
    pub async fn reclaim(&self, session: &SessionId, owner: &str, ttl: Duration) -> Result<()> {
        match &self.backend {
            Backend::InProcess(turns) => turns.reclaim(session, owner, ttl),
            Backend::Redis(turns) => turns.reclaim(session, owner, ttl).await?,
        }
        Ok(())
    }

    /// Gives up `owner`'s turn or place, and nobody else's, and wakes whoever is next.
    pub async fn leave(&self, session: &SessionId, owner: &str) -> Result<()> {
        match &self.backend {
            Backend::InProcess(turns) => turns.leave(session, owner),
            Backend::Redis(turns) => turns.leave(session, owner).await?,
        }
        Ok(())
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        match &self.backend {
            Backend::InProcess(_) => Ok(()),
            Backend::Redis(turns) => turns.check_usable(),
        }
    }

    /// Wakes the watchers on every replica. They also look by themselves, so this may be lost.
    pub(crate) fn announce_change(&self) {
        self.signals.changed();
        if let Backend::Redis(turns) = &self.backend {
            turns.announce_change();
        }
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.signals.changes()
    }
}
