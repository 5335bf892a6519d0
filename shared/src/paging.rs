//! Keyset paging: a page token is the last row's sort key, made opaque.

use std::{fmt::Display, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{Result, error};

const SIZE_DEFAULT: u32 = 100;
const SIZE_MAX: u32 = 1000;

pub struct Page<K> {
    size: u32,
    /// The sort key that the page starts after.
    pub after: Option<K>,
}

impl<K: FromStr + Display> Page<K> {
    pub fn new(size: u32, token: &str) -> Result<Self> {
        let size = if size == 0 { SIZE_DEFAULT } else { size.min(SIZE_MAX) };
        if token.is_empty() {
            return Ok(Self { size, after: None });
        }
        let after = URL_SAFE_NO_PAD
            .decode(token)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .filter(|key| !key.contains(char::is_control))
            .and_then(|key| key.parse().ok())
            .ok_or_else(|| error!(InvalidArgument, "the page token is not valid; list afresh"))?;
        Ok(Self { size, after: Some(after) })
    }

    /// The SQL `LIMIT`: one more than the page, to learn whether another follows.
    pub fn limit(&self) -> i64 {
        i64::from(self.size) + 1
    }

    /// Cuts the rows down to the page and returns the next page's token.
    pub fn finish<T>(&self, rows: &mut Vec<T>, key: impl Fn(&T) -> K) -> String {
        if rows.len() <= self.size as usize {
            return String::new();
        }
        rows.truncate(self.size as usize);
        rows.last().map(|row| Self::token_after(&key(row))).unwrap_or_default()
    }

    pub fn token_after(key: &K) -> String {
        URL_SAFE_NO_PAD.encode(key.to_string())
    }
}
