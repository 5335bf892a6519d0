//! Background upkeep. Every replica does it, and each step is safe beside another's.

use std::time::Duration;

use borrowser_shared::Result;

use crate::Vault;

const ROUND: Duration = Duration::from_secs(60);

/// Between prunings, so that a burst of commits costs one.
const PRUNE_PAUSE: Duration = Duration::from_millis(500);

impl Vault {
    pub(crate) async fn keep_house(self) {
        let mut rounds = tokio::time::interval(ROUND);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = self.prune_soon.notified() => {
                    report("pruning", self.prune().await);
                    tokio::time::sleep(PRUNE_PAUSE).await;
                }
                _ = rounds.tick() => self.round().await,
            }
        }
    }

    async fn round(&self) {
        report("expiring pins", self.expire_pins().await);
        report("pruning", self.prune().await);
        report("sweeping uploads", self.sweep_loose_chunks().await);
        report("expiring requests", self.expire_pruned_versions().await);
        report("expiring changes", self.expire_changes().await);
        report("expiring audit events", self.expire_audit().await);
        report("reclaiming space", self.db.reclaim().await);
    }
}

/// For clean-up that the janitor's next round does again.
pub fn report(step: &str, result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!(%error, "{step} failed, and will be tried again");
    }
}
