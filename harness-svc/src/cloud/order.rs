//! The browser that a borrow asks a provider for.

use std::time::Duration;

use borrowser_proto::{CloudOptions, Policy, Provider};
use borrowser_shared::{Result, clock, fail, hosts::parse_proxy};
use prost::Message;
use serde_json::{Map, Value};
use url::Url;

use super::providers;

/// The most that every provider's smallest plan allows.
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(15 * 60);
const TIME_TO_WRITE_BACK: Duration = Duration::from_secs(60);
const OPTIONS_BYTES_MAX: usize = 64 << 10;
/// Fields that carry or scope the key, make several browsers, or lift the timeout.
const RESERVED: &[&str] = &[
    "clientsessionid",
    "metadata",
    "usermetadata",
    "sessionid",
    "id",
    "name",
    "tags",
    "concurrency",
    "projectid",
    "namespace",
    "keepalive",
    "timeout",
    "timeoutseconds",
];

#[derive(Clone)]
pub struct Order {
    pub provider: Provider,
    pub(super) region: Option<String>,
    pub(super) country: Option<String>,
    pub(super) screen: Option<(u32, u32)>,
    pub(super) timeout: Duration,
    /// The session's own.
    pub(super) proxy: Option<Url>,
    pub(super) extra: Map<String, Value>,
}

impl Order {
    /// `None` for a local browser. `lifetime` is how long the borrow asked to last, if it did.
    pub fn parse(
        options: Option<&CloudOptions>,
        lifetime: Option<Duration>,
    ) -> Result<Option<Self>> {
        let Some(options) = options.filter(|options| **options != CloudOptions::default()) else {
            return Ok(None);
        };
        let facts = providers::of(options.provider())?.facts();
        let (shortest, longest) = facts.timeouts;
        let timeout = match clock::from_proto("--provider-timeout", options.timeout, longest)? {
            Some(given) if given < shortest => fail!(
                InvalidArgument,
                "{} needs a --provider-timeout of at least {shortest:?}",
                facts.name
            ),
            Some(given) => given,
            None => lifetime
                .map_or(TIMEOUT_DEFAULT, |lifetime| lifetime + TIME_TO_WRITE_BACK)
                .min(longest),
        };
        let country = Some(options.proxy_country.clone()).filter(|country| !country.is_empty());
        if country.as_ref().is_some_and(|code| {
            code.len() != 2 || !code.bytes().all(|byte| byte.is_ascii_alphabetic())
        }) {
            fail!(InvalidArgument, "--proxy-country takes a code of two letters, such as de");
        }
        let screen = match (options.screen_width, options.screen_height) {
            (0, 0) => None,
            (0, _) | (_, 0) => {
                fail!(InvalidArgument, "a screen has a width and a height, such as 1280x800")
            }
            size => Some(size),
        };
        if options.encoded_len() > OPTIONS_BYTES_MAX {
            fail!(InvalidArgument, "the provider's options come to over 64 KiB; give fewer");
        }
        let order = Self {
            provider: options.provider(),
            region: Some(options.region.clone()).filter(|region| !region.is_empty()),
            country,
            screen,
            timeout,
            proxy: None,
            extra: options
                .extra_json
                .iter()
                .map(|(name, json)| extra_field(name, json))
                .collect::<Result<_>>()?,
        };
        order.bodies("").map(|_| Some(order))
    }

    /// A policy is honoured or the borrow is refused.
    pub fn under(&self, policy: &Policy, proxy_url: &str) -> Result<Self> {
        if policy.strict_hosts {
            fail!(
                InvalidArgument,
                "a cloud browser is outside the sandbox, so --strict-hosts cannot hold; borrow a local one"
            );
        }
        let order = Self {
            screen: self.screen.or(policy
                .device
                .as_ref()
                .map(|device| (device.width, device.height))
                .filter(|size| size.0 > 0)),
            proxy: (!proxy_url.is_empty()).then(|| parse_proxy(proxy_url)).transpose()?,
            ..self.clone()
        };
        let chooses_proxy = order.country.is_some()
            || order.extra.keys().any(|name| name.to_lowercase().contains("prox"));
        if order.proxy.is_some() && chooses_proxy {
            fail!(
                InvalidArgument,
                "the session has a --proxy of its own; ask the provider for no other"
            );
        }
        order.bodies("").map(|_| order)
    }

    /// How long a browser can be lent, and still be captured before the provider stops it.
    pub fn lifetime(&self) -> Duration {
        self.timeout - TIME_TO_WRITE_BACK.min(self.timeout / 4)
    }

    /// The bodies to create it with. The next is tried only if one is refused outright.
    pub(super) fn bodies(&self, key: &str) -> Result<Vec<Value>> {
        let adapter = providers::of(self.provider)?;
        let with_extra = |mut body: Value| {
            if let Some(fields) = body.as_object_mut() {
                fields.retain(|_, value| !value.is_null());
                for (name, value) in &self.extra {
                    if fields.contains_key(name) && !(value.is_object() && adapter.merges(name)) {
                        fail!(InvalidArgument, "{name:?} is set by another flag too; give it once");
                    }
                    fields.entry(name).or_insert(value.clone());
                }
            }
            Ok(body)
        };
        adapter.create_bodies(self, key)?.into_iter().map(with_extra).collect()
    }
}

/// A value that is not JSON is taken as text.
fn extra_field(name: &str, json: &str) -> Result<(String, Value)> {
    let plain: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    if RESERVED.contains(&plain.to_lowercase().as_str()) {
        fail!(
            InvalidArgument,
            "{name:?} is Borrowser's own, since it is how a browser is found and stopped; leave it out"
        );
    }
    Ok((name.to_owned(), serde_json::from_str(json).unwrap_or_else(|_| json.into())))
}
