//! Small pieces for owning tasks and sharing state.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::Result;

/// Locks past poisoning: one task's panic should not take every other borrow with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The owner of a service's background tasks.
#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    /// Runs `task` until it ends or [`Tasks::stop`] is called.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task.in_current_span()));
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Pauses that double from 50 ms to 2 s.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(50))
    }
}

impl Backoff {
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = (self.0 * 2).min(Duration::from_secs(2));
    }
}

/// Repeats `attempt` while it fails transiently, for up to `patience`.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    resume(patience, || (), attempt).await
}

/// [`retry`] for long work: the patience starts anew after each attempt that changed `progress`.
pub async fn resume<T, P: PartialEq, F: Future<Output = Result<T>>>(
    patience: Duration,
    progress: impl Fn() -> P,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let (mut started, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        let before = progress();
        let error = match attempt().await {
            Err(error) if error.is_transient() => error,
            result => return result,
        };
        if progress() != before {
            (started, backoff) = (Instant::now(), Backoff::default());
        }
        if started.elapsed() >= patience {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        backoff.pause().await;
    }
}
