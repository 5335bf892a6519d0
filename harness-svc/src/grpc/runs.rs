use borrowser_proto::{approve_runs_request::Which, run_service_server::RunService, *};
use borrowser_shared::{
    auth::Caller,
    error,
    grpc::{ResponseStream, next_message, respond, to_the_end, upload},
    ids::RequestId,
};
use futures::TryStreamExt;
use tonic::{Request, Response, Streaming};

use super::{Api, Reply};

#[tonic::async_trait]
impl RunService for Api {
    async fn start_run(
        &self,
        request: Request<Streaming<StartRunRequest>>,
    ) -> Reply<StartRunResponse> {
        let ((caller, mut messages), harness) = (Caller::of(request)?, self.0.clone());
        let place = harness.transfers.admit(&caller.tenant).await?;
        let mut first = next_message(&mut messages).await?;
        let folder = upload(&mut first, messages, |message| {
            (std::mem::take(&mut message.folder), message.last)
        });
        let (spec, id) = (first.spec.unwrap_or_default(), RequestId::parse(&first.request_id)?);
        let starting = async move {
            let _place = place;
            Ok(StartRunResponse { run: Some(harness.start_run(&caller, spec, &id, folder).await?) })
        };
        to_the_end(&self.0.tasks, starting).await
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Reply<GetRunResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(GetRunResponse { run: Some(self.0.get_run(&caller, &request.id).await?) }))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.list_runs(&caller, &request).await?))
    }

    type WatchRunStream = ResponseStream<WatchRunResponse>;

    async fn watch_run(&self, request: Request<WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        let ((caller, request), harness) = (Caller::of(request)?, self.0.clone());
        Ok(respond(&self.0.tasks, async move |outbox| {
            harness.watch_run(caller, request, outbox).await
        }))
    }

    type DownloadRunOutputStream = ResponseStream<DownloadRunOutputResponse>;

    async fn download_run_output(
        &self,
        request: Request<DownloadRunOutputRequest>,
    ) -> Reply<Self::DownloadRunOutputStream> {
        let (caller, request) = Caller::of(request)?;
        let place = self.0.transfers.admit(&caller.tenant).await?;
        let mut content = self.0.run_output(&caller, &request.id).await?;
        Ok(respond(&self.0.tasks, async move |outbox| {
            let _place = place;
            while let Some(data) = content.try_next().await? {
                outbox.send(DownloadRunOutputResponse { data }).await?;
            }
            Ok(())
        }))
    }

    async fn approve_runs(
        &self,
        request: Request<ApproveRunsRequest>,
    ) -> Reply<ApproveRunsResponse> {
        let (caller, request) = Caller::of(request)?;
        let runs = match request
            .which
            .ok_or_else(|| error!(InvalidArgument, "name a run or a session"))?
        {
            Which::Id(id) => vec![self.0.approve_run(&caller, &id).await?],
            Which::Session(name) => self.0.approve_runs_of(&caller, &name).await?,
        };
        Ok(Response::new(ApproveRunsResponse { runs }))
    }

    async fn reject_run(&self, request: Request<RejectRunRequest>) -> Reply<RejectRunResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(RejectRunResponse {
            run: Some(self.0.reject_run(&caller, &request.id).await?),
        }))
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> Reply<CancelRunResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(CancelRunResponse {
            run: Some(self.0.cancel_run(&caller, &request.id).await?),
        }))
    }
}
