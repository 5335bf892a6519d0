//! `tenant`, `token`, `key` and `audit`.

use borrowser_proto::*;
use borrowser_shared::{Result, clock};
use serde_json::json;

use crate::{
    args::{AuditArgs, KeyCommand, TenantArgs, TenantCommand, TokenCommand},
    client::{Client, pages},
    output::{self, Output, count},
    views,
};

pub async fn tenant(client: &Client, output: Output, command: TenantCommand) -> Result<()> {
    let mut access = client.access();
    match command {
        TenantCommand::Create(TenantArgs { name, max_browsers, max_bytes }) => {
            let request = CreateTenantRequest {
                name,
                max_browsers: max_browsers.unwrap_or(0),
                max_bytes: max_bytes.unwrap_or_default().0,
            };
            output.details(&views::tenant(
                &access.create_tenant(request).await?.into_inner().tenant.unwrap_or_default(),
            ));
        }
        TenantCommand::Set(TenantArgs { name, max_browsers, max_bytes }) => {
            let request =
                UpdateTenantRequest { name, max_browsers, max_bytes: max_bytes.map(|size| size.0) };
            output.details(&views::tenant(
                &access.update_tenant(request).await?.into_inner().tenant.unwrap_or_default(),
            ));
        }
        TenantCommand::Ls => {
            let tenants = pages(usize::MAX, async |page_size, page_token| {
                let page = access
                    .list_tenants(ListTenantsRequest { page_size, page_token })
                    .await?
                    .into_inner();
                Ok((page.tenants, page.next_page_token))
            });
            output.list(
                tenants.await?.iter().map(views::tenant),
                &["name", "stored_bytes", "max_bytes", "max_browsers"],
                "no tenants",
            );
        }
        TenantCommand::Rm { name } => {
            access.delete_tenant(DeleteTenantRequest { name: name.clone() }).await?;
            output.say(&json!({"removed": name}), format_args!("removed tenant '{name}'"));
        }
    }
    Ok(())
}

pub async fn token(client: &Client, output: Output, command: TokenCommand) -> Result<()> {
    let mut access = client.access();
    match command {
        TokenCommand::Create { name, role, session, expires, tenant } => {
            let request = CreateTokenRequest {
                name,
                tenant: tenant.unwrap_or_default(),
                role: Role::from(role).into(),
                session_patterns: session,
                lifetime: expires.and_then(clock::to_proto),
            };
            let CreateTokenResponse { token, secret } =
                access.create_token(request).await?.into_inner();
            let token = token.unwrap_or_default();
            let mut value = views::token(&token);
            value["secret"] = secret.as_str().into();
            output.say(&value, secret);
            output::note(format_args!(
                "the secret is shown only now; `borrowser token revoke {}` ends it",
                token.id
            ));
        }
        TokenCommand::Ls { tenant } => {
            let tokens = pages(usize::MAX, async |page_size, page_token| {
                let request = ListTokensRequest {
                    tenant: tenant.clone().unwrap_or_default(),
                    page_size,
                    page_token,
                };
                let page = access.list_tokens(request).await?.into_inner();
                Ok((page.tokens, page.next_page_token))
            });
            let columns =
                ["id", "name", "role", "sessions", "created_at", "expires_at", "revoked_at"];
            output.list(
                tokens.await?.iter().map(views::token),
                &columns,
                "no tokens yet; `borrowser token create` makes one",
            );
        }
        TokenCommand::Revoke { id } => {
            access.revoke_token(RevokeTokenRequest { id: id.clone() }).await?;
            output.say(&json!({"revoked": id}), format_args!("revoked token {id}"));
        }
    }
    Ok(())
}

pub async fn key(client: &Client, output: Output, command: KeyCommand) -> Result<()> {
    let mut keys = client.keys();
    match command {
        KeyCommand::Ls => {
            let all = pages(usize::MAX, async |page_size, page_token| {
                let page =
                    keys.list_keys(ListKeysRequest { page_size, page_token }).await?.into_inner();
                Ok((page.keys, page.next_page_token))
            });
            output.list(
                all.await?.iter().map(views::key),
                &["id", "primary", "sessions"],
                "no master keys",
            );
        }
        KeyCommand::Rotate => {
            let (mut steps, mut last) = (
                keys.rotate_key(RotateKeyRequest {}).await?.into_inner(),
                RotateKeyResponse::default(),
            );
            while let Some(step) = steps.message().await? {
                last = step;
            }
            let RotateKeyResponse { key_id, rewrapped } = last;
            let sentence = format!(
                "rewrapped {} under master key {key_id}; back that key up",
                count(rewrapped, "data key")
            );
            output.say(&json!({"id": key_id, "rewrapped": rewrapped}), sentence);
        }
        KeyCommand::Retire { id } => {
            keys.retire_key(RetireKeyRequest { id: id.clone() }).await?;
            output.say(
                &json!({"retired": id}),
                format_args!("retired master key {id}; only older backups still need it"),
            );
        }
    }
    Ok(())
}

pub async fn audit(client: &Client, output: Output, args: AuditArgs) -> Result<()> {
    let filter = ListAuditEventsRequest {
        session: args.session.unwrap_or_default(),
        actor: args.actor.unwrap_or_default(),
        action: args.action.unwrap_or_default(),
        since: args.since.map(|age| clock::timestamp(clock::before(age))),
        denied_only: args.denied,
        ..ListAuditEventsRequest::default()
    };
    let events = pages(args.limit, async |page_size, page_token| {
        let page = client
            .audit()
            .list_audit_events(ListAuditEventsRequest { page_size, page_token, ..filter.clone() })
            .await?
            .into_inner();
        Ok((page.events, page.next_page_token))
    });
    let columns = ["at", "actor", "action", "session", "version", "denied", "detail"];
    output.list(events.await?.iter().map(views::audit_event), &columns, "no events match");
    Ok(())
}
