//! Providers' keys: a tenant's own, or else the harness's.

use borrowser_proto::Provider;
use borrowser_shared::{
    Result, auth::Caller, error, fail, ids::TenantId, process::required, seal::Place,
    secret::Secret,
};

use super::{account::Account, providers};
use crate::Harness;

impl Harness {
    pub(super) async fn account(&self, tenant: &TenantId, provider: Provider) -> Result<Account> {
        let adapter = providers::of(provider)?;
        let (facts, query) = (
            adapter.facts(),
            sqlx::query_scalar(
                "SELECT sealed FROM provider_keys WHERE tenant_id = $1 AND provider = $2",
            ),
        );
        let api_key = match query.bind(tenant).bind(provider as i64).fetch_optional(self.db.read()).await? {
            Some(sealed) => self.open_text(&tenant_place(tenant, provider), sealed)?,
            None => required(&format!("{}_API_KEY", facts.variables)).map(|key| key.trim().to_owned().into()).map_err(|_| {
                error!(
                    ProviderKeyMissing,
                    "there is no key for {}; give one to `borrowser cloud key set`, or restart the server with {}_API_KEY",
                    facts.name,
                    facts.variables
                )
            })?,
        };
        let base_url =
            required(&format!("{}_BASE_URL", facts.variables)).unwrap_or(facts.base_url.into());
        Ok(Account { adapter, base_url: base_url.trim().trim_end_matches('/').to_owned(), api_key })
    }

    pub(crate) async fn set_provider_key(
        &self,
        caller: &Caller,
        provider: Provider,
        key: Secret,
    ) -> Result<()> {
        let (name, key) = (providers::of(provider)?.facts().name, key.expose().trim());
        if key.len() > 4096 || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            fail!(InvalidArgument, "the key has a space or a stray character; copy it again");
        }
        let (action, query) = match key {
            "" => (
                "cloud.key.remove",
                sqlx::query("DELETE FROM provider_keys WHERE tenant_id = $1 AND provider = $2"),
            ),
            _ => (
                "cloud.key.set",
                sqlx::query(
                    "INSERT INTO provider_keys VALUES ($1, $2, $3) ON CONFLICT (tenant_id, provider) DO UPDATE SET sealed = $3",
                ),
            ),
        };
        let mut query = query.bind(&caller.tenant).bind(provider as i64);
        if !key.is_empty() {
            query = query.bind(self.key.seal(&tenant_place(&caller.tenant, provider), key.into())?);
        }
        self.vault.record_action(caller, action, "", name).await?;
        query.execute(self.db.write()).await?;
        Ok(())
    }

    /// Each record has its own copy, so recovery has the key even after it is gone from the
    /// environment or the tenant.
    pub(super) fn seal_account(&self, record: &str, account: &Account) -> Result<Vec<u8>> {
        self.key.seal(
            &record_place(record),
            format!("{}\n{}", account.base_url, account.api_key.expose()).into(),
        )
    }

    pub(super) fn open_account(
        &self,
        record: &str,
        provider: Provider,
        sealed: Vec<u8>,
    ) -> Result<Account> {
        let text = self.open_text(&record_place(record), sealed)?;
        let (base_url, api_key) = text.expose().split_once('\n').unwrap_or_default();
        Ok(Account {
            adapter: providers::of(provider)?,
            base_url: base_url.into(),
            api_key: api_key.to_owned().into(),
        })
    }

    fn open_text(&self, place: &Place, sealed: Vec<u8>) -> Result<Secret> {
        let text = self.key.open(place, sealed).and_then(|bytes| String::from_utf8(bytes).ok());
        text.map(Secret::from)
            .ok_or_else(|| error!(DataDamaged, "a stored provider key is damaged; set it again"))
    }
}

fn tenant_place(tenant: &TenantId, provider: Provider) -> Place {
    Place::new(&["borrowser 1 provider key", tenant.as_str(), provider.as_str_name()])
}

fn record_place(record: &str) -> Place {
    Place::new(&["borrowser 1 cloud record", record])
}
