//! How a run moves from state to state, and the events that each move makes. No I/O is done here.

use std::collections::BTreeSet;

use borrowser_proto::{Run, RunEvent, RunState};
use borrowser_shared::{
    Error, Reason, Result,
    auth::Caller,
    clock, error, fail,
    ids::{Name, RunId},
};
use bytes::Bytes;
use prost::Message;

use super::spec::Step;
use crate::notice_list;

const CUT_OFFS_MAX: u32 = 3;

/// This and [`Outline`] are the stored format: never renumber a field.
#[derive(Clone, Message)]
pub struct Progress {
    #[prost(message, required, tag = "1")]
    pub run: Run,
    #[prost(message, repeated, tag = "2")]
    steps: Vec<Outline>,
    #[prost(bool, tag = "3")]
    started: bool,
    /// The current step has begun and has not been accounted for.
    #[prost(bool, tag = "4")]
    in_flight: bool,
    #[prost(uint32, tag = "5")]
    cut_offs: u32,
    /// The archive of `/work/out` as the last finished step left it.
    #[prost(string, tag = "6")]
    pub output: String,
    /// It was cut off by a harness that stopped cleanly, which says nothing against the step.
    #[prost(bool, tag = "7")]
    handed_back: bool,
}

/// What outlasts the run of a step, whose `env` does not.
#[derive(Clone, Message)]
struct Outline {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    session: String,
    #[prost(bool, tag = "3")]
    borrows: bool,
    #[prost(bool, tag = "4")]
    retry: bool,
}

/// How one try at a step ended.
#[derive(Clone)]
pub enum Outcome {
    /// With the name of its output's archive.
    Finished(String),
    NeedsLogin(Error),
    /// Through no fault of its own.
    CutOff,
    Failed(Error),
}

/// A run that is being changed.
pub struct Change {
    pub progress: Progress,
    pub cancel_requested: bool,
    /// The session whose login it is parked for, or empty.
    pub waiting_for: String,
    pub events: Vec<RunEvent>,
    pub alert: Option<Alert>,
}

/// Why a person should hear of a change.
pub enum Alert {
    DeadLogin(Error),
    Parked,
    Failed,
}

impl Progress {
    pub fn new(id: &RunId, caller: &Caller, steps: &[Step]) -> Self {
        let outlines = steps.iter().map(|step| Outline {
            name: step.name.clone(),
            session: step.session.clone(),
            borrows: !step.script.is_empty(),
            retry: step.retry,
        });
        let run = Run {
            id: id.to_string(),
            state: RunState::Queued.into(),
            started_by: caller.name.to_string(),
            create_time: Some(clock::timestamp(clock::now())),
            ..Run::default()
        };
        let mut progress = Self { run, steps: outlines.collect(), ..Self::default() };
        progress.turn_to_next_step();
        progress
    }

    pub fn sessions(&self) -> BTreeSet<&str> {
        self.steps
            .iter()
            .map(|step| step.session.as_str())
            .filter(|name| !name.is_empty())
            .collect()
    }

    pub fn step_names(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.name.clone()).collect()
    }

    pub fn has_ended(&self) -> bool {
        self.run.end_time.is_some()
    }

    pub fn check_parked(&self) -> Result<()> {
        if self.run.state() != RunState::Parked {
            let state =
                self.run.state().as_str_name().trim_start_matches("RUN_STATE_").to_lowercase();
            fail!(
                RunNotParked,
                "run {} is {state}, not parked; `borrowser runs ls` shows which are",
                self.run.id
            );
        }
        Ok(())
    }

    fn step(&self) -> Option<&Outline> {
        self.steps.get(self.run.steps_done as usize)
    }

    /// Returns whether there is one.
    fn turn_to_next_step(&mut self) -> bool {
        let Some(step) = self.step().cloned() else { return false };
        self.run.step = step.name;
        self.run.session = if step.borrows { step.session } else { String::new() };
        (self.run.attempt, self.cut_offs) = (0, 0);
        true
    }
}

impl Change {
    /// A harness takes the run. It is `Running` afterwards only if there is a step to execute.
    pub fn claim(&mut self) {
        self.progress.run.set_state(RunState::Running);
        if self.cancel_requested {
            return self.end(RunState::Cancelled, "workflow.cancelled", "");
        }
        if !std::mem::replace(&mut self.progress.started, true) {
            self.event("workflow.started", "");
        }
        if !std::mem::take(&mut self.progress.in_flight) {
            return;
        }
        self.progress.cut_offs += u32::from(!std::mem::take(&mut self.progress.handed_back));
        let step = self.progress.run.step.clone();
        if self.progress.step().is_some_and(|step| !step.retry) {
            let id = &self.progress.run.id;
            self.park(format!(
                "step '{step}' was cut off, and has retry = false; see what it got done, then \
                 `borrowser runs approve {id}` to start it over, or reject the run"
            ));
        } else if self.progress.cut_offs >= CUT_OFFS_MAX {
            self.fail(error!(
                StepInterrupted,
                "step '{step}' was cut off {CUT_OFFS_MAX} times; see the harness's log"
            ));
        }
    }

    pub fn start_step(&mut self) {
        self.progress.in_flight = true;
        self.progress.run.attempt += 1;
        self.event("step.started", format!("attempt {}", self.progress.run.attempt));
    }

    pub fn conclude_step(&mut self, outcome: Outcome, draining: bool) {
        match outcome {
            Outcome::Failed(error) => return self.fail(error),
            Outcome::Finished(output) => {
                (self.progress.output, self.progress.in_flight) = (output, false);
                self.event("step.finished", "");
                self.progress.run.steps_done += 1;
                if !self.progress.turn_to_next_step() {
                    return self.end(RunState::Succeeded, "workflow.succeeded", "");
                }
            }
            _ if self.cancel_requested => {}
            Outcome::NeedsLogin(cause) => {
                self.progress.in_flight = false;
                self.waiting_for = self.progress.run.session.clone();
                self.park(format!(
                    "{}, then `borrowser runs approve --session {}`",
                    cause.message, self.waiting_for
                ));
                self.alert = Some(Alert::DeadLogin(cause));
            }
            // Whoever claims it next decides, as after a crash.
            Outcome::CutOff => {
                self.progress.handed_back = draining && self.progress.in_flight;
                self.progress.run.set_state(RunState::Queued);
            }
        }
        if self.cancel_requested {
            self.end(RunState::Cancelled, "workflow.cancelled", "");
        }
    }

    pub fn approve(&mut self, by: &Name) -> Result<()> {
        self.progress.check_parked()?;
        self.unpark(RunState::Queued);
        self.progress.cut_offs = 0;
        self.event("workflow.approved", format!("by {by}"));
        Ok(())
    }

    pub fn reject(&mut self, by: &Name) -> Result<()> {
        self.progress.check_parked()?;
        self.fail(error!(Rejected, "{by} rejected the run"));
        Ok(())
    }

    /// A run that a harness has is ended by that harness, after its write-back.
    pub fn cancel(&mut self) {
        match self.progress.run.state() {
            RunState::Queued | RunState::Parked => {
                self.end(RunState::Cancelled, "workflow.cancelled", "")
            }
            RunState::Running => self.cancel_requested = true,
            _ => {}
        }
    }

    pub fn notice(&mut self, text: String) {
        if notice_list::add(&mut self.progress.run.notices, &text) {
            self.event("notice", text);
        }
    }

    pub fn event(&mut self, kind: &str, text: impl Into<Bytes>) {
        let (time, step) = (Some(clock::timestamp(clock::now())), self.progress.run.step.clone());
        self.events.push(RunEvent {
            sequence: 0,
            time,
            kind: kind.into(),
            step,
            text: text.into(),
        });
    }

    fn park(&mut self, reason: String) {
        self.progress.run.set_state(RunState::Parked);
        self.progress.run.park_reason = reason.clone();
        self.event("workflow.parked", reason);
        self.alert = Some(Alert::Parked);
    }

    fn unpark(&mut self, state: RunState) {
        self.progress.run.set_state(state);
        self.progress.run.park_reason.clear();
        self.waiting_for.clear();
    }

    fn fail(&mut self, error: Error) {
        self.end(RunState::Failed, "workflow.failed", error.to_string());
        // Whoever rejects a run knows of it.
        self.alert = (error.reason != Reason::Rejected).then_some(Alert::Failed);
        self.progress.run.failure = Some(error.into());
    }

    fn end(&mut self, state: RunState, kind: &str, text: impl Into<Bytes>) {
        self.unpark(state);
        self.progress.run.end_time = Some(clock::timestamp(clock::now()));
        self.event(kind, text);
    }
}
