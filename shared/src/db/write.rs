//! Statements whose results are not needed, so that several can share a round trip.

use std::{borrow::Cow, fmt::Write as _};

use sqlx::{Any, AnyExecutor, AssertSqlSafe, Encode, Type, any::AnyArguments};

use super::Transaction;
use crate::Result;

type Query = sqlx::query::Query<'static, Any, AnyArguments>;

#[must_use]
pub struct Write {
    sql: Cow<'static, str>,
    values: Vec<Box<dyn FnOnce(Query) -> Query + Send>>,
}

impl Write {
    /// `sql` is an `INSERT`, `UPDATE` or `DELETE` with no input in it, and `$` only in parameters.
    pub fn new(sql: impl Into<Cow<'static, str>>) -> Self {
        Self { sql: sql.into(), values: Vec::new() }
    }

    pub fn bind(mut self, value: impl Encode<'static, Any> + Type<Any> + Send + 'static) -> Self {
        self.values.push(Box::new(|query| query.bind(value)));
        self
    }

    pub async fn run(self, sql: impl AnyExecutor<'_>) -> Result<()> {
        let query = sqlx::query(AssertSqlSafe(self.sql.into_owned()));
        self.values.into_iter().fold(query, |query, bind| bind(query)).execute(sql).await?;
        Ok(())
    }

    /// PostgreSQL gets them as one statement, so none may see or touch another's rows.
    pub async fn run_all(tx: &mut Transaction, writes: Vec<Self>) -> Result<()> {
        if tx.backend_name() == "PostgreSQL" && !writes.is_empty() {
            return Self::join(writes).run(&mut **tx).await;
        }
        for write in writes {
            write.run(&mut **tx).await?;
        }
        Ok(())
    }

    fn join(writes: Vec<Self>) -> Self {
        let (mut parts, mut values) = (Vec::new(), Vec::new());
        for (at, write) in writes.into_iter().enumerate() {
            parts.push(format!("write{at} AS ({})", renumber(&write.sql, values.len())));
            values.extend(write.values);
        }
        Self { sql: format!("WITH {} SELECT", parts.join(", ")).into(), values }
    }
}

fn renumber(sql: &str, offset: usize) -> String {
    let mut pieces = sql.split('$');
    let mut shifted = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let number: usize = piece[..piece.len() - rest.len()].parse().unwrap_or(0);
        let _ = write!(shifted, "${}{rest}", number + offset);
    }
    shifted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_statement_keeps_its_own_parameters() {
        let first = (0..9).fold(Write::new("A $9"), |write, value: i64| write.bind(value));
        let joined = Write::join(vec![first, Write::new("B ($2, $1, $2)").bind(1i64).bind(2i64)]);
        assert_eq!(joined.sql, "WITH write0 AS (A $9), write1 AS (B ($11, $10, $11)) SELECT");
        assert_eq!(joined.values.len(), 11);
    }
}
