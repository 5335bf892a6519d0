//! The API's messages as `--json` shows them. Enums are lower-case words, and times RFC 3339.

use borrowser_proto::{
    AuditEvent, Borrow, Check, CloudRecord, MasterKey, Run, RunEvent, Session, Tenant, Token,
    Version,
};
pub use borrowser_shared::clock::rfc3339 as time;
use borrowser_shared::{Error, clock, screen};
use serde_json::{Value, json};

/// `SESSION_STATUS_READY` becomes `ready`, and the unspecified value null.
fn word(name: &str, prefix: &str) -> Option<String> {
    Some(name.trim_start_matches(prefix).to_lowercase()).filter(|word| word != "unspecified")
}

/// Null for the zero or the empty text that protobuf has in place of "none".
pub fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

pub fn session(session: &Session) -> Value {
    let policy = session.policy.clone().unwrap_or_default();
    let device = policy.device.unwrap_or_default();
    json!({
        "name": session.name,
        "id": session.id,
        "status": word(session.status().as_str_name(), "SESSION_STATUS_"),
        "active_version": given(session.active_version),
        "format": word(session.format().as_str_name(), "FORMAT_"),
        "site": given(policy.site),
        "exclusive": policy.exclusive,
        "keep": policy.keep,
        "allow_hosts": policy.allow_hosts,
        "strict_hosts": policy.strict_hosts,
        "proxy": given(policy.proxy),
        "standby": policy.standby,
        "check_url": given(policy.check_url),
        "check_selector": given(policy.check_selector),
        "check_every": clock::describe(policy.check_every),
        "last_check": session.last_check.as_ref().map(check),
        "headed": device.headed,
        "user_agent": given(device.user_agent),
        "locale": given(device.locale),
        "time_zone": given(device.time_zone),
        "window": screen::describe(device.width, device.height),
        "created_at": time(session.create_time),
        "last_used_at": time(session.last_used_time),
        "holder": session.holder.as_ref().map(|holder| &holder.description),
    })
}

pub fn check(check: &Check) -> Value {
    let mut value = json!({"result": word(check.result().as_str_name(), "CHECK_RESULT_"), "at": time(check.time)});
    if !check.detail.is_empty() {
        value["detail"] = check.detail.as_str().into();
    }
    value
}

pub fn version(version: &Version, active: u64) -> Value {
    json!({
        "number": version.number,
        "active": version.number == active,
        "format": word(version.format().as_str_name(), "FORMAT_"),
        "source": word(version.source().as_str_name(), "VERSION_SOURCE_"),
        "copy_of": given(version.copy_of),
        "check": word(version.check().as_str_name(), "CHECK_RESULT_"),
        "created_by": version.created_by,
        "created_at": time(version.create_time),
        "borrow_id": given(version.borrow_id.as_str()),
        "run_id": given(version.run_id.as_str()),
        "size_bytes": version.size_bytes,
        "added_bytes": version.added_bytes,
    })
}

pub fn borrow(borrow: &Borrow) -> Value {
    let failure = borrow.failure.clone().map(Error::from);
    json!({
        "id": borrow.id,
        "session": borrow.session,
        "borrower": borrow.borrower,
        "run_id": given(borrow.run_id.as_str()),
        "persist": borrow.persist,
        "state": word(borrow.state().as_str_name(), "BORROW_STATE_"),
        "outcome": word(borrow.outcome().as_str_name(), "BORROW_OUTCOME_"),
        "end_cause": word(borrow.end_cause().as_str_name(), "END_CAUSE_"),
        "version": given(borrow.version),
        "stored_version": given(borrow.stored_version),
        "error_reason": failure.as_ref().map(Error::reason_name),
        "error_message": failure.as_ref().map(|failure| &failure.message),
        "check": borrow.check.as_ref().map(check),
        "notices": borrow.notices,
        "created_at": time(borrow.create_time),
        "ended_at": time(borrow.end_time),
    })
}

pub fn run(run: &Run) -> Value {
    let failure = run.failure.clone().map(Error::from);
    json!({
        "id": run.id,
        "state": word(run.state().as_str_name(), "RUN_STATE_"),
        "failure_code": failure.as_ref().map(|failure| failure.reason_name().to_lowercase()),
        "failure_message": failure.as_ref().map(|failure| &failure.message),
        "session": given(run.session.as_str()),
        "step": run.step,
        "attempt": run.attempt,
        "steps": run.steps,
        "steps_done": run.steps_done,
        "park_reason": given(run.park_reason.as_str()),
        "started_by": run.started_by,
        "notices": run.notices,
        "created_at": time(run.create_time),
        "ended_at": time(run.end_time),
    })
}

pub fn run_event(event: &RunEvent) -> Value {
    json!({
        "sequence": event.sequence,
        "at": time(event.time),
        "kind": event.kind,
        "step": event.step,
        "text": String::from_utf8_lossy(&event.text),
    })
}

pub fn token(token: &Token) -> Value {
    json!({
        "id": token.id,
        "name": token.name,
        "tenant": token.tenant,
        "role": word(token.role().as_str_name(), "ROLE_"),
        "sessions": token.session_patterns,
        "created_at": time(token.create_time),
        "expires_at": time(token.expire_time),
        "revoked_at": time(token.revoke_time),
    })
}

pub fn tenant(tenant: &Tenant) -> Value {
    json!({
        "name": tenant.name,
        "max_browsers": given(tenant.max_browsers),
        "max_bytes": given(tenant.max_bytes),
        "stored_bytes": tenant.stored_bytes,
    })
}

pub fn key(key: &MasterKey) -> Value {
    json!({"id": key.id, "primary": key.primary, "sessions": key.sessions})
}

pub fn audit_event(event: &AuditEvent) -> Value {
    json!({
        "at": time(event.time),
        "actor": event.actor,
        "token_id": given(event.token_id.as_str()),
        "action": event.action,
        "session": given(event.session.as_str()),
        "version": given(event.version),
        "denied": event.denied,
        "detail": event.detail,
    })
}

pub fn cloud_record(record: &CloudRecord) -> Value {
    json!({
        "key": record.key,
        "provider": record.provider().word(),
        "browser_id": given(record.browser_id.as_str()),
        "state": word(record.state().as_str_name(), "CLOUD_RECORD_STATE_"),
        "borrow_id": given(record.borrow_id.as_str()),
        "credential": record.credential,
        "created_at": time(record.create_time),
        "age_seconds": record.create_time.map(|at| (clock::now() - clock::from_timestamp(at)).max(0) / 1000),
        "last_error": given(record.last_error.as_str()),
    })
}
