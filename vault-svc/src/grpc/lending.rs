use borrowser_proto::{lending_service_server::LendingService, open_borrow_response::Event, *};
use borrowser_shared::{
    Error,
    auth::Report,
    grpc::{Outbox, ResponseStream, respond},
    ids::BorrowId,
};
use tonic::{Request, Response};

use super::{Api, Reply};
use crate::lock::Waiting;

impl Waiting for Outbox<OpenBorrowResponse> {
    fn report(&self, queued: LockQueued) {
        self.offer(OpenBorrowResponse { event: Some(Event::Waiting(queued)) });
    }

    async fn left(&self) -> Error {
        self.closed().await
    }
}

#[tonic::async_trait]
impl LendingService for Api {
    type OpenBorrowStream = ResponseStream<OpenBorrowResponse>;

    async fn open_borrow(
        &self,
        request: Request<OpenBorrowRequest>,
    ) -> Reply<Self::OpenBorrowStream> {
        let vault = self.0.clone();
        let loan = vault.authorise_borrow(request.into_inner()).await?;
        Ok(respond(&self.0.tasks, async move |outbox| {
            let grant = vault.open_borrow(&loan, &outbox).await?;
            let sent = outbox.send(OpenBorrowResponse { event: Some(Event::Opened(grant)) }).await;
            if sent.is_err() {
                vault.close_borrow(&loan.id).await?;
            }
            sent
        }))
    }

    async fn report_signed_out(
        &self,
        request: Request<ReportSignedOutRequest>,
    ) -> Reply<ReportSignedOutResponse> {
        let request = request.into_inner();
        self.0.report_signed_out(request.grant.into(), request.by_check).await?;
        Ok(Response::new(ReportSignedOutResponse {}))
    }

    async fn close_borrow(
        &self,
        request: Request<CloseBorrowRequest>,
    ) -> Reply<CloseBorrowResponse> {
        let id = BorrowId::parse(&request.get_ref().borrow_id)?;
        Ok(Response::new(match request.get_ref().lock_only {
            true => self.0.unlock_borrow(&id).await?.unwrap_or_default(),
            false => self.0.close_borrow(&id).await?,
        }))
    }

    async fn inspect_session(
        &self,
        request: Request<InspectSessionRequest>,
    ) -> Reply<InspectSessionResponse> {
        let request = request.into_inner();
        let caller = self.0.vouched(&request.voucher.into()).await?;
        if request.name.is_empty() {
            return Ok(Response::new(InspectSessionResponse::default()));
        }
        let session = self.0.session(&caller, &request.name).await?;
        if request.require_ready {
            crate::lending::check_ready(&session)?;
        }
        Ok(Response::new(InspectSessionResponse {
            session: Some(session.to_proto()),
            proxy_url: self.0.proxy_url(&session)?,
        }))
    }

    async fn allow_host(&self, request: Request<AllowHostRequest>) -> Reply<AllowHostResponse> {
        let AllowHostRequest { voucher, name, host } = request.into_inner();
        let caller = self.0.vouched(&voucher.into()).await?;
        caller.require_role(Role::Operator, "allowing a host")?;
        self.0
            .update_session(
                &caller,
                &name,
                &PolicyChange { allow_hosts: vec![host], ..Default::default() },
            )
            .await?;
        Ok(Response::new(AllowHostResponse {}))
    }

    async fn claim_check(&self, request: Request<ClaimCheckRequest>) -> Reply<ClaimCheckResponse> {
        Ok(Response::new(self.0.claim_check(request.get_ref().peek).await?))
    }

    async fn list_standby_sessions(
        &self,
        request: Request<ListStandbySessionsRequest>,
    ) -> Reply<ListStandbySessionsResponse> {
        let sessions = self.0.standby_sessions(request.get_ref().limit).await?;
        Ok(Response::new(ListStandbySessionsResponse { sessions }))
    }

    async fn record_event(
        &self,
        request: Request<RecordEventRequest>,
    ) -> Reply<RecordEventResponse> {
        let RecordEventRequest { voucher, action, detail, session, denied } = request.into_inner();
        let caller = self.0.vouched(&voucher.into()).await.ok();
        self.0.record_reported(Report { caller, action, session, detail }, denied).await?;
        Ok(Response::new(RecordEventResponse {}))
    }
}
