//! A run file, and the folder around it.

use std::path::Path;

use borrowser_proto::{RunSpec, RunStep};
use borrowser_shared::{Result, clock, error};
use serde::Deserialize;

use crate::args::{CloudArgs, ProviderArg};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    provider: Option<ProviderArg>,
    browser_session: Option<String>,
    #[serde(default)]
    persist_session: bool,
    #[serde(default)]
    steps_reuse_sandbox: bool,
    #[serde(default)]
    check: bool,
    #[serde(default)]
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    name: String,
    #[serde(default)]
    script: Vec<String>,
    #[serde(default)]
    agent: Vec<String>,
    timeout: Option<String>,
    /// Of any type: the parser's complaint about a wrong one would quote the value.
    env: Option<toml::Value>,
    #[serde(default)]
    pass_env: Vec<String>,
    browser_session: Option<String>,
    persist_session: Option<bool>,
    retry: Option<bool>,
    check: Option<bool>,
}

pub fn read(path: &Path, session: Option<String>, mut cloud: CloudArgs) -> Result<RunSpec> {
    let shown = path.display();
    let bytes = std::fs::read(path)
        .map_err(|cause| error!(InvalidArgument, "cannot read {shown}: {cause}"))?;
    let text = borrowser_shared::state_files::decode(&bytes)
        .ok_or_else(|| error!(InvalidArgument, "{shown} is not text; save it as UTF-8"))?;
    // The parser's full message would quote the line, which may hold a secret.
    let file: File = toml::from_str(&text).map_err(|cause| {
        let line = text
            .bytes()
            .take(cause.span().map_or(0, |span| span.start))
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        error!(
            InvalidArgument,
            "{shown}, line {line}: {}; see docs/runs.md",
            cause.message().trim()
        )
    })?;
    cloud.provider = cloud.provider.or(file.provider);
    Ok(RunSpec {
        cloud: Some(cloud.into()),
        browser_session: session.or(file.browser_session).unwrap_or_default(),
        persist_session: file.persist_session,
        steps_reuse_sandbox: file.steps_reuse_sandbox,
        check: file.check,
        steps: file
            .steps
            .into_iter()
            .map(to_proto)
            .collect::<Result<_>>()
            .map_err(|error| error.during(shown))?,
    })
}

fn to_proto(step: Step) -> Result<RunStep> {
    let invalid = |what: String| error!(InvalidArgument, "step '{}': {what}", step.name);
    let timeout = step.timeout.as_deref().map(clock::parse_positive).transpose();
    let timeout = timeout.map_err(|why| {
        invalid(format!("its timeout is not valid ({why}); write it like \"10m\""))
    })?;
    let env = step.env.clone().unwrap_or(toml::Table::new().into());
    let env = env
        .as_table()
        .ok_or_else(|| invalid("env is not a table; write env = { NAME = \"value\" }".into()))?;
    if env.keys().chain(&step.pass_env).any(|name| name.contains('=')) {
        return Err(invalid(
            "a variable's name holds '='; write env = { NAME = \"value\" }".into(),
        ));
    }
    let given = env.iter().map(|(name, value)| match value {
        toml::Value::String(text) => Ok((name.clone(), text.clone())),
        _ => Err(invalid(format!("env.{name} is not text; put its value in quotes"))),
    });
    let passed = step.pass_env.iter().map(|name| match std::env::var(name) {
        Ok(value) => Ok((name.clone(), value)),
        Err(_) => Err(invalid(format!("pass_env names {name}, which is not set here; set it"))),
    });
    Ok(RunStep {
        env: given.chain(passed).collect::<Result<_>>()?,
        timeout: timeout.and_then(clock::to_proto),
        name: step.name,
        script: step.script,
        agent: step.agent,
        browser_session: step.browser_session,
        persist_session: step.persist_session,
        retry: step.retry,
        check: step.check,
    })
}
