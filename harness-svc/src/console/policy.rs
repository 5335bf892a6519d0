//! A session's policy, as a form.

use axum::{Form, extract::Path};
use borrowser_proto::{GetSessionRequest, Policy, PolicyChange, UpdateSessionRequest};
use borrowser_shared::{Result, clock, error, hosts::HostRule, screen};
use serde::Deserialize;

use super::{Console, done, show::SessionFacts};
use crate::web::Page;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PolicyForm {
    pub site: String,
    pub exclusive: bool,
    pub keep: String,
    pub standby: String,
    pub allow_hosts: String,
    pub strict_hosts: bool,
    /// Shown without its credentials, so left alone unless it is changed.
    pub proxy: String,
    pub check_url: String,
    pub check_selector: String,
    pub check_every: String,
    pub headed: bool,
    pub user_agent: String,
    pub locale: String,
    pub time_zone: String,
    pub window: String,
}

impl PolicyForm {
    pub fn of(policy: &Policy) -> Self {
        let (policy, device) = (policy.clone(), policy.device.clone().unwrap_or_default());
        Self {
            check_every: clock::describe(policy.check_every).unwrap_or_default(),
            window: screen::describe(device.width, device.height).unwrap_or_default(),
            site: policy.site,
            exclusive: policy.exclusive,
            keep: policy.keep.to_string(),
            standby: policy.standby.to_string(),
            allow_hosts: policy.allow_hosts.join("\n"),
            strict_hosts: policy.strict_hosts,
            proxy: policy.proxy,
            check_url: policy.check_url,
            check_selector: policy.check_selector,
            headed: device.headed,
            user_agent: device.user_agent,
            locale: device.locale,
            time_zone: device.time_zone,
        }
    }

    fn change_from(self, old: &Policy) -> Result<PolicyChange> {
        let number = |what, text: &str| {
            text.trim()
                .parse()
                .map_err(|_| error!(InvalidArgument, "{what} must be a whole number"))
        };
        let hosts = self
            .allow_hosts
            .split(|c: char| c.is_whitespace() || c == ',')
            .filter(|host| !host.is_empty());
        let hosts =
            hosts.map(|host| Ok(HostRule::parse(host)?.to_string())).collect::<Result<Vec<_>>>()?;
        let every = match self.check_every.trim() {
            "" => Default::default(),
            text => humantime::parse_duration(text)
                .map_err(|_| error!(InvalidArgument, "write how often to check like 6h or 30m"))?,
        };
        let (width, height) = screen::parse(&self.window)
            .map_err(|why| error!(InvalidArgument, "for the window, {why}"))?;
        Ok(PolicyChange {
            site: Some(self.site).filter(|site| *site != old.site),
            exclusive: Some(self.exclusive),
            keep: Some(number("the versions to keep", &self.keep)?),
            standby: Some(number("the standbys", &self.standby)?),
            remove_hosts: old
                .allow_hosts
                .iter()
                .filter(|host| !hosts.contains(host))
                .cloned()
                .collect(),
            allow_hosts: hosts,
            strict_hosts: Some(self.strict_hosts),
            proxy: Some(self.proxy.trim().to_owned()).filter(|proxy| *proxy != old.proxy),
            check_url: Some(self.check_url.trim().into()),
            check_selector: Some(self.check_selector),
            check_every: clock::to_proto(every),
            headed: Some(self.headed),
            user_agent: Some(self.user_agent),
            locale: Some(self.locale),
            time_zone: Some(self.time_zone),
            window_width: Some(width),
            window_height: Some(height),
        })
    }
}

pub(super) async fn save(
    c: Console,
    Path(name): Path<String>,
    Form(form): Form<PolicyForm>,
) -> Page {
    let session = c
        .sessions()
        .get_session(GetSessionRequest { name: name.clone() })
        .await?
        .into_inner()
        .session;
    let policy = Some(form.change_from(&session.unwrap_or_default().rules())?);
    c.sessions().update_session(UpdateSessionRequest { name: name.clone(), policy }).await?;
    done(&format!("sessions/{name}"), "policy")
}
