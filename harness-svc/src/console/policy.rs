//! A session's policy, as a form.

use axum::{Form, extract::Path};
use borrowser_proto::{Policy, PolicyChange, UpdateSessionRequest};
use borrowser_shared::{Result, clock, error, hosts::HostRule, screen};
use serde::{Deserialize, Serialize};

use super::{Console, done};
use crate::web::Page;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct PolicyForm {
    pub site: String,
    pub exclusive: bool,
    pub keep: String,
    pub standby: String,
    pub allow_hosts: String,
    pub strict_hosts: bool,
    /// Shown without its credentials.
    pub proxy: String,
    pub check_url: String,
    pub check_selector: String,
    pub check_every: String,
    pub headed: bool,
    pub user_agent: String,
    pub locale: String,
    pub time_zone: String,
    pub window: String,
    /// These fields as the page had them, in JSON, so that saving undoes nobody else's change.
    #[serde(skip_serializing)]
    shown: String,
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
            shown: String::new(),
        }
    }

    pub fn as_shown(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn change(self) -> Result<PolicyChange> {
        let old: Self = serde_json::from_str(&self.shown)
            .map_err(|_| error!(InvalidArgument, "the form is not whole; reload the page"))?;
        let number = |what, text: String| {
            text.trim()
                .parse()
                .map_err(|_| error!(InvalidArgument, "{what} must be a whole number"))
        };
        let (hosts, old_hosts) = (self.hosts()?, old.hosts()?);
        let every = match self.check_every.trim() {
            "" => Default::default(),
            text => humantime::parse_duration(text)
                .map_err(|_| error!(InvalidArgument, "write how often to check like 6h or 30m"))?,
        };
        let (width, height) = screen::parse(&self.window)
            .map_err(|why| error!(InvalidArgument, "for the window, {why}"))?;
        let resized = self.window != old.window;
        Ok(PolicyChange {
            site: changed(self.site, old.site),
            exclusive: changed(self.exclusive, old.exclusive),
            keep: changed(self.keep, old.keep)
                .map(|text| number("the versions to keep", text))
                .transpose()?,
            standby: changed(self.standby, old.standby)
                .map(|text| number("the standbys", text))
                .transpose()?,
            allow_hosts: hosts.iter().filter(|host| !old_hosts.contains(host)).cloned().collect(),
            remove_hosts: old_hosts.into_iter().filter(|host| !hosts.contains(host)).collect(),
            strict_hosts: changed(self.strict_hosts, old.strict_hosts),
            proxy: changed(self.proxy.trim().into(), old.proxy),
            check_url: changed(self.check_url.trim().into(), old.check_url),
            check_selector: changed(self.check_selector, old.check_selector),
            check_every: changed(self.check_every, old.check_every).and(clock::to_proto(every)),
            headed: changed(self.headed, old.headed),
            user_agent: changed(self.user_agent, old.user_agent),
            locale: changed(self.locale, old.locale),
            time_zone: changed(self.time_zone, old.time_zone),
            window_width: resized.then_some(width),
            window_height: resized.then_some(height),
        })
    }

    fn hosts(&self) -> Result<Vec<String>> {
        let hosts = self.allow_hosts.split(|c: char| c.is_whitespace() || c == ',');
        hosts
            .filter(|host| !host.is_empty())
            .map(|host| Ok(HostRule::parse(host)?.to_string()))
            .collect()
    }
}

fn changed<T: PartialEq>(new: T, old: T) -> Option<T> {
    (new != old).then_some(new)
}

pub(super) async fn save(
    c: Console,
    Path(name): Path<String>,
    Form(form): Form<PolicyForm>,
) -> Page {
    let policy = Some(form.change()?);
    c.sessions().update_session(UpdateSessionRequest { name: name.clone(), policy }).await?;
    done(&format!("sessions/{name}"), "policy")
}
