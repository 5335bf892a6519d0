use std::time::Duration;

use borrowser_shared::clock::parse_positive;
use bytesize::ByteSize;

/// What an operator can tune, embedded or in a fleet.
#[derive(clap::Args, Clone)]
#[group(id = "vault")]
#[command(next_help_heading = "Vault")]
pub struct Settings {
    /// The most that one version may hold, unpacked
    #[arg(long, env = "BORROWSER_MAX_PAYLOAD", default_value = "256MiB", value_name = "SIZE")]
    pub max_payload: ByteSize,
    /// How long a writer lock lasts without a heartbeat
    #[arg(long, env = "BORROWSER_LOCK_TTL", default_value = "15s", value_name = "DURATION", value_parser = parse_positive)]
    pub lock_ttl: Duration,
    /// How long audit events are kept
    #[arg(long, env = "BORROWSER_AUDIT_RETENTION", default_value = "365d", value_name = "DURATION", value_parser = parse_positive)]
    pub audit_retention: Duration,
}
