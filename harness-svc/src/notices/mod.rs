//! Telling a tenant's people, by webhook, of what waits on them.
//!
//! A notice is queued in SQL, in the transaction of what it reports where there is one. Its id
//! comes from its subject, so the same news from many runs or replicas is queued once.

mod queue;
mod webhook;

use std::fmt::Display;

use borrowser_proto::{CloudRecord, Run};
use borrowser_shared::{Error, sign_in};
use serde_json::{Value, json};

pub use self::queue::Notices;

pub struct Notice {
    subject: String,
    kind: &'static str,
    /// Its `url` is a path in the console, until it is sent.
    data: Value,
}

impl Notice {
    /// One for each version that dies, however many runs then park on it.
    pub fn dead_login(name: &str, session_id: &str, version: impl Display) -> Self {
        Self {
            subject: format!("login {session_id} {version}"),
            kind: "session.needs_login",
            data: json!({
                "session": name,
                "message": format!("'{name}' is signed out, and runs that need it wait; follow the link, or {}", sign_in::advice(name)),
                "url": format!("/console/sessions/{name}"),
            }),
        }
    }

    /// From the error with which a borrow of a dead login was refused.
    pub fn of_refusal(name: &str, refusal: &Error) -> Self {
        let detail = |key| refusal.metadata.get(key).map_or("", String::as_str);
        Self::dead_login(name, detail("session_id"), detail("version"))
    }

    /// `event` tells one parking of a run from its next.
    pub fn parked_run(run: &Run, event: i64) -> Self {
        Self::of_run("run.parked", run, event, &run.park_reason)
    }

    pub fn failed_run(run: &Run) -> Self {
        Self::of_run(
            "run.failed",
            run,
            0,
            run.failure.as_ref().map_or("", |failure| &failure.message),
        )
    }

    pub fn cloud_browser(record: &CloudRecord) -> Self {
        Self {
            subject: format!("cloud {}", record.key),
            kind: "cloud.stop_failed",
            data: json!({
                "key": record.key,
                "browser_id": record.browser_id,
                "message": format!("a cloud browser may still be running: {}", record.last_error),
                "url": "/console/cloud",
            }),
        }
    }

    fn test(nonce: impl Display) -> Self {
        let data = json!({"message": "Borrowser can reach this webhook", "url": "/console"});
        Self { subject: format!("test {nonce}"), kind: "test", data }
    }

    fn of_run(kind: &'static str, run: &Run, event: i64, message: &str) -> Self {
        let url = format!("/console/runs/{}", run.id);
        Self {
            subject: format!("{kind} {} {event}", run.id),
            kind,
            data: json!({"run_id": run.id, "step": run.step, "message": message, "url": url}),
        }
    }
}
