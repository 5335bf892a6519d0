//! The caps on browsers: this harness's slots, and a tenant's seats across all harnesses.

use std::{sync::Arc, time::Duration};

use borrowser_shared::{
    Error, Result, error,
    ids::{BorrowId, TenantId},
    shares::Shares,
};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use crate::Harness;

/// A seat that is freed on another replica sends no wake-up here.
const SEAT_RECHECK: Duration = Duration::from_millis(500);

pub struct Slots {
    free: Arc<Semaphore>,
    max: u32,
    setting: &'static str,
    /// A line for each tenant, of which only the first waits for a slot.
    lines: Shares,
    pub(super) seat_freed: Notify,
    /// Likewise for seats, so that only the first asks the database.
    seat_lines: Shares,
}

impl Slots {
    pub fn new(max: u32, setting: &'static str) -> Self {
        Self {
            free: Arc::new(Semaphore::new(max as usize)),
            max,
            setting,
            lines: Shares::new(1),
            seat_freed: Notify::new(),
            seat_lines: Shares::new(1),
        }
    }

    /// Returns once no slot is in use.
    pub async fn all_free(&self) {
        let _ = self.free.acquire_many(self.max).await;
    }

    pub fn try_take(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().ok()
    }

    /// Tenants are served in turn, and each one's waiters in order. `reclaim` may find a slot that
    /// is in use but not needed.
    pub async fn take(
        &self,
        tenant: &TenantId,
        deadline: Instant,
        reclaim: impl Fn() -> Option<OwnedSemaphorePermit>,
        on_wait: impl FnOnce(String),
    ) -> Result<OwnedSemaphorePermit> {
        let at_once = || self.try_take().or_else(&reclaim);
        if self.lines.has_room(tenant.as_str())
            && let Some(slot) = at_once()
        {
            return Ok(slot);
        }
        let cap = format!("the harness runs at most {} at once ({})", self.max, self.setting);
        on_wait(cap.clone());
        let waiting = async {
            let _first = self.lines.take(tenant.as_str()).await;
            match at_once() {
                None => self.free.clone().acquire_owned().await.ok(),
                slot => slot,
            }
        };
        timeout_at(deadline, waiting).await.ok().flatten().ok_or_else(|| busy(&cap))
    }
}

impl Harness {
    /// A slot for a local browser. One that only waits to be wanted gives way.
    pub(crate) async fn take_slot(
        &self,
        tenant: &TenantId,
        deadline: Instant,
        on_wait: impl FnOnce(String),
    ) -> Result<OwnedSemaphorePermit> {
        self.slots.take(tenant, deadline, || self.standbys.give_way(), on_wait).await
    }

    /// The seat is held until the borrow's record ends.
    pub(super) async fn take_seat(
        &self,
        tenant: &TenantId,
        max: u32,
        id: &BorrowId,
        deadline: Instant,
        on_wait: impl Fn(String),
    ) -> Result<()> {
        let cap = format!(
            "the tenant runs at most {max} at once (`borrowser tenant set --max-browsers`)"
        );
        // A login window's cap is higher, and so it has a line of its own.
        let (lines, line) = (&self.slots.seat_lines, format!("{tenant} {max}"));
        if max == 0 || lines.has_room(&line) && self.try_seat(tenant, max, id).await? {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(busy(&cap));
        }
        on_wait(cap.clone());
        let _first = timeout_at(deadline, lines.take(&line)).await.map_err(|_| busy(&cap))?;
        loop {
            let freed = self.slots.seat_freed.notified();
            if self.try_seat(tenant, max, id).await? {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(busy(&cap));
            }
            let _ = timeout_at(deadline.min(Instant::now() + SEAT_RECHECK), freed).await;
        }
    }

    async fn try_seat(&self, tenant: &TenantId, max: u32, id: &BorrowId) -> Result<bool> {
        loop {
            let taken = sqlx::query_scalar(
                "SELECT seat FROM borrows WHERE tenant_id = $1 AND seat IS NOT NULL ORDER BY seat",
            );
            let taken: Vec<i64> = taken.bind(tenant).fetch_all(self.db.read()).await?;
            if taken.len() >= max as usize {
                return Ok(false);
            }
            let free = (0..).zip(&taken).take_while(|(seat, taken)| seat == *taken).count() as i64;
            // The unique index decides between two borrows that chose the same seat.
            match sqlx::query("UPDATE borrows SET seat = $2 WHERE id = $1")
                .bind(id)
                .bind(free)
                .execute(self.db.write())
                .await
            {
                Err(sqlx::Error::Database(cause)) if cause.is_unique_violation() => {}
                result => return Ok(result.map(|_| true)?),
            }
        }
    }
}

fn busy(cap: &str) -> Error {
    error!(
        BrowsersBusy,
        "no browser came free in time: {cap}; give a longer --wait, or raise that limit"
    )
}
