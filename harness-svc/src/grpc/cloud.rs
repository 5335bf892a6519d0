use borrowser_proto::{cloud_service_server::CloudService, *};
use borrowser_shared::{auth::Caller, error, grpc::to_the_end, paging::Page};
use tonic::{Request, Response};

use super::{Api, Reply};
use crate::cloud::Order;

#[tonic::async_trait]
impl CloudService for Api {
    async fn list_cloud_records(
        &self,
        request: Request<ListCloudRecordsRequest>,
    ) -> Reply<ListCloudRecordsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(
            self.0
                .list_cloud_records(&caller, Page::new(request.page_size, &request.page_token)?)
                .await?,
        ))
    }

    async fn sweep_cloud(&self, request: Request<SweepCloudRequest>) -> Reply<SweepCloudResponse> {
        self.0.sweep_cloud(&Caller::of(request)?.0).await?;
        Ok(Response::new(SweepCloudResponse {}))
    }

    async fn adopt_cloud_record(
        &self,
        request: Request<AdoptCloudRecordRequest>,
    ) -> Reply<AdoptCloudRecordResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(AdoptCloudRecordResponse {
            remaining: self.0.adopt(&caller, &request.record).await?,
        }))
    }

    async fn set_provider_key(
        &self,
        request: Request<SetProviderKeyRequest>,
    ) -> Reply<SetProviderKeyResponse> {
        let (caller, request) = Caller::of(request)?;
        self.0.set_provider_key(&caller, request.provider(), request.api_key.into()).await?;
        Ok(Response::new(SetProviderKeyResponse {}))
    }

    async fn check_provider(
        &self,
        request: Request<CheckProviderRequest>,
    ) -> Reply<CheckProviderResponse> {
        let ((caller, request), harness) = (Caller::of(request)?, self.0.clone());
        let order = Order::parse(request.cloud.as_ref(), Some(std::time::Duration::from_secs(60)))?;
        let order = order.ok_or_else(|| {
            error!(
                InvalidArgument,
                "name a cloud provider; `borrowser doctor` checks the local one"
            )
        })?;
        to_the_end(&self.0.tasks, async move { harness.check_provider(&caller, &order).await })
            .await
    }
}
