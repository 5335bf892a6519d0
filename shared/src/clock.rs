//! Wall-clock time as SQL stores it, and durations as the API carries them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost_types::Timestamp;

use crate::{Result, fail};

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a borrow waits for the lock and a browser, unless it says.
pub const WAIT_DEFAULT: Duration = Duration::from_secs(5 * 60);

/// Milliseconds since 1970.
pub type Millis = i64;

pub fn now() -> Millis {
    millis_of(SystemTime::now())
}

pub fn after(duration: Duration) -> Millis {
    now().saturating_add(millis(duration))
}

pub fn before(duration: Duration) -> Millis {
    now().saturating_sub(millis(duration))
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

pub fn millis_of(time: SystemTime) -> Millis {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn timestamp(at: Millis) -> Timestamp {
    Timestamp { seconds: at.div_euclid(1000), nanos: at.rem_euclid(1000) as i32 * 1_000_000 }
}

pub fn from_timestamp(at: Timestamp) -> Millis {
    at.seconds.saturating_mul(1000).saturating_add(i64::from(at.nanos) / 1_000_000)
}

pub fn to_proto(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

pub fn rfc3339(at: Option<Timestamp>) -> Option<String> {
    const YEAR_10000: i64 = 253_402_300_800;
    let at = SystemTime::try_from(at.filter(|at| (0..YEAR_10000).contains(&at.seconds))?).ok()?;
    Some(humantime::format_rfc3339_seconds(at).to_string())
}

/// As people write it, such as `6h`.
pub fn describe(duration: Option<prost_types::Duration>) -> Option<String> {
    Some(humantime::format_duration(duration?.try_into().ok()?).to_string())
}

/// Reads an optional duration field, refusing one that is negative or above `max`.
pub fn from_proto(
    field: &str,
    value: Option<prost_types::Duration>,
    max: Duration,
) -> Result<Option<Duration>> {
    match value.map(Duration::try_from) {
        None => Ok(None),
        Some(Ok(duration)) if duration <= max => Ok(Some(duration)),
        Some(_) => {
            let max = humantime::format_duration(max);
            fail!(InvalidArgument, "{field} must be between 0s and {max}")
        }
    }
}

/// Parses a setting that would make no sense as zero.
pub fn parse_positive(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration < Duration::from_millis(1) => Err("must be above zero".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
