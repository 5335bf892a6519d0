//! One cloud browser, from its record to its stop.

use borrowser_proto::{CheckProviderResponse, Provider};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    clock::{self, Millis},
    cloud_record::RecordLine,
    error, failpoint,
    ids::TenantId,
    secret::{Secret, random_bytes},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Held, Order,
    account::{Account, Trouble},
    ledger::{Attempts, Owner, Record},
};
use crate::{Harness, browser::Remote};

/// End it with [`Rental::give_back`]. One that is dropped is left to recovery.
pub struct Rental {
    harness: Harness,
    account: Account,
    record: Record,
    browser_id: Option<String>,
    _in_use: Option<Held>,
}

impl Harness {
    /// Returns the browser with its CDP URL. Do not cancel this: a create must be heard out.
    pub(crate) async fn rent(
        &self,
        tenant: &TenantId,
        borrow: &str,
        order: &Order,
    ) -> Result<(Rental, Secret)> {
        let (account, key) = (self.account(tenant, order.provider).await?, new_key());
        let (bodies, line) =
            (order.bodies(&key)?, RecordLine { browser_id: None, key: Some(key.clone()) });
        let record = Record {
            borrow: borrow.into(),
            ..self.new_cloud_record(&key, &line, tenant, order.provider, &account)?
        };
        let mut rental = Rental {
            harness: self.clone(),
            account,
            record,
            browser_id: None,
            _in_use: self.cloud.in_use.hold(&key),
        };

        failpoint::reached("cloud.before_record");
        self.save_cloud_record(&rental.record).await.map_err(|error| {
            error.during("no cloud browser was asked for, as it could not be recorded")
        })?;
        failpoint::reached("cloud.after_record");
        let created = rental.create(bodies).await;
        failpoint::reached("cloud.after_reply");
        if let Err(Trouble { harmless: true, error, .. }) = created {
            report(self.delete_cloud_record(&rental.record).await);
            return Err(error);
        }
        rental.record.settles_at = Some(self.settling_time());
        match rental.enrich(created).await {
            Ok(url) => Ok((rental, url)),
            Err(error) => {
                rental.give_back().await;
                Err(error)
            }
        }
    }

    pub(super) fn new_cloud_record(
        &self,
        key: &str,
        line: &RecordLine,
        tenant: &TenantId,
        provider: Provider,
        account: &Account,
    ) -> Result<Record> {
        Ok(Record {
            key: key.into(),
            text: line.to_text(),
            provider,
            tenant: tenant.clone(),
            borrow: String::new(),
            credential: account.fingerprint(),
            sealed_credential: self.seal_account(key, account)?,
            owner: Owner::Alive,
            settles_at: None,
            created_at: clock::now(),
            attempts: Attempts::default(),
        })
    }

    /// By when a create that was sent up to now has surely made its browser, if it ever will.
    pub(super) fn settling_time(&self) -> Millis {
        clock::after(self.settings.cloud_create_timeout + self.settings.cloud_margin)
    }

    /// Goes through all that a borrow and its recovery need of a provider.
    pub(crate) async fn check_provider(
        &self,
        caller: &Caller,
        order: &Order,
    ) -> Result<CheckProviderResponse> {
        let deadline = Instant::now() + clock::WAIT_DEFAULT;
        let _slot = self.cloud.slots.take(&caller.tenant, deadline, || None, drop).await?;
        self.vault.record_action(caller, "cloud.check", "", order.provider.as_str_name()).await?;
        let (rental, url) = self.rent(&caller.tenant, "", order).await?;
        let (account, browser_id) =
            (rental.account.clone(), rental.browser_id.clone().unwrap_or_default());
        let key = rental.record.key.clone();
        let remote = Remote::connect(rental, &url, drop).await?;
        let (found, browser) =
            (account.adapter.look_up(&account, &key).await, remote.product.clone());
        if let Some(why) = remote.give_back().await {
            return Err(why);
        }
        if !found?.iter().any(|found| account.id_of(found).is_ok_and(|id| id == browser_id)) {
            return Err(account.failed(
                "did not show the new browser under its key, as recovery after a crash would need",
            ));
        }
        Ok(CheckProviderResponse { browser, browser_id })
    }
}

impl Rental {
    /// Another body is sent only after an outright refusal, never when a create's fate is unknown.
    async fn create(&self, bodies: Vec<Value>) -> Result<Value, Trouble> {
        let mut created = Err(Trouble {
            harmless: true,
            ..error!(Internal, "there is nothing to ask for").into()
        });
        for body in bodies {
            created = self.account.create(body, self.harness.settings.cloud_create_timeout).await;
            if !matches!(created, Err(Trouble { status: Some(400 | 403 | 422), .. })) {
                break;
            }
        }
        created
    }

    /// The id is made durable before anything else in the reply is judged.
    async fn enrich(&mut self, created: Result<Value, Trouble>) -> Result<Secret> {
        let browser = created?;
        self.browser_id = Some(self.account.id_of(&browser)?);
        self.record.text =
            RecordLine { browser_id: self.browser_id.clone(), key: Some(self.record.key.clone()) }
                .to_text();
        self.harness
            .save_cloud_record(&self.record)
            .await
            .map_err(|error| error.during("the cloud browser's id could not be recorded"))?;
        failpoint::reached("cloud.after_enrich");
        self.account.cdp_url_of(&browser)
    }

    pub fn failed(&self, what: &str) -> Error {
        self.account.failed(what)
    }

    /// What the provider says of a browser whose connection has dropped.
    pub async fn why_gone(&self) -> Error {
        let browser =
            self.account.browser(self.browser_id.as_deref().unwrap_or(&self.record.key)).await;
        let browser = browser.ok().flatten().unwrap_or_default();
        let said: Vec<_> = ["status", "releaseReason"]
            .iter()
            .filter_map(|field| browser[field].as_str())
            .collect();
        let said = if said.is_empty() {
            "it gave no reason".into()
        } else {
            said.join(", ").escape_debug().to_string()
        };
        let name = self.account.adapter.facts().name;
        error!(
            BrowserCrashed,
            "the browser at {name} went away ({said}), so its state was not stored; borrow again"
        )
    }

    /// Stops the browser. If that fails the record is disowned, and this says why.
    pub async fn give_back(self) -> Option<Error> {
        let Self { harness, account, mut record, _in_use: in_use, .. } = self;
        failpoint::reached("cloud.before_stop");
        record.owner = Owner::Gone;
        let stopped = harness.stop_browsers_of(&record, &account).await;
        failpoint::reached("cloud.after_stop");
        let failure = if let Ok(true) = stopped {
            // By key alone, since the row may be one that could not be enriched.
            let delete = sqlx::query("DELETE FROM cloud_records WHERE key = $1").bind(&record.key);
            report(delete.execute(harness.db.write()).await.map(drop).map_err(Error::from));
            None
        } else {
            let trouble = stopped.err();
            record.attempts.note(trouble.as_ref(), Owner::Gone);
            report(
                harness.save_cloud_record(&record).await.and(harness.save_attempts(&record).await),
            );
            Some(
                trouble
                    .map_or_else(|| account.failed("does not show the browser yet"), Error::from),
            )
        };
        drop(in_use);
        harness.cloud.recover_soon.notify_one();
        failure
    }
}

fn report(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!(%error, "a cloud record is left to recovery");
    }
}

/// A version 4 UUID, which is what Browser Use and Steel require.
fn new_key() -> String {
    uuid::Builder::from_random_bytes(random_bytes()).into_uuid().to_string()
}
