//! The writer lock. Turns order the writers; the session's row says who may commit.
//!
//! A waiter that gets the turn while SQL still names an unreleased holder cannot tell a dead
//! holder from a flushed Redis. It notes a grace period in SQL and waits that out. A holder that
//! renews in time takes the turn back; otherwise the next generation fences it.

mod in_process;
mod in_redis;
mod signals;
mod turns;

use std::time::Duration;

use borrowser_proto::{self as proto, LockQueued};
use borrowser_shared::{
    Error, Result, clock, error, fail, failpoint,
    grpc::KEEP_ALIVE,
    ids::{Generation, SessionId},
    secret::Secret,
};
use tokio::time::{Instant, sleep};

pub use self::{
    signals::Waiter,
    turns::{Ticket, Turn, Turns},
};
use crate::{Vault, janitor, metrics, sessions::Session};

/// One grant of one session's lock.
#[derive(Clone)]
pub(crate) struct Lease {
    pub session: SessionId,
    pub generation: Generation,
    /// The digest of the owner token. Neither Redis nor SQL sees the token itself.
    pub owner: String,
}

impl Lease {
    pub fn parse(lease: proto::Lease) -> Result<Self> {
        Ok(Self {
            session: SessionId::parse(&lease.session_id)?,
            generation: lease.generation.into(),
            owner: Secret::from(lease.token).digest(),
        })
    }

    pub fn holds(&self, session: &Session) -> bool {
        session.generation == self.generation && session.holder_digest.as_ref() == Some(&self.owner)
    }

    /// The fence.
    pub fn check(&self, session: &Session) -> Result<()> {
        if self.holds(session) {
            return Ok(());
        }
        metrics::LOCK_LOSSES.add(1, &[]);
        Err(error!(
            LockLost,
            "the writer lock on '{}' was released or passed to another writer, so nothing can \
             be stored under it; borrow again",
            session.name
        ))
    }
}

pub(crate) struct Granted {
    pub lease: Lease,
    pub proof: proto::Lease,
    /// As read under the lock.
    pub session: Session,
}

/// The client of a wait for the lock.
pub(crate) trait Waiting: Sync {
    fn report(&self, queued: LockQueued);
    fn left(&self) -> impl Future<Output = Error> + Send;
}

impl Vault {
    pub(crate) async fn acquire(
        &self,
        session: &SessionId,
        holder: &str,
        wait: Duration,
        client: &impl Waiting,
    ) -> Result<Granted> {
        let (token, ttl) = (Secret::generate("brwl_"), self.settings.lock_ttl);
        let owner = token.digest();
        let asked = std::time::Instant::now();
        let queued = self.queue(session, &owner, holder, wait, client).await;
        metrics::LOCK_WAIT
            .record(asked, &[opentelemetry::KeyValue::new("granted", queued.is_ok())]);
        let session = match queued {
            Ok(session) => session,
            Err(error) => {
                janitor::report("leaving a queue", self.turns.leave(session, &owner).await);
                return Err(error);
            }
        };
        let proof = proto::Lease {
            session_id: session.id.to_string(),
            token: token.expose().to_owned(),
            generation: session.generation.get(),
            ttl: clock::to_proto(ttl),
            renew_interval: clock::to_proto(ttl / 5),
        };
        let lease = Lease { session: session.id.clone(), generation: session.generation, owner };
        Ok(Granted { lease, proof, session })
    }

    async fn queue(
        &self,
        id: &SessionId,
        owner: &str,
        holder: &str,
        wait: Duration,
        client: &impl Waiting,
    ) -> Result<Session> {
        let (deadline, ttl) = (Instant::now() + wait, self.settings.lock_ttl);
        let (waiter, mut ticket) = (self.turns.waiter(owner), Ticket::default());
        loop {
            let (ahead, recheck) = match self.turns.take(id, owner, &mut ticket, ttl).await? {
                Turn::Queued { ahead, recheck } => (ahead, recheck),
                Turn::Taken => match self.grant(id, owner, holder).await? {
                    Some(session) => return Ok(session),
                    None => (0, self.start_grace(id, owner).await?),
                },
            };
            let session = Session::by_id(self.db.read(), id).await?;
            let left = deadline - Instant::now();
            if left.is_zero() {
                return Err(busy(&session, wait));
            }
            let queued = LockQueued { holder: session.holder, ahead };
            let reporting = async {
                loop {
                    client.report(queued.clone());
                    sleep(KEEP_ALIVE).await;
                }
            };
            // Asking again within the TTL is what keeps a place in the queue.
            tokio::select! {
                biased;
                () = reporting => {}
                () = waiter.woken() => {}
                () = sleep(recheck.min(ttl / 3).min(left)) => {}
                error = client.left() => return Err(error),
                // Its place would otherwise hold up the queue until it expired.
                () = self.health.draining() => fail!(Unavailable, "the vault is stopping; try again"),
            }
        }
    }

    /// Records the next generation, unless an unreleased holder may still come back.
    async fn grant(&self, id: &SessionId, owner: &str, holder: &str) -> Result<Option<Session>> {
        let granted = sqlx::query(
            "UPDATE sessions SET generation = generation + 1, holder_digest = $2, holder = $3,
                held_since = $4, grace_until = NULL
             WHERE id = $1 AND (holder_digest IS NULL OR grace_until <= $4) RETURNING *",
        )
        .bind(id)
        .bind(owner)
        .bind(holder)
        .bind(clock::now());
        // Read to its end: SQLite commits only then.
        granted.fetch_all(self.db.write()).await?.first().map(Session::from_row).transpose()
    }

    /// Returns how much of the grace is left.
    async fn start_grace(&self, id: &SessionId, owner: &str) -> Result<Duration> {
        let until: Vec<i64> = sqlx::query_scalar(
            "UPDATE sessions SET grace_until = COALESCE(grace_until, $2)
             WHERE id = $1 AND holder_digest IS NOT NULL RETURNING grace_until",
        )
        .bind(id)
        .bind(clock::after(self.settings.lock_ttl / 2))
        .fetch_all(self.db.write())
        .await?;
        // The holder may have taken the turn back just before, and would never clear this.
        if !self.turns.renew(id, owner, self.settings.lock_ttl).await? {
            let undo = sqlx::query(
                "UPDATE sessions SET grace_until = NULL WHERE id = $1 AND grace_until = $2",
            );
            undo.bind(id).bind(until.first()).execute(self.db.write()).await?;
        }
        let left = until.first().map_or(0, |until| until - clock::now());
        Ok(Duration::from_millis(left.try_into().unwrap_or(0)))
    }

    pub(crate) async fn renew(&self, lease: &Lease) -> Result<()> {
        let ttl = self.settings.lock_ttl;
        if self.turns.renew(&lease.session, &lease.owner, ttl).await? {
            return Ok(());
        }
        // The turn is gone. The row's lock keeps a new grant out while it is taken back.
        let mut tx = self.db.begin().await?;
        lease.check(&Session::lock(&mut tx, &lease.session).await?)?;
        self.turns.reclaim(&lease.session, &lease.owner, ttl).await?;
        let end_grace = sqlx::query("UPDATE sessions SET grace_until = NULL WHERE id = $1");
        end_grace.bind(&lease.session).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// Does nothing to a later holder's lock.
    pub(crate) async fn release(&self, session: &SessionId, owner: &str) -> Result<()> {
        sqlx::query(
            "UPDATE sessions SET holder_digest = NULL, holder = NULL, held_since = NULL,
                grace_until = NULL WHERE id = $1 AND holder_digest = $2",
        )
        .bind(session)
        .bind(owner)
        .execute(self.db.write())
        .await?;
        failpoint::reached("release.before_turn");
        self.turns.leave(session, owner).await
    }
}

fn busy(session: &Session, waited: Duration) -> Error {
    let holder = session.holder.as_ref().map_or("another writer", |holder| &holder.description);
    let (name, waited) = (&session.name, humantime::format_duration(waited));
    error!(
        WriterBusy,
        "'{name}' is still held by {holder} after {waited}; give a longer --wait, or end that \
         borrow with `borrowser borrows end ID`"
    )
    .with("holder", holder)
}
