//! From a token, or a voucher for one, to the caller behind it.

use borrowser_proto::{Role, Token, WhoAmIResponse};
use borrowser_shared::{
    Result,
    auth::{Authenticator, Caller, Report},
    clock, fail,
    ids::DEFAULT_TENANT,
    secret::Secret,
};
use sqlx::Row;

use super::tokens;
use crate::{Vault, upkeep};

const OWNER: &str = "local";
const OWN_HARNESS: &str = "local-harness";

/// The embedded server's two identities. They exist only in its memory.
#[derive(Clone)]
pub struct LocalTokens {
    /// Given to each call that arrives on the Unix socket with no token of its own.
    pub owner: Secret,
    pub harness: Secret,
}

impl LocalTokens {
    pub fn generate() -> Self {
        Self { owner: tokens::new_secret(), harness: tokens::new_secret() }
    }
}

impl Authenticator for Vault {
    async fn authenticate(&self, token: Secret) -> Result<Caller> {
        let digest = token.digest();
        let voucher = match &self.local_tokens {
            Some(local) if local.owner.digest() == digest => OWNER.to_owned(),
            Some(local) if local.harness.digest() == digest => OWN_HARNESS.to_owned(),
            _ => digest,
        };
        self.vouched(&voucher.into()).await
    }

    async fn record(&self, denial: Report) -> Result<()> {
        self.record_reported(denial, true).await
    }
}

impl Vault {
    pub(crate) async fn vouched(&self, voucher: &Secret) -> Result<Caller> {
        self.identify(voucher).await?.try_into()
    }

    /// A voucher is the token's digest: only somebody who saw the token has it, yet it is no token.
    pub(crate) async fn identify(&self, voucher: &Secret) -> Result<WhoAmIResponse> {
        let voucher = voucher.expose();
        if self.local_tokens.is_some() && [OWNER, OWN_HARNESS].contains(&voucher) {
            return Ok(local_identity(voucher));
        }
        if let Some((upkeep::NAME, session)) = voucher.split_once(':') {
            return self.identify_upkeep(session).await;
        }
        let row = sqlx::query(
            "SELECT tokens.*, tenants.name AS tenant FROM tokens
             JOIN tenants ON tenants.id = tokens.tenant_id WHERE digest = $1",
        )
        .bind(voucher.replace('\0', ""))
        .fetch_optional(self.db.read())
        .await?;
        let Some(row) = row else {
            fail!(
                Unauthenticated,
                "the token is not known here; check BORROWSER_TOKEN and BORROWSER_URL"
            );
        };
        let token = tokens::from_row(&row, row.try_get("tenant")?)?;
        let name = &token.name;
        if token.revoke_time.is_some() {
            fail!(Unauthenticated, "token '{name}' was revoked; ask an admin for another");
        }
        if token.expire_time.is_some_and(|at| clock::from_timestamp(at) <= clock::now()) {
            fail!(Unauthenticated, "token '{name}' has expired; ask an admin for another");
        }
        Ok(WhoAmIResponse {
            token: Some(token),
            tenant_id: row.try_get("tenant_id")?,

            voucher: voucher.to_owned(),
        })
    }
}

fn local_identity(name: &str) -> WhoAmIResponse {
    let role = if name == OWNER { Role::Admin } else { Role::Harness };
    let token = Token {
        id: name.into(),
        name: name.into(),
        tenant: DEFAULT_TENANT.into(),
        role: role.into(),
        ..Token::default()
    };
    WhoAmIResponse { token: Some(token), tenant_id: DEFAULT_TENANT.into(), voucher: name.into() }
}
