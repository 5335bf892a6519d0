//! Runs in SQL. Every change to one, with its events, is a single transaction.

use std::time::Duration;

use borrowser_proto::{ListRunsRequest, Role, RunState};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    clock,
    db::{Row, Transaction},
    error, fail,
    ids::{Claim, Name, RequestId, RunId, TenantId, TokenId},
    paging::Page,
    seal::Place,
};
use prost::Message;
use sqlx::{AssertSqlSafe, Row as _};

use super::{
    archives::{self, FOLDER},
    spec::Input,
    state::{Alert, Change, Progress},
};
use crate::{Harness, notices::Notice};

const RETENTION: Duration = clock::DAY.saturating_mul(30);
const SCAN_BATCH: i64 = 500;
/// Past this many of others' runs, a page is left short.
const SCANNED_MAX: i64 = 10_000;
/// All but the input, which may be large.
const COLUMNS: &str = "sequence, id, tenant_id, token_id, state, claim, claimed_until, \
    cancel_requested, waiting_for, last_event, sealed_progress";

pub struct Stored {
    pub id: RunId,
    pub claim: Claim,
    pub progress: Progress,
    tenant: TenantId,
    token: TokenId,
}

impl Stored {
    /// Its logs and output show what its sessions can see, so a caller must cover them all.
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        self.tenant == caller.tenant
            && (self.token == caller.token || caller.has_role(Role::Operator))
            && self.progress.sessions().iter().all(|session| caller.covers(session))
    }
}

impl Harness {
    pub(super) fn seal_for_run(&self, id: &RunId, what: &str, value: Vec<u8>) -> Result<Vec<u8>> {
        self.key.seal(&place(id, what), value)
    }

    pub(super) fn open_for_run(&self, id: &RunId, what: &str, sealed: Vec<u8>) -> Result<Vec<u8>> {
        self.key.open(&place(id, what), sealed).ok_or_else(|| damaged(id))
    }

    pub(super) fn open_message<T: Message + Default>(
        &self,
        id: &RunId,
        what: &str,
        sealed: Vec<u8>,
    ) -> Result<T> {
        T::decode(&*self.open_for_run(id, what, sealed)?).map_err(|_| damaged(id))
    }

    /// Returns the earlier run instead if the request is a repeat.
    pub(super) async fn insert_run(
        &self,
        id: &RunId,
        caller: &Caller,
        request: &RequestId,
        progress: &Progress,
        input: &Input,
    ) -> Result<Stored> {
        sqlx::query(
            "INSERT INTO runs (id, tenant_id, token_id, request_id, state, sealed_progress, sealed_input)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (token_id, request_id) DO NOTHING",
        )
        .bind(id)
        .bind(&caller.tenant)
        .bind(&caller.token)
        .bind(request)
        .bind(RunState::Queued as i64)
        .bind(self.seal_for_run(id, &progress_of(&caller.tenant, &caller.token), progress.encode_to_vec())?)
        .bind(self.seal_for_run(id, "input", input.encode_to_vec())?)
        .execute(self.db.write())
        .await?;
        let query = sqlx::query(select("token_id = $1 AND request_id = $2"))
            .bind(&caller.token)
            .bind(request);
        self.stored(&query.fetch_one(self.db.read()).await?)
    }

    pub(super) async fn load_run(&self, id: &RunId) -> Result<Stored> {
        let row = sqlx::query(select("id = $1")).bind(id).fetch_optional(self.db.read()).await?;
        self.stored(&row.ok_or_else(|| not_found(id))?)
    }

    pub(super) async fn load_input(&self, id: &RunId) -> Result<Input> {
        let query = sqlx::query_scalar("SELECT sealed_input FROM runs WHERE id = $1").bind(id);
        let sealed: Option<Vec<u8>> = query.fetch_one(self.db.read()).await?;
        self.open_message(id, "input", sealed.unwrap_or_default())
    }

    pub(super) async fn visible_run(&self, caller: &Caller, id: &str) -> Result<Stored> {
        let id = RunId::parse(id)?;
        Some(self.load_run(&id).await?)
            .filter(|stored| stored.is_visible_to(caller))
            .ok_or_else(|| not_found(&id))
    }

    /// A run's sessions are sealed, so SQL cannot leave out those that the caller does not cover.
    pub(super) async fn page_of_runs(
        &self,
        caller: &Caller,
        request: &ListRunsRequest,
    ) -> Result<(Vec<Stored>, String)> {
        let page = Page::<i64>::new(request.page_size, &request.page_token)?;
        let waiting_for = Name::parse_optional(&request.waiting_for)?;
        let state = if waiting_for.is_some() { RunState::Parked } else { request.state() };
        // Left out of the text when it is absent, so that the planner can use an index.
        let in_state = if state == RunState::Unspecified { "$4 = 0" } else { "state = $4" };
        let condition = format!(
            "tenant_id = $1 AND sequence < $2 AND {in_state} AND ($5 = '' OR waiting_for = $5)
             ORDER BY sequence DESC LIMIT $3"
        );
        let (mut runs, mut before) = (Vec::new(), page.after.unwrap_or(i64::MAX));
        let (mut batch, mut scanned) = (page.limit(), 0);
        let next = loop {
            let rows = sqlx::query(select(&condition))
                .bind(&caller.tenant)
                .bind(before)
                .bind(batch)
                .bind(state as i64)
                .bind(&request.waiting_for)
                .fetch_all(self.db.read())
                .await?;
            for row in &rows {
                before = row.try_get("sequence")?;
                let stored = self.stored(row)?;
                runs.extend(stored.is_visible_to(caller).then_some((before, stored)));
            }
            if (rows.len() as i64) < batch || runs.len() as i64 >= page.limit() {
                break page.finish(&mut runs, |(sequence, _)| *sequence);
            }
            (batch, scanned) = (SCAN_BATCH, scanned + batch);
            if scanned >= SCANNED_MAX {
                break Page::token_after(&before);
            }
        };
        Ok((runs.into_iter().map(|(_, stored)| stored).collect(), next))
    }

    pub(super) async fn runs_waiting_for(
        &self,
        tenant: &TenantId,
        session: &Name,
    ) -> Result<Vec<Stored>> {
        let query = sqlx::query(select(
            "state = $1 AND tenant_id = $2 AND waiting_for = $3 ORDER BY sequence",
        ));
        let rows = query
            .bind(RunState::Parked as i64)
            .bind(tenant)
            .bind(session)
            .fetch_all(self.db.read())
            .await?;
        rows.iter().map(|row| self.stored(row)).collect()
    }

    /// With a `fence`, it fails unless the run is still running under that claim.
    pub(super) async fn change_run(
        &self,
        id: &RunId,
        fence: Option<Claim>,
        edit: impl FnOnce(&mut Change) -> Result<()>,
    ) -> Result<Stored> {
        let mut tx = self.db.begin().await?;
        let lock = format!("UPDATE runs SET claim = claim WHERE id = $1 RETURNING {COLUMNS}");
        let row = sqlx::query(AssertSqlSafe(lock))
            .bind(id)
            .fetch_optional(&mut *tx)
            .await?
            .ok_or_else(|| not_found(id))?;
        let is_running = row.try_get::<i64, _>("state")? == RunState::Running as i64;
        if fence.is_some() && (fence != Some(row.try_get("claim")?) || !is_running) {
            fail!(LockLost, "another harness has taken run {id} over");
        }
        self.apply(tx, &row, edit).await
    }

    /// Takes a run that is queued, or whose claim has lapsed. `None` if it is neither any more.
    pub(super) async fn claim_run(&self, id: &RunId) -> Result<Option<Stored>> {
        let mut tx = self.db.begin().await?;
        let claim = sqlx::query(AssertSqlSafe(format!(
            "UPDATE runs SET claim = claim + 1, instance_id = $4, claimed_until = $5
             WHERE id = $6 AND (state = $1 OR (state = $2 AND claimed_until < $3)) RETURNING {COLUMNS}"
        )))
        .bind(RunState::Queued as i64)
        .bind(RunState::Running as i64)
        .bind(clock::now())
        .bind(&self.runtime.instance)
        .bind(clock::after(self.settings.run_lease))
        .bind(id);
        let Some(row) = claim.fetch_optional(&mut *tx).await? else { return Ok(None) };
        let take = |change: &mut Change| {
            change.claim();
            Ok(())
        };
        self.apply(tx, &row, take).await.map(Some)
    }

    pub(super) async fn claimable_runs(&self, limit: i64) -> Result<Vec<RunId>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM runs WHERE state IN ($1, $2) AND (state = $1 OR claimed_until < $3)
             ORDER BY sequence LIMIT $4",
        );
        let query =
            query.bind(RunState::Queued as i64).bind(RunState::Running as i64).bind(clock::now());
        Ok(query.bind(limit).fetch_all(self.db.read()).await?)
    }

    /// Returns whether the holder of this claim should go on.
    pub(super) async fn renew_claim(&self, id: &RunId, claim: Claim) -> Result<bool> {
        let renew = sqlx::query_scalar(
            "UPDATE runs SET claimed_until = $3 WHERE id = $1 AND claim = $2 RETURNING cancel_requested",
        );
        let cancelled: Vec<i64> = renew
            .bind(id)
            .bind(claim)
            .bind(clock::after(self.settings.run_lease))
            .fetch_all(self.db.write())
            .await?;
        Ok(cancelled == [0])
    }

    /// Frees the runs of harnesses that are known to be dead, and deletes what is past keeping.
    pub(crate) async fn tidy_runs(&self) -> Result<()> {
        let free = "UPDATE runs SET claimed_until = 0 WHERE state = $1 AND instance_id IN (SELECT id FROM instances WHERE seen_at = 0)";
        sqlx::query(free).bind(RunState::Running as i64).execute(self.db.write()).await?;
        let expire = sqlx::query("DELETE FROM runs WHERE ended_at < $1");
        expire.bind(clock::before(RETENTION)).execute(self.db.write()).await?;
        Ok(())
    }

    async fn apply(
        &self,
        mut tx: Transaction,
        row: &Row,
        edit: impl FnOnce(&mut Change) -> Result<()>,
    ) -> Result<Stored> {
        let Stored { id, claim, progress, tenant, token } = self.stored(row)?;
        let (output_before, had_ended) = (progress.output.clone(), progress.has_ended());
        let cancel_requested = row.try_get::<i64, _>("cancel_requested")? != 0;
        let mut change = Change {
            progress,
            cancel_requested,
            waiting_for: row.try_get("waiting_for")?,
            events: Vec::new(),
            alert: None,
        };
        edit(&mut change)?;
        let Change { mut progress, cancel_requested, waiting_for, events, alert } = change;
        progress.run.waiting_for.clone_from(&waiting_for);

        let last_event =
            self.append_events(&mut tx, &id, row.try_get("last_event")?, events).await?;
        sqlx::query(
            "UPDATE runs SET state = $2, cancel_requested = $3, waiting_for = $4, last_event = $5,
                sealed_progress = $6 WHERE id = $1",
        )
        .bind(&id)
        .bind(i64::from(progress.run.state))
        .bind(i64::from(cancel_requested))
        .bind(waiting_for)
        .bind(last_event)
        .bind(self.seal_for_run(&id, &progress_of(&tenant, &token), progress.encode_to_vec())?)
        .execute(&mut *tx)
        .await?;
        let has_alert = alert.is_some();
        if let Some(alert) = alert {
            let notice = match alert {
                Alert::DeadLogin(cause) => Notice::of_refusal(&progress.run.session, &cause),
                Alert::Parked => Notice::parked_run(&progress.run, last_event),
                Alert::Failed => Notice::failed_run(&progress.run),
            };
            self.queue_notice(&mut *tx, &tenant, notice).await?;
        }
        if progress.has_ended() && !had_ended {
            let forget =
                sqlx::query("UPDATE runs SET ended_at = $2, sealed_input = NULL WHERE id = $1");
            forget.bind(&id).bind(clock::now()).execute(&mut *tx).await?;
            archives::delete_all_but(&mut *tx, &id, &[&progress.output]).await?;
        } else if progress.output != output_before {
            archives::delete_all_but(&mut *tx, &id, &[&progress.output, FOLDER]).await?;
        }
        tx.commit().await?;
        self.scheduler.changed.announce(&id);
        if has_alert {
            self.notices.wake();
        }
        Ok(Stored { id, claim, progress, tenant, token })
    }

    fn stored(&self, row: &Row) -> Result<Stored> {
        let (id, tenant, token) =
            (row.try_get("id")?, row.try_get("tenant_id")?, row.try_get("token_id")?);
        let mut progress: Progress =
            self.open_message(&id, &progress_of(&tenant, &token), row.try_get("sealed_progress")?)?;
        progress.run.steps = progress.step_names();
        progress.run.waiting_for = row.try_get("waiting_for")?;
        Ok(Stored { id, claim: row.try_get("claim")?, progress, tenant, token })
    }
}

fn select(condition: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!("SELECT {COLUMNS} FROM runs WHERE {condition}"))
}

fn place(id: &RunId, what: &str) -> Place {
    Place::new(&["borrowser 1 run", id.as_str(), what])
}

/// Binds a run to its owners, so that moving its row to others makes it unreadable.
fn progress_of(tenant: &TenantId, token: &TokenId) -> String {
    format!("progress {tenant} {token}")
}

fn not_found(id: &RunId) -> Error {
    error!(RunNotFound, "there is no run {id}; `borrowser runs ls` lists them")
}

fn damaged(id: &RunId) -> Error {
    error!(DataDamaged, "the stored data of run {id} is damaged; start the run again")
}
