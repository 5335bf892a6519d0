use borrowser_proto::{operator_service_server::OperatorService, *};
use borrowser_shared::auth::{self, Caller};
use tonic::{Request, Response};

use super::{Api, Reply};

#[tonic::async_trait]
impl OperatorService for Api {
    async fn open_login_window(
        &self,
        request: Request<OpenLoginWindowRequest>,
    ) -> Reply<OpenLoginWindowResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.open_window(caller, request).await?))
    }

    async fn create_login_link(
        &self,
        request: Request<CreateLoginLinkRequest>,
    ) -> Reply<CreateLoginLinkResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.0.create_login_link(&caller, request).await?))
    }

    async fn create_console_link(
        &self,
        request: Request<CreateConsoleLinkRequest>,
    ) -> Reply<CreateConsoleLinkResponse> {
        let token = auth::bearer(request.metadata().as_ref())?;
        Ok(Response::new(CreateConsoleLinkResponse {
            url: self.0.create_console_link(&token).await?,
        }))
    }

    async fn set_webhook(&self, request: Request<SetWebhookRequest>) -> Reply<SetWebhookResponse> {
        let (caller, request) = Caller::of(request)?;
        let secret = self.0.set_webhook(&caller, &request.url).await?;
        Ok(Response::new(SetWebhookResponse { secret: secret.expose().into() }))
    }

    async fn get_webhook(&self, request: Request<GetWebhookRequest>) -> Reply<GetWebhookResponse> {
        Ok(Response::new(self.0.get_webhook(&Caller::of(request)?.0.tenant).await?))
    }

    async fn test_webhook(
        &self,
        request: Request<TestWebhookRequest>,
    ) -> Reply<TestWebhookResponse> {
        self.0.test_webhook(&Caller::of(request)?.0.tenant).await?;
        Ok(Response::new(TestWebhookResponse {}))
    }
}
