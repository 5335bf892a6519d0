//! A tenant's webhook, and requests to it as Standard Webhooks lays them down.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use borrowser_proto::GetWebhookResponse;
use borrowser_shared::{
    Result,
    auth::Caller,
    clock, error, fail,
    hosts::parse_site,
    ids::{RequestId, TenantId},
    seal::{Key, Place},
    secret::Secret,
    trust::Trust,
    web,
};
use hmac::{Hmac, KeyInit, Mac};
use http::{Request, header};
use serde_json::Value;
use sha2::Sha256;
use url::Url;

use super::Notice;
use crate::Harness;

pub(super) const SEND_TIMEOUT: Duration = Duration::from_secs(15);

impl Harness {
    /// Returns the new signing secret, which is empty if the webhook was removed.
    pub(crate) async fn set_webhook(&self, caller: &Caller, url: &str) -> Result<Secret> {
        let tenant = &caller.tenant;
        if url.is_empty() {
            self.vault.record_action(caller, "webhook.remove", "", "").await?;
            for delete in [
                "DELETE FROM webhooks WHERE tenant_id = $1",
                "DELETE FROM notices WHERE tenant_id = $1",
            ] {
                sqlx::query(delete).bind(tenant).execute(self.db.write()).await?;
            }
            return Ok(String::new().into());
        }
        // The usual message would repeat the URL, which may be a secret.
        let url = parse_site(url).map_err(|_| {
            error!(
                InvalidArgument,
                "a webhook is an http or https URL with no user or password in it"
            )
        })?;
        let key = Key::generate();
        self.vault
            .record_action(caller, "webhook.set", "", &url.origin().ascii_serialization())
            .await?;
        let sealed =
            self.key.seal(&place(tenant), [key.expose(), url.as_str().as_bytes()].concat())?;
        let set = sqlx::query(
            "INSERT INTO webhooks VALUES ($1, $2) ON CONFLICT (tenant_id) DO UPDATE SET sealed = $2",
        );
        set.bind(tenant).bind(sealed).execute(self.db.write()).await?;
        let retry = sqlx::query(
            "UPDATE notices SET due_at = $2 WHERE tenant_id = $1 AND due_at IS NOT NULL",
        );
        retry.bind(tenant).bind(clock::now()).execute(self.db.write()).await?;
        Ok(format!("whsec_{}", key.to_text().expose()).into())
    }

    pub(crate) async fn get_webhook(&self, tenant: &TenantId) -> Result<GetWebhookResponse> {
        let origin = self.webhook(tenant).await?.map(|(_, url)| url.origin().ascii_serialization());
        let query = sqlx::query_as(
            "SELECT COUNT(*), COALESCE(MAX(last_error), '') FROM notices WHERE tenant_id = $1 AND due_at IS NOT NULL",
        );
        let (pending, last_error): (i64, _) = query.bind(tenant).fetch_one(self.db.read()).await?;
        Ok(GetWebhookResponse {
            origin: origin.unwrap_or_default(),
            pending: pending as u32,
            last_error,
        })
    }

    pub(crate) async fn test_webhook(&self, tenant: &TenantId) -> Result<()> {
        let notice = Notice::test(RequestId::generate());
        self.post_notice(tenant, &notice.id(), notice.payload()).await
    }

    pub(super) async fn post_notice(
        &self,
        tenant: &TenantId,
        id: &str,
        mut payload: Value,
    ) -> Result<()> {
        let Some((key, url)) = self.webhook(tenant).await? else {
            fail!(NotFound, "there is no webhook; `borrowser webhook set URL` makes one");
        };
        let link = &mut payload["data"]["url"];
        *link = format!("{}{}", self.web.url, link.as_str().unwrap_or_default()).into();
        let (body, time) = (payload.to_string(), clock::now() / 1000);
        let request = Request::post(url.as_str())
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", signature(key.expose(), id, time, &body)?)
            .body(body.into())
            .map_err(|_| {
                error!(InvalidArgument, "the webhook's URL is not usable; set it again")
            })?;
        let failed = |why| {
            error!(
                WebhookFailed,
                "{} did not take the notice ({why}); check the webhook",
                url.origin().ascii_serialization()
            )
        };
        // A tenant chooses the URL, so it reaches no more than that tenant's browsers could.
        let allowed = |address| self.ceiling.allows(address);
        match web::send_within(request, SEND_TIMEOUT, Trust::System, allowed).await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(failed(format!("status {}", response.status().as_u16()))),
            Err(failure) => Err(failed(failure.to_string())),
        }
    }

    async fn webhook(&self, tenant: &TenantId) -> Result<Option<(Key, Url)>> {
        let query = sqlx::query_scalar("SELECT sealed FROM webhooks WHERE tenant_id = $1");
        let Some(sealed) = query.bind(tenant).fetch_optional(self.db.read()).await? else {
            return Ok(None);
        };
        let opened = self.key.open(&place(tenant), sealed).and_then(|bytes| {
            let (key, url) = bytes.split_at_checked(32)?;
            Key::from_slice(key).zip(std::str::from_utf8(url).ok()?.parse().ok())
        });
        opened
            .map(Some)
            .ok_or_else(|| error!(DataDamaged, "the stored webhook is damaged; set it again"))
    }
}

fn signature(key: &[u8], id: &str, time: i64, body: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key).map_err(|cause| error!(Internal, "{cause}"))?;
    let tag = mac.chain_update(format!("{id}.{time}.{body}")).finalize();
    Ok(format!("v1,{}", STANDARD.encode(tag.into_bytes())))
}

fn place(tenant: &TenantId) -> Place {
    Place::new(&["borrowser 1 webhook", tenant.as_str()])
}
