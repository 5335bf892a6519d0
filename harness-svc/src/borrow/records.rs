//! Borrows as SQL keeps them.

use borrowser_proto::{Borrow, BorrowState, ListBorrowsRequest, ListBorrowsResponse};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock,
    db::Row,
    error,
    ids::{BorrowId, InstanceId, RequestId, TokenId},
    paging::Page,
};
use prost::Message;
use sqlx::{AssertSqlSafe, Row as _};

use super::Live;
use crate::Harness;

pub struct Record {
    pub id: BorrowId,
    pub token: TokenId,
    pub instance: InstanceId,
    pub borrow: Borrow,
}

impl Record {
    pub fn from_row(row: &Row) -> Result<Self> {
        let id: BorrowId = row.try_get("id")?;
        let borrow = Borrow::decode(&*row.try_get::<Vec<u8>, _>("record")?)
            .map_err(|_| error!(DataDamaged, "the record of borrow {id} is damaged"))?;
        Ok(Self {
            id,
            token: row.try_get("token_id")?,
            instance: row.try_get("instance_id")?,
            borrow,
        })
    }
}

impl Harness {
    /// Returns the earlier borrow instead if the request is a repeat.
    pub(crate) async fn insert_record(
        &self,
        caller: &Caller,
        request: &RequestId,
        live: &Live,
    ) -> Result<Option<Record>> {
        let borrow = live.borrow();
        let inserted = sqlx::query(
            "INSERT INTO borrows (id, tenant_id, session, token_id, request_id, instance_id, record)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (token_id, request_id) DO NOTHING",
        )
        .bind(&live.id)
        .bind(&caller.tenant)
        .bind(&borrow.session)
        .bind(&caller.token)
        .bind(request)
        .bind(&self.runtime.instance)
        .bind(borrow.encode_to_vec());
        if inserted.execute(self.db.write()).await?.rows_affected() == 1 {
            return Ok(None);
        }
        let earlier = self.record_of_request(caller, request).await?;
        earlier
            .ok_or_else(|| error!(Unavailable, "an earlier borrow has just expired; try again"))
            .map(Some)
    }

    pub(super) async fn record_of_request(
        &self,
        caller: &Caller,
        request: &RequestId,
    ) -> Result<Option<Record>> {
        let query = sqlx::query("SELECT * FROM borrows WHERE token_id = $1 AND request_id = $2");
        let row = query.bind(&caller.token).bind(request).fetch_optional(self.db.read()).await?;
        row.as_ref().map(Record::from_row).transpose()
    }

    /// An ended borrow also gives up its seat.
    pub(super) async fn save_record(&self, borrow: &Borrow) -> Result<()> {
        self.replace_record(borrow, None).await.map(drop)
    }

    /// Returns false if `expected` is given and the stored record is no longer that.
    pub(super) async fn replace_record(
        &self,
        borrow: &Borrow,
        expected: Option<Vec<u8>>,
    ) -> Result<bool> {
        let saved = sqlx::query(
            "UPDATE borrows SET record = $2, seat = CASE WHEN $3 = 0 THEN seat END
             WHERE id = $1 AND record = COALESCE($4, record)",
        )
        .bind(&borrow.id)
        .bind(borrow.encode_to_vec())
        .bind(i64::from(borrow.state() == BorrowState::Ended))
        .bind(expected)
        .execute(self.db.write())
        .await?;
        self.slots.seat_freed.notify_waiters();
        Ok(saved.rows_affected() == 1)
    }

    /// Says that an ended borrow has given its grant back too, so recovery has no more to do.
    pub(super) async fn close_record(&self, id: &BorrowId) -> Result<()> {
        let close = sqlx::query("UPDATE borrows SET ended_at = $2 WHERE id = $1");
        Ok(close.bind(id).bind(clock::now()).execute(self.db.write()).await.map(drop)?)
    }

    /// For somebody who has shown a tag of the id, and no token.
    pub(super) async fn any_record(&self, id: &BorrowId) -> Result<Record> {
        let row = sqlx::query("SELECT * FROM borrows WHERE id = $1")
            .bind(id)
            .fetch_optional(self.db.read())
            .await?;
        Record::from_row(&row.ok_or_else(|| {
            error!(BorrowNotFound, "this sign-in is long over; ask for a new link")
        })?)
    }

    pub(super) async fn record(&self, caller: &Caller, id: &str) -> Result<Record> {
        let query = sqlx::query("SELECT * FROM borrows WHERE id = $1 AND tenant_id = $2");
        let row = query
            .bind(BorrowId::parse(id)?)
            .bind(&caller.tenant)
            .fetch_optional(self.db.read())
            .await?;
        let record = row.as_ref().map(Record::from_row).transpose()?;
        record.filter(|record| caller.covers(&record.borrow.session)).ok_or_else(|| {
            error!(BorrowNotFound, "there is no borrow {id}; `borrowser borrows ls` lists them")
        })
    }

    pub(crate) async fn list_borrows(
        &self,
        caller: &Caller,
        request: ListBorrowsRequest,
    ) -> Result<ListBorrowsResponse> {
        let page = Page::<i64>::new(request.page_size, &request.page_token)?;
        let (of_session, names) = match request.session.as_str() {
            "" => caller.covers_in_sql("session", 4),
            name => ("AND session = $4".into(), vec![caller.session_name(name)?.to_string()]),
        };
        let live = if request.live_only { "AND ended_at IS NULL" } else { "" };
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT * FROM borrows WHERE tenant_id = $1 AND sequence < $2 {of_session} {live}
             ORDER BY sequence DESC LIMIT $3"
        )));
        let query =
            query.bind(&caller.tenant).bind(page.after.unwrap_or(i64::MAX)).bind(page.limit());
        let query = names.into_iter().fold(query, |query, name| query.bind(name));
        let mut rows = query.fetch_all(self.db.read()).await?;
        let next_page_token = page.finish(&mut rows, |row| row.get("sequence"));
        let mut borrows = rows
            .iter()
            .map(|row| Ok(self.freshest(Record::from_row(row)?)))
            .collect::<Result<Vec<_>>>()?;
        borrows.retain(|borrow| !(request.live_only && borrow.end_time.is_some()));
        Ok(ListBorrowsResponse { borrows, next_page_token })
    }
}
