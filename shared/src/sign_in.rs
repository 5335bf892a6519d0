//! How a dead login is reported, and how a person is told to renew it.

use std::fmt::Display;

use borrowser_proto::{Borrow, CheckResult};

/// The status with which a borrow's command or a step's script reports a sign-out: `EX_NOPERM` in
/// sysexits.h.
pub const SIGNED_OUT: u8 = 77;

pub fn failed_its_check(borrow: &Borrow) -> bool {
    borrow.check.as_ref().is_some_and(|check| check.result() == CheckResult::Failed)
}

pub fn advice(session: impl Display) -> String {
    format!("sign in with `borrowser login {session}` or `borrowser import {session} FILE`")
}
