//! What differs from one provider to the next. No rule of the life cycle is in here.

mod browser_use;
mod browserbase;
mod kernel;
mod steel;

use std::time::Duration;

use borrowser_proto::Provider;
use borrowser_shared::{Error, Result, error, fail};
use http::Method;
use serde_json::Value;

use super::{
    Order,
    account::{Account, Trouble},
};

/// The name under which a browser carries its record's key.
const LABEL: &str = "borrowser_key";
/// A server that ignores the filter has every page read. Past this many, the look-up fails.
const PAGES_MAX: usize = 100;

pub struct Facts {
    pub name: &'static str,
    /// The start of `…_API_KEY` and `…_BASE_URL`.
    pub variables: &'static str,
    pub base_url: &'static str,
    /// The header's name, and what comes before the key in its value.
    pub auth: (&'static str, &'static str),
    /// Browsers are created here, and each is beneath it.
    pub path: &'static str,
    pub id_field: &'static str,
    pub cdp_field: &'static str,
    pub timeouts: (Duration, Duration),
}

#[tonic::async_trait]
pub trait Adapter: Sync {
    fn facts(&self) -> &'static Facts;

    /// Whether it has merged the caller's extra field of this name with its own.
    fn merges(&self, _field: &str) -> bool {
        false
    }

    /// Null fields are left out.
    fn create_bodies(&self, order: &Order, key: &str) -> Result<Vec<Value>>;

    /// The browsers that carry the key, running or not. The key is checked on each.
    async fn look_up(&self, account: &Account, key: &str) -> Result<Vec<Value>, Trouble>;

    /// The method, what follows the browser's path, and the body.
    fn stop_request(&self) -> (Method, &'static str, Option<Value>);

    /// A status that we do not know counts as running.
    fn has_stopped(&self, browser: &Value) -> bool;

    /// What follows the browser's path in a request for it.
    fn get_suffix(&self) -> &'static str {
        ""
    }

    /// The query parameter in which the CDP URL needs the API key, if it does.
    fn cdp_key_parameter(&self) -> Option<&'static str> {
        None
    }
}

pub fn of(provider: Provider) -> Result<&'static dyn Adapter> {
    Ok(match provider {
        Provider::Unspecified => {
            fail!(
                InvalidArgument,
                "that needs a cloud provider: browser-use, browserbase, steel or kernel"
            )
        }
        Provider::BrowserUse => &browser_use::BrowserUse,
        Provider::Browserbase => &browserbase::Browserbase,
        Provider::Steel => &steel::Steel,
        Provider::Kernel => &kernel::Kernel,
    })
}

fn cannot(facts: &Facts, what: &str) -> Error {
    error!(
        InvalidArgument,
        "{} cannot {what}; leave that out, or choose another provider", facts.name
    )
}

fn size(order: &Order) -> Option<Value> {
    order.screen.map(|(width, height)| serde_json::json!({"width": width, "height": height}))
}

/// The session's proxy, for a provider that speaks only HTTP to one.
fn http_proxy<'a>(facts: &Facts, order: &'a Order) -> Result<Option<&'a url::Url>> {
    match &order.proxy {
        Some(proxy) if proxy.scheme() != "http" => {
            Err(cannot(facts, "use the session's SOCKS --proxy"))
        }
        proxy => Ok(proxy.as_ref()),
    }
}

/// Adds a proxy's credentials to the object that describes it.
fn with_credentials(mut object: Value, proxy: &url::Url) -> Value {
    if let Some((user, password)) = crate::egress::credentials(proxy) {
        (object["username"], object["password"]) = (user.into(), password.into());
    }
    object
}
