//! What a run was asked to do, checked and with every default filled in.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use borrowser_proto::{CloudOptions, RunSpec, RunStep, WhoAmIResponse};
use borrowser_shared::{Result, auth::Caller, clock, fail, ids::Name};
use prost::Message;

use crate::cloud::Order;

const STEPS_MAX: usize = 100;
const SPEC_BYTES_MAX: usize = 1 << 20;
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(30 * 60);

/// This and [`Step`] are the stored format: never renumber a field.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Input {
    #[prost(message, required, tag = "1")]
    pub caller: WhoAmIResponse,
    #[prost(message, repeated, tag = "2")]
    pub steps: Vec<Step>,
    #[prost(bool, tag = "3")]
    pub reuse_workspace: bool,
    #[prost(message, optional, tag = "4")]
    pub cloud: Option<CloudOptions>,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct Step {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub script: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub agent: Vec<String>,
    #[prost(uint64, tag = "4")]
    pub timeout_ms: u64,
    #[prost(btree_map = "string, string", tag = "5")]
    pub env: BTreeMap<String, String>,
    /// Empty for none. Its policy also governs the agent's network.
    #[prost(string, tag = "6")]
    pub session: String,
    #[prost(bool, tag = "7")]
    pub persist: bool,
    #[prost(bool, tag = "8")]
    pub retry: bool,
    #[prost(bool, tag = "9")]
    pub check: bool,
}

impl Input {
    pub fn new(caller: &Caller, spec: RunSpec) -> Result<Self> {
        if !(1..=STEPS_MAX).contains(&spec.steps.len()) {
            fail!(InvalidArgument, "a run has from 1 to {STEPS_MAX} steps; add them as [[steps]]");
        }
        if spec.encoded_len() > SPEC_BYTES_MAX {
            fail!(
                PayloadTooLarge,
                "the steps come to over 1 MiB; put long scripts in the run's folder"
            );
        }
        let mut names = HashSet::new();
        let steps = spec.steps.iter().enumerate().map(|(at, step)| {
            let step = Step::new(step, &spec)
                .map_err(|error| error.during(format_args!("step {}", at + 1)))?;
            if !names.insert(step.name.clone()) {
                fail!(InvalidArgument, "two steps are named '{}'; rename one", step.name);
            }
            Ok(step)
        });
        let steps = steps.collect::<Result<Vec<_>>>()?;
        if spec.persist_session && steps.iter().all(|step| step.session.is_empty()) {
            fail!(
                InvalidArgument,
                "persist_session needs a session; set browser_session, or give --session"
            );
        }
        if spec.check && steps.iter().all(|step| step.session.is_empty()) {
            fail!(InvalidArgument, "check needs a session; set browser_session, or give --session");
        }
        Order::parse(spec.cloud.as_ref(), None)?;
        Ok(Self {
            caller: caller.into(),
            steps,
            reuse_workspace: spec.steps_reuse_sandbox,
            cloud: spec.cloud,
        })
    }
}

impl Step {
    fn new(step: &RunStep, spec: &RunSpec) -> Result<Self> {
        let session =
            Name::parse_optional(step.browser_session.as_ref().unwrap_or(&spec.browser_session))?;
        if step.script.is_empty() && step.agent.is_empty() {
            fail!(InvalidArgument, "it has nothing to run; give it a script, an agent or both");
        }
        if step.persist_session == Some(true) && session.is_none() {
            fail!(InvalidArgument, "persist_session needs a session; set browser_session");
        }
        let check =
            step.check.unwrap_or(spec.check) && session.is_some() && !step.script.is_empty();
        if step.check == Some(true) && !check {
            fail!(InvalidArgument, "check needs a script and a session; set browser_session");
        }
        if step.env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            fail!(InvalidArgument, "a variable's name is empty or holds '='; rename it");
        }
        if step
            .script
            .iter()
            .chain(&step.agent)
            .chain(step.env.values())
            .any(|text| text.contains('\0'))
        {
            fail!(InvalidArgument, "an argument or a variable holds a NUL byte; take it out");
        }
        let timeout =
            clock::from_proto("timeout", step.timeout, clock::DAY)?.unwrap_or(TIMEOUT_DEFAULT);
        Ok(Self {
            name: Name::parse(&step.name)?.to_string(),
            script: step.script.clone(),
            agent: step.agent.clone(),
            timeout_ms: timeout.as_millis() as u64,
            env: step.env.clone(),
            session: session.map(|name| name.to_string()).unwrap_or_default(),
            persist: step.persist_session.unwrap_or(spec.persist_session),
            retry: step.retry.unwrap_or(true),
            check,
        })
    }
}
