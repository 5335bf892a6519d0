use borrowser_proto::{commit_version_request::Step, version_service_server::VersionService, *};
use borrowser_shared::{
    auth::Caller,
    error, fail,
    grpc::{ResponseStream, next_message, respond, to_the_end, upload},
    paging::Page,
    snapshot,
};
use futures::{StreamExt, stream};
use tonic::{Request, Response, Streaming};

use super::{Api, Reply};

#[tonic::async_trait]
impl VersionService for Api {
    async fn import_version(
        &self,
        request: Request<Streaming<ImportVersionRequest>>,
    ) -> Reply<ImportVersionResponse> {
        let ((caller, mut messages), vault) = (Caller::of(request)?, self.0.clone());
        let place = vault.admit_transfer(&caller).await?;
        let mut header = next_message(&mut messages).await?;
        let content = upload(&mut header, messages, |message| {
            (std::mem::take(&mut message.data), message.last)
        });
        to_the_end(&self.0.tasks, async move {
            let _place = place;
            vault.import(&caller, header, content).await
        })
        .await
    }

    async fn commit_version(
        &self,
        request: Request<Streaming<CommitVersionRequest>>,
    ) -> Reply<CommitVersionResponse> {
        let ((caller, mut messages), vault) = (Caller::of(request)?, self.0.clone());
        let place = vault.admit_transfer(&caller).await?;
        let Some(Step::Header(header)) = next_message(&mut messages).await?.step else {
            return Err(error!(InvalidArgument, "a commit starts with its header").into());
        };
        let parts = stream::try_unfold(messages, async |mut messages| {
            match next_message(&mut messages).await?.step {
                Some(Step::Part(part)) => Ok(Some((snapshot::part_of(part)?, messages))),
                Some(Step::Finish(_)) => Ok(None),
                _ => {
                    fail!(InvalidArgument, "after its header, a commit has parts and then `finish`")
                }
            }
        });
        let committing = async move {
            let _place = place;
            Ok(CommitVersionResponse {
                version: Some(vault.commit(&caller, header, parts.boxed()).await?),
            })
        };
        to_the_end(&self.0.tasks, committing).await
    }

    type DownloadVersionStream = ResponseStream<DownloadVersionResponse>;

    async fn download_version(
        &self,
        request: Request<DownloadVersionRequest>,
    ) -> Reply<Self::DownloadVersionStream> {
        let ((caller, request), vault) = (Caller::of(request)?, self.0.clone());
        let place = vault.admit_transfer(&caller).await?;
        let download = vault.start_download(&caller, request).await?;
        Ok(respond(&self.0.tasks, async move |outbox| {
            let _place = place;
            vault.send_download(download, outbox).await
        }))
    }

    async fn list_versions(
        &self,
        request: Request<ListVersionsRequest>,
    ) -> Reply<ListVersionsResponse> {
        let (caller, request) = Caller::of(request)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let session = self.0.session(&caller, &request.name).await?;
        Ok(Response::new(self.0.list_versions(&session, page).await?))
    }

    async fn rollback_version(
        &self,
        request: Request<RollbackVersionRequest>,
    ) -> Reply<RollbackVersionResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(RollbackVersionResponse {
            version: Some(self.0.rollback(&caller, request).await?),
        }))
    }

    type VerifyVersionsStream = ResponseStream<VerifyVersionsResponse>;

    async fn verify_versions(
        &self,
        request: Request<VerifyVersionsRequest>,
    ) -> Reply<Self::VerifyVersionsStream> {
        let ((caller, request), vault) = (Caller::of(request)?, self.0.clone());
        let only = match request.name.as_str() {
            "" => None,
            name => Some(vault.session(&caller, name).await?),
        };
        Ok(respond(&self.0.tasks, async move |outbox| vault.verify(caller, only, outbox).await))
    }
}
