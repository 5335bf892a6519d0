use borrowser_proto::{harness_service_server::HarnessService, *};
use borrowser_shared::{
    Result,
    auth::Caller,
    grpc::{ResponseStream, respond, to_the_end},
    ids::BorrowId,
};
use tokio::time::Instant;
use tonic::Request;

use super::{Api, Reply};
use crate::{Harness, browser::Browser, export::Export};

#[tonic::async_trait]
impl HarnessService for Api {
    type ExportVersionStream = ResponseStream<ExportVersionResponse>;

    async fn export_version(
        &self,
        request: Request<ExportVersionRequest>,
    ) -> Reply<Self::ExportVersionStream> {
        let ((caller, request), harness) = (Caller::of(request)?, self.0.clone());
        let place = harness.transfers.admit(&caller.tenant).await?;
        let (session, version, format) =
            (caller.session_name(&request.name)?, request.version, request.format());
        Ok(respond(&self.0.tasks, async move |outbox| {
            let _place = place;
            harness.export(Export { caller, session, version, format, outbox }).await
        }))
    }

    async fn diagnose(&self, request: Request<DiagnoseRequest>) -> Reply<DiagnoseResponse> {
        let ((caller, _), harness) = (Caller::of(request)?, self.0.clone());
        to_the_end(&self.0.tasks, async move {
            let ((standbys, spares), tried) =
                (harness.standbys.count(), try_browser(&harness, &caller).await);
            Ok(DiagnoseResponse {
                browser: tried.clone().unwrap_or_default(),
                sandboxed: harness.sandbox.is_on(),
                runtime_on_tmpfs: harness.runtime.is_tmpfs(),
                max_browsers: harness.settings.max_browsers,
                failure: tried.err().map(Into::into),
                web_url: harness.web.url.clone(),
                standbys,
                spares,
            })
        })
        .await
    }
}

/// Returns the product name of a browser that started.
async fn try_browser(harness: &Harness, caller: &Caller) -> Result<String> {
    if let Some(product) = harness.standbys.product() {
        return Ok(product);
    }
    let deadline = Instant::now() + std::time::Duration::from_secs(10);
    let _slot = harness.take_slot(&caller.tenant, deadline, drop).await?;
    let workdir = harness.runtime.workdir(&BorrowId::generate())?;
    let browser = Browser::launch(harness, &workdir, &Default::default(), None).await?;
    let product = browser.product().to_owned();
    browser.kill().await;
    workdir.scrub().await;
    Ok(product)
}
