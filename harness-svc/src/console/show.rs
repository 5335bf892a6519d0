//! The API's values, as the templates show them.

use std::fmt;

use askama::filters::HtmlSafe;
use borrowser_proto::{
    AuditEvent, Borrow, BorrowOutcome, BorrowState, Check, CheckResult, CloudRecord,
    CloudRecordState, Policy, Run, RunState, Session, SessionStatus, Version, VersionSource,
};
use bytesize::ByteSize;
use prost_types::Timestamp;

/// A word, and the tone of its colour. Both are ours, so neither needs escaping.
pub struct Badge(&'static str, &'static str);

/// The page's script makes it relative.
pub struct When(Option<Timestamp>);

impl fmt::Display for Badge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"<span class="badge {}">{}</span>"#, self.1, self.0)
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match borrowser_shared::clock::rfc3339(self.0) {
            Some(at) => write!(f, r#"<time datetime="{at}">{at}</time>"#),
            None => f.write_str(r#"<span class="quiet">Never</span>"#),
        }
    }
}

impl HtmlSafe for Badge {}
impl HtmlSafe for When {}

pub trait HasBadge {
    fn badge(&self) -> Badge;
}

pub trait Moment {
    fn when(&self) -> When;
}

pub trait Amount {
    fn bytes(&self) -> String;
    /// `1 run`, or `2 runs`.
    fn of(&self, noun: &str) -> String;
}

pub trait SessionFacts {
    fn rules(&self) -> Policy;
    fn is_ready(&self) -> bool;
}

pub trait Named {
    fn named(&self) -> String;
}

impl Moment for Option<Timestamp> {
    fn when(&self) -> When {
        When(*self)
    }
}

impl Amount for u64 {
    fn bytes(&self) -> String {
        ByteSize(*self).to_string()
    }

    fn of(&self, noun: &str) -> String {
        format!("{self} {noun}{}", if *self == 1 { "" } else { "s" })
    }
}

impl SessionFacts for Session {
    fn rules(&self) -> Policy {
        self.policy.clone().unwrap_or_default()
    }

    fn is_ready(&self) -> bool {
        self.status() == SessionStatus::Ready
    }
}

impl HasBadge for Session {
    fn badge(&self) -> Badge {
        match self.status() {
            SessionStatus::Ready => Badge("Ready", "good"),
            SessionStatus::Stale => Badge("Signed out", "bad"),
            _ => Badge("Needs login", "warn"),
        }
    }
}

impl HasBadge for Check {
    fn badge(&self) -> Badge {
        match self.result() {
            CheckResult::Passed => Badge("Passed", "good"),
            CheckResult::Failed => Badge("Failed", "bad"),
            _ => Badge("Unknown", "warn"),
        }
    }
}

impl HasBadge for Run {
    fn badge(&self) -> Badge {
        match self.state() {
            RunState::Running => Badge("Running", "busy"),
            RunState::Parked => Badge("Parked", "warn"),
            RunState::Succeeded => Badge("Succeeded", "good"),
            RunState::Failed => Badge("Failed", "bad"),
            RunState::Cancelled => Badge("Cancelled", ""),
            RunState::Queued | RunState::Unspecified => Badge("Queued", ""),
        }
    }
}

impl HasBadge for Borrow {
    fn badge(&self) -> Badge {
        match (self.state(), self.outcome()) {
            (BorrowState::Queued, _) => Badge("Queued", ""),
            (BorrowState::Active, _) => Badge("Live", "busy"),
            (_, BorrowOutcome::Stored) => Badge("Stored", "good"),
            (_, BorrowOutcome::SetAside) => Badge("Set aside", "warn"),
            (_, BorrowOutcome::SignedOut) => Badge("Signed out", "bad"),
            (_, BorrowOutcome::Failed) => Badge("Failed", "bad"),
            (_, BorrowOutcome::Lost) => Badge("Lost", "bad"),
            (_, BorrowOutcome::Discarded) => Badge("Discarded", ""),
            (_, BorrowOutcome::Cancelled) => Badge("Cancelled", ""),
            (_, BorrowOutcome::ReadOnly | BorrowOutcome::Unspecified) => Badge("Ended", ""),
        }
    }
}

impl HasBadge for CloudRecord {
    fn badge(&self) -> Badge {
        match self.state() {
            CloudRecordState::InUse => Badge("In use", "busy"),
            CloudRecordState::Stopping => Badge("Stopping", "warn"),
            CloudRecordState::Tombstone => Badge("Not found yet", ""),
            CloudRecordState::Corrupt | CloudRecordState::Unspecified => Badge("Corrupt", "bad"),
        }
    }
}

impl HasBadge for AuditEvent {
    fn badge(&self) -> Badge {
        if self.denied { Badge("Denied", "bad") } else { Badge("Allowed", "") }
    }
}

impl Named for Version {
    fn named(&self) -> String {
        match self.source() {
            VersionSource::Import => "Import".into(),
            VersionSource::Login => "Sign-in".into(),
            VersionSource::Check => "Check".into(),
            VersionSource::Rollback => format!("Copy of {}", self.copy_of),
            VersionSource::WriteBack | VersionSource::Unspecified => "Write-back".into(),
        }
    }
}

impl Named for Borrow {
    fn named(&self) -> String {
        if self.window {
            "Login window"
        } else if self.persist {
            "Writer"
        } else {
            "Reader"
        }
        .into()
    }
}

impl Named for CloudRecord {
    fn named(&self) -> String {
        self.provider().word()
    }
}
