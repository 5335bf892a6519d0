//! The standard health service. `liveness` says that the process runs; every other name, and the
//! empty one, says whether it should get calls.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tonic_health::{
    ServingStatus,
    pb::{
        HealthCheckRequest, health_check_response, health_client::HealthClient,
        health_server::HealthServer,
    },
    server::{HealthReporter, HealthService},
};

use super::Link;
use crate::{Result, error, fail};

const LIVENESS: &str = "liveness";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// One miss may be only a connection that is being replaced.
const MISSES_MAX: u32 = 2;

#[derive(Clone)]
pub struct Health {
    reporter: HealthReporter,
    pub(super) services: Vec<&'static str>,
    draining: CancellationToken,
}

impl Health {
    pub async fn new(services: &[&'static str]) -> Self {
        let health = Self {
            reporter: HealthReporter::new(),
            services: services.into(),
            draining: CancellationToken::new(),
        };
        health.reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
        health.report(true).await;
        health
    }

    /// Keeps readiness in step with `probe`, for ever.
    pub async fn follow<F: Future<Output = Result<()>>>(self, probe: impl Fn() -> F) {
        let mut misses = 0;
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let probed = tokio::time::timeout(PROBE_TIMEOUT, probe()).await;
            let was_ready = misses < MISSES_MAX;
            match probed.unwrap_or_else(|_| Err(error!(Unavailable, "a back end is too slow"))) {
                Ok(()) => misses = 0,
                Err(error) => {
                    misses += 1;
                    if misses == MISSES_MAX {
                        tracing::warn!(%error, "not ready");
                    }
                }
            }
            if was_ready != (misses < MISSES_MAX) {
                self.report(!was_ready).await;
            }
        }
    }

    /// Never ready again.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.report(false).await;
    }

    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    pub(super) fn service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }

    async fn report(&self, ready: bool) {
        for service in self.services.iter().chain(&[""]) {
            let serving = ready && !self.draining.is_cancelled();
            let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            self.reporter.set_service_status(service, status).await;
        }
    }
}

/// Fails unless the server is ready, or with `live_only`, running.
pub async fn probe(link: Link, live_only: bool) -> Result<()> {
    let request = HealthCheckRequest { service: if live_only { LIVENESS } else { "" }.into() };
    let status = HealthClient::new(link).check(request).await?.into_inner().status();
    if status != health_check_response::ServingStatus::Serving {
        fail!(
            Unavailable,
            "the server is not ready: it is stopping, or cannot reach a back end; see its log"
        );
    }
    Ok(())
}
