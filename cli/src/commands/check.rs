//! `check`.

use std::process::ExitCode;

use borrowser_proto::{CheckResult, StartBorrow};
use borrowser_shared::{Result, error, sign_in};

use crate::{client::Client, loan::Loan, output::Output, views};

pub async fn run(client: &Client, output: Output, terms: StartBorrow) -> Result<ExitCode> {
    let borrow = Loan::start(client, StartBorrow { check_only: true, ..terms }).outcome().await?;
    let name = &borrow.session;
    let check = borrow
        .check
        .clone()
        .ok_or_else(|| error!(Unavailable, "the check was ended before it was made; try again"))?;
    let (sentence, status) = match check.result() {
        CheckResult::Passed => (format!("'{name}' is signed in: {}", check.detail), 0),
        CheckResult::Failed => (
            format!("'{name}' is signed out: {}; {}", check.detail, sign_in::advice(name)),
            sign_in::SIGNED_OUT,
        ),
        _ => (format!("cannot tell whether '{name}' is signed in: {}", check.detail), 1),
    };
    let mut value = views::check(&check);
    (value["session"], value["borrow_id"]) = (name.as_str().into(), borrow.id.into());
    output.say(&value, sentence);
    Ok(status.into())
}
