use borrowser_proto::{
    borrow_request::Action, borrow_service_client::BorrowServiceClient,
    borrow_service_server::BorrowService, *,
};
use borrowser_shared::{
    Result,
    auth::Caller,
    fail,
    grpc::{Link, ResponseStream, next_message, respond, to_the_end},
    ids::{InstanceId, RequestId},
};
use futures::{StreamExt, stream};
use http::HeaderMap;
use tonic::{Request, Response, Streaming, metadata::MetadataValue};

use super::{Api, Reply, borrow_stream};
use crate::{
    borrow::{Found, Terms},
    peers::FORWARDED,
};

const OWNER_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

#[tonic::async_trait]
impl BorrowService for Api {
    type BorrowStream = ResponseStream<BorrowResponse>;

    async fn borrow(
        &self,
        request: Request<Streaming<BorrowRequest>>,
    ) -> Reply<Self::BorrowStream> {
        let (headers, lease) = (request.metadata().as_ref().clone(), self.0.settings.borrow_lease);
        let ((caller, mut messages), harness) = (Caller::of(request)?, self.0.clone());
        let first = next_message(&mut messages).await?;
        let opening = to_the_end(&self.0.tasks, async move {
            match first.action {
                Some(Action::Start(start)) => {
                    let terms = Terms::of_client(&caller, &start, Some(lease))?;
                    harness.start_borrow(caller, terms, &RequestId::parse(&start.request_id)?).await
                }
                Some(Action::Attach(id)) => harness.borrow_to_attach(&caller, &id).await,
                _ => fail!(InvalidArgument, "a Borrow stream begins with `start` or `attach`"),
            }
        });
        match opening.await?.into_inner() {
            Found::Here(live) => Ok(respond(&self.0.tasks, async move |outbox| {
                borrow_stream::serve(&live, lease, messages, &outbox).await
            })),
            Found::Elsewhere(owner, borrow) => {
                let attach = BorrowRequest { action: Some(Action::Attach(borrow.id)) };
                let rest = messages.scan((), |(), message| std::future::ready(message.ok()));
                let relayed = forwarded(stream::iter([attach]).chain(rest));
                let events = self.client_of(&owner, &headers).await?.borrow(relayed).await?;
                Ok(Response::new(events.into_inner().boxed()))
            }
        }
    }

    async fn get_borrow(&self, request: Request<GetBorrowRequest>) -> Reply<GetBorrowResponse> {
        let (headers, (caller, request)) =
            (request.metadata().as_ref().clone(), Caller::of(request)?);
        let found = self.0.borrow_to_read(&caller, &request.id).await?;
        // Its owner knows its latest notices, but SQL will do if that harness has died.
        if let Found::Elsewhere(owner, _) = &found
            && let Ok(mut owner) = self.client_of(owner, &headers).await
            && let Ok(Ok(fresh)) =
                tokio::time::timeout(OWNER_PATIENCE, owner.get_borrow(forwarded(request))).await
        {
            return Ok(Response::new(fresh.into_inner()));
        }
        Ok(Response::new(GetBorrowResponse { borrow: Some(found.borrow()) }))
    }

    async fn list_borrows(
        &self,
        request: Request<ListBorrowsRequest>,
    ) -> Reply<ListBorrowsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.list_borrows(&caller, request).await?))
    }

    async fn end_borrow(&self, request: Request<EndBorrowRequest>) -> Reply<EndBorrowResponse> {
        let (headers, (caller, request)) =
            (request.metadata().as_ref().clone(), Caller::of(request)?);
        Ok(Response::new(match self.0.borrow_to_oversee(&caller, &request.id, "ending").await? {
            Found::Here(live) => {
                live.request_end(EndCause::Operator, Verdict::Keep);
                EndBorrowResponse { borrow: Some(live.ended().await) }
            }
            Found::Elsewhere(owner, _) => self
                .client_of(&owner, &headers)
                .await?
                .end_borrow(forwarded(request))
                .await?
                .into_inner(),
        }))
    }
}

impl Api {
    async fn client_of(
        &self,
        owner: &InstanceId,
        headers: &HeaderMap,
    ) -> Result<BorrowServiceClient<Link>> {
        self.0.link_to(owner, headers).await.map(BorrowServiceClient::new)
    }
}

fn forwarded<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert(FORWARDED, MetadataValue::from_static("1"));
    request
}
