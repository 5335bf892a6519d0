use borrowser_proto::{session_service_server::SessionService, *};
use borrowser_shared::{
    auth::Caller,
    grpc::{ResponseStream, respond},
    ids::RequestId,
    paging::Page,
};
use tonic::{Request, Response};

use super::{Api, Reply};

#[tonic::async_trait]
impl SessionService for Api {
    async fn create_session(
        &self,
        request: Request<CreateSessionRequest>,
    ) -> Reply<CreateSessionResponse> {
        let (caller, request) = Caller::of(request)?;
        let (policy, id) =
            (request.policy.unwrap_or_default(), RequestId::parse(&request.request_id)?);
        let session = self.0.create_session(&caller, &request.name, &policy, &id).await?;
        Ok(Response::new(CreateSessionResponse { session: Some(session.to_proto()) }))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<GetSessionResponse> {
        let (caller, request) = Caller::of(request)?;
        let session = self.0.session(&caller, &request.name).await?;
        let cookies = self.0.cookie_summary(&session).await?;
        Ok(Response::new(GetSessionResponse { session: Some(session.to_proto()), cookies }))
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Reply<ListSessionsResponse> {
        let (caller, request) = Caller::of(request)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        Ok(Response::new(self.0.list_sessions(&caller, page, request.not_ready_only).await?))
    }

    async fn update_session(
        &self,
        request: Request<UpdateSessionRequest>,
    ) -> Reply<UpdateSessionResponse> {
        let (caller, request) = Caller::of(request)?;
        let session = self
            .0
            .update_session(&caller, &request.name, &request.policy.unwrap_or_default())
            .await?;
        Ok(Response::new(UpdateSessionResponse { session: Some(session.to_proto()) }))
    }

    async fn delete_session(
        &self,
        request: Request<DeleteSessionRequest>,
    ) -> Reply<DeleteSessionResponse> {
        let (caller, request) = Caller::of(request)?;
        self.0.delete_session(&caller, &request.name).await?;
        Ok(Response::new(DeleteSessionResponse {}))
    }

    type WatchSessionsStream = ResponseStream<WatchSessionsResponse>;

    async fn watch_sessions(
        &self,
        request: Request<WatchSessionsRequest>,
    ) -> Reply<Self::WatchSessionsStream> {
        let ((caller, request), vault) = (Caller::of(request)?, self.0.clone());
        let only =
            (!request.name.is_empty()).then(|| caller.session_name(&request.name)).transpose()?;
        Ok(respond(&self.0.tasks, async move |outbox| {
            vault.watch(caller, only, request.after_position, outbox).await
        }))
    }
}
