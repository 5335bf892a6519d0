use borrowser_proto::{
    access_service_server::AccessService, audit_service_server::AuditService,
    key_service_server::KeyService, *,
};
use borrowser_shared::{
    auth::Caller,
    grpc::{ResponseStream, respond},
    ids::{Name, TokenId},
    paging::Page,
};
use tonic::{Request, Response};

use super::{Api, Reply};

#[tonic::async_trait]
impl AccessService for Api {
    async fn who_am_i(&self, request: Request<WhoAmIRequest>) -> Reply<WhoAmIResponse> {
        Ok(Response::new(self.0.identify(&Caller::of(request)?.0.voucher).await?))
    }

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.create_token(&caller, request).await?))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        let (caller, request) = Caller::of(request)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        Ok(Response::new(self.0.list_tokens(&caller, &request.tenant, page).await?))
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        let (caller, request) = Caller::of(request)?;
        self.0.revoke_token(&caller, &TokenId::parse(&request.id)?).await?;
        Ok(Response::new(RevokeTokenResponse {}))
    }

    async fn create_tenant(
        &self,
        request: Request<CreateTenantRequest>,
    ) -> Reply<CreateTenantResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(CreateTenantResponse {
            tenant: Some(self.0.create_tenant(&caller, request).await?),
        }))
    }

    async fn update_tenant(
        &self,
        request: Request<UpdateTenantRequest>,
    ) -> Reply<UpdateTenantResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(UpdateTenantResponse {
            tenant: Some(self.0.update_tenant(&caller, request).await?),
        }))
    }

    async fn list_tenants(
        &self,
        request: Request<ListTenantsRequest>,
    ) -> Reply<ListTenantsResponse> {
        let request = request.into_inner();
        Ok(Response::new(
            self.0.list_tenants(Page::new(request.page_size, &request.page_token)?).await?,
        ))
    }

    async fn delete_tenant(
        &self,
        request: Request<DeleteTenantRequest>,
    ) -> Reply<DeleteTenantResponse> {
        let (caller, request) = Caller::of(request)?;
        self.0.delete_tenant(&caller, &Name::parse(&request.name)?).await?;
        Ok(Response::new(DeleteTenantResponse {}))
    }
}

#[tonic::async_trait]
impl KeyService for Api {
    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Reply<ListKeysResponse> {
        let request = request.into_inner();
        Ok(Response::new(
            self.0.list_keys(Page::new(request.page_size, &request.page_token)?).await?,
        ))
    }

    type RotateKeyStream = ResponseStream<RotateKeyResponse>;

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Reply<Self::RotateKeyStream> {
        let ((caller, _), vault) = (Caller::of(request)?, self.0.clone());
        Ok(respond(&self.0.tasks, async move |outbox| vault.rotate_key(caller, outbox).await))
    }

    async fn retire_key(&self, request: Request<RetireKeyRequest>) -> Reply<RetireKeyResponse> {
        let (caller, request) = Caller::of(request)?;
        self.0.retire_key(&caller, &request.id).await?;
        Ok(Response::new(RetireKeyResponse {}))
    }
}

#[tonic::async_trait]
impl AuditService for Api {
    async fn list_audit_events(
        &self,
        request: Request<ListAuditEventsRequest>,
    ) -> Reply<ListAuditEventsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.list_audit(&caller, request).await?))
    }
}
