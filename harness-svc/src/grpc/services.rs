use borrowser_proto::{
    borrow_request::Action, borrow_service_server::BorrowService,
    harness_service_server::HarnessService, *,
};
use borrowser_shared::{
    Result,
    auth::Caller,
    error,
    grpc::{ResponseStream, next_message, respond, to_the_end},
    ids::BorrowId,
};
use tokio::time::Instant;
use tonic::{Request, Response, Streaming};

use super::{Api, Reply, borrow_stream};
use crate::{Harness, borrow::WAIT_DEFAULT, browser::Browser, egress::Egress, export::Export};

#[tonic::async_trait]
impl BorrowService for Api {
    type BorrowStream = ResponseStream<BorrowResponse>;

    async fn borrow(
        &self,
        request: Request<Streaming<BorrowRequest>>,
    ) -> Reply<Self::BorrowStream> {
        let ((caller, mut messages), harness) = (Caller::of(request)?, self.0.clone());
        let first = next_message(&mut messages).await?;
        // To the end, since a record that was inserted must also get its task.
        let opening = to_the_end(&self.0.tasks, async move {
            match first.action {
                Some(Action::Start(start)) => harness.start_borrow(caller, &start).await,
                Some(Action::Attach(id)) => harness.attach_borrow(&caller, &id).await,
                _ => {
                    Err(error!(InvalidArgument, "a Borrow stream begins with `start` or `attach`"))
                }
            }
        });
        let (live, lease) = (opening.await?.into_inner(), self.0.settings.borrow_lease);
        Ok(respond(&self.0.tasks, async move |outbox| {
            borrow_stream::serve(&live, lease, messages, &outbox).await
        }))
    }

    async fn get_borrow(&self, request: Request<GetBorrowRequest>) -> Reply<GetBorrowResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(GetBorrowResponse {
            borrow: Some(self.0.get_borrow(&caller, &request.id).await?),
        }))
    }

    async fn list_borrows(
        &self,
        request: Request<ListBorrowsRequest>,
    ) -> Reply<ListBorrowsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.list_borrows(&caller, request).await?))
    }

    async fn end_borrow(&self, request: Request<EndBorrowRequest>) -> Reply<EndBorrowResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(EndBorrowResponse {
            borrow: Some(self.0.end_borrow(&caller, &request.id).await?),
        }))
    }
}

#[tonic::async_trait]
impl HarnessService for Api {
    type ExportVersionStream = ResponseStream<ExportVersionResponse>;

    async fn export_version(
        &self,
        request: Request<ExportVersionRequest>,
    ) -> Reply<Self::ExportVersionStream> {
        let ((caller, request), harness) = (Caller::of(request)?, self.0.clone());
        let (session, version, format) =
            (caller.session_name(&request.name)?, request.version, request.format());
        Ok(respond(&self.0.tasks, async move |outbox| {
            harness.export(Export { caller, session, version, format, outbox }).await
        }))
    }

    async fn diagnose(&self, _: Request<DiagnoseRequest>) -> Reply<DiagnoseResponse> {
        let harness = self.0.clone();
        to_the_end(&self.0.tasks, async move {
            let tried = try_browser(&harness).await;
            Ok(DiagnoseResponse {
                browser: tried.clone().unwrap_or_default(),
                sandboxed: harness.sandbox.is_on(),
                runtime_on_tmpfs: harness.runtime.is_tmpfs(),
                max_browsers: harness.settings.max_browsers,
                failure: tried.err().map(Into::into),
            })
        })
        .await
    }
}

/// Returns the product name of a browser that started.
async fn try_browser(harness: &Harness) -> Result<String> {
    let _slot = harness.slots.take(Instant::now() + WAIT_DEFAULT / 30, drop).await?;
    let workdir = harness.runtime.workdir(&BorrowId::generate())?;
    let browser = Browser::launch(harness, &workdir, Egress::none()).await?;
    let product = browser.product().to_owned();
    browser.kill().await;
    workdir.scrub().await;
    Ok(product)
}
