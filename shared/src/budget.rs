//! One byte budget for the compression, parsing and cryptography of what is held in memory.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::{Result, error};

/// Work this small takes less time than handing it to a thread.
const INLINE_BYTES_MAX: usize = 16 << 10;

#[derive(Clone)]
pub struct Budget {
    permits: Arc<Semaphore>,
    bytes: u32,
}

impl Budget {
    pub fn new(bytes: u32) -> Self {
        Self { permits: Arc::new(Semaphore::new(bytes as usize)), bytes }
    }

    /// Runs `work` off the async threads once `bytes` of the budget are free. Work larger than
    /// the budget runs alone. `work` cannot await, so a permit never spans a network wait.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= INLINE_BYTES_MAX {
            return work();
        }
        let wanted = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.bytes);
        let permit = self.permits.clone().acquire_many_owned(wanted).await;
        let permit = permit.map_err(|_| error!(Internal, "the memory budget is closed"))?;
        tokio::task::spawn_blocking(move || {
            let _held_even_if_the_caller_leaves = permit;
            work()
        })
        .await?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn large_jobs_take_turns_and_leave_the_async_thread_free() {
        let budget = Budget::new(100_000);
        let (finish, finished) = mpsc::channel::<()>();
        let mut first = Box::pin(budget.run(1_000_000, move || Ok(finished.recv())));
        assert!(poll!(&mut first).is_pending());
        assert_eq!(budget.permits.available_permits(), 0);

        // A caller that gives up does not free what its work still uses.
        drop(first);
        let mut second = Box::pin(budget.run(60_000, || Ok(7)));
        assert!(poll!(&mut second).is_pending());
        assert_eq!(budget.permits.available_permits(), 0);

        finish.send(()).unwrap();
        assert_eq!(second.await, Ok(7));
    }
}
