//! A cap for each tenant or token, so that one cannot take all there is of something.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result, error, ids::TenantId, sync::lock};

/// Each holds buffers and perhaps a thread for as long as its peer cares to stall.
const TRANSFERS_MAX: usize = 32;
/// A burst of small commits takes turns, where a row of stalled uploads is refused.
const TRANSFER_PATIENCE: Duration = Duration::from_millis(500);

pub struct Shares {
    each_max: usize,
    /// A holder's entry lives only through its permits.
    holders: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The uploads and downloads that tenants have in flight.
pub struct Transfers(Shares);

/// Goes with a call until its tenant is known.
#[derive(Clone)]
pub(crate) struct TenantPlaces(pub Arc<Shares>);

pub(crate) fn overloaded() -> Error {
    error!(Unavailable, "the server is overloaded (BORROWSER_MAX_CALLS); try again")
}

impl Shares {
    pub fn new(each_max: usize) -> Self {
        Self { each_max, holders: Mutex::default() }
    }

    pub fn has_room(&self, holder: &str) -> bool {
        self.of(holder).available_permits() > 0
    }

    pub fn try_take(&self, holder: &str) -> Option<OwnedSemaphorePermit> {
        self.of(holder).try_acquire_owned().ok()
    }

    pub async fn take(&self, holder: &str) -> Option<OwnedSemaphorePermit> {
        self.of(holder).acquire_owned().await.ok()
    }

    fn of(&self, holder: &str) -> Arc<Semaphore> {
        let mut holders = lock(&self.holders);
        if let Some(share) = holders.get(holder).and_then(Weak::upgrade) {
            return share;
        }
        if holders.len() == holders.capacity() {
            holders.retain(|_, share| share.strong_count() > 0);
        }
        let share = Arc::new(Semaphore::new(self.each_max));
        holders.insert(holder.to_owned(), Arc::downgrade(&share));
        share
    }
}

impl Default for Transfers {
    fn default() -> Self {
        Self(Shares::new(TRANSFERS_MAX))
    }
}

impl Transfers {
    pub async fn admit(&self, tenant: &TenantId) -> Result<OwnedSemaphorePermit> {
        let place = tokio::time::timeout(TRANSFER_PATIENCE, self.0.take(tenant.as_str()));
        place.await.ok().flatten().ok_or_else(|| {
            error!(Unavailable, "the tenant has {TRANSFERS_MAX} uploads and downloads in flight here; try again when one has ended")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_takes_only_its_own_share_and_leaves_no_trace() {
        let shares = Shares::new(1);
        let first = shares.try_take("a");
        assert!(first.is_some() && shares.try_take("a").is_none());
        assert!((0..10_000).all(|holder| shares.try_take(&holder.to_string()).is_some()));
        assert!(lock(&shares.holders).len() < 100);
        drop(first);
        assert!(shares.try_take("a").is_some());
    }

    #[tokio::test]
    async fn a_transfer_waits_a_moment_for_a_place() {
        let (transfers, tenant) = (Transfers::default(), TenantId::generate());
        let mut places = Vec::new();
        for _ in 0..TRANSFERS_MAX {
            places.push(transfers.admit(&tenant).await.unwrap());
        }
        assert!(transfers.admit(&tenant).await.is_err());
        let (next, ()) = tokio::join!(biased; transfers.admit(&tenant), async { places.clear() });
        assert!(next.is_ok());
    }
}
