//! A provider's API under one key.

use std::time::{Duration, SystemTime};

use borrowser_shared::{Error, Reason, cloud_record::is_identifier, secret::Secret, web};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, header};
use serde_json::Value;

use super::providers::Adapter;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);
/// A stop that is not final at once is looked at this often, and this many times.
const CONFIRMATIONS: (Duration, usize) = (Duration::from_millis(250), 5);

#[derive(Clone)]
pub struct Account {
    pub adapter: &'static dyn Adapter,
    pub base_url: String,
    pub api_key: Secret,
}

pub struct Reply {
    pub body: Value,
    pub headers: HeaderMap,
    status: StatusCode,
}

/// A call that failed.
pub struct Trouble {
    pub error: Error,
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// It cannot have had an effect.
    pub harmless: bool,
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        trouble.error
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self { error, status: None, retry_after: None, harmless: false }
    }
}

impl Account {
    pub fn at(&self, base_url: String) -> Self {
        Self { base_url, ..self.clone() }
    }

    pub fn fingerprint(&self) -> String {
        self.api_key.digest()[..12].to_owned()
    }

    pub async fn create(&self, body: Value, timeout: Duration) -> Result<Value, Trouble> {
        Ok(self.call(Method::POST, self.adapter.facts().path, Some(body), timeout).await?.body)
    }

    pub async fn get(&self, path: &str) -> Result<Reply, Trouble> {
        self.call(Method::GET, path, None, CALL_TIMEOUT).await
    }

    /// `None` if the provider knows no such browser.
    pub async fn browser(&self, id: &str) -> Result<Option<Value>, Trouble> {
        match self
            .get(&format!("{}/{id}{}", self.adapter.facts().path, self.adapter.get_suffix()))
            .await
        {
            Err(Trouble { status: Some(400 | 404 | 410 | 422), .. }) => Ok(None),
            reply => Ok(Some(reply?.body)),
        }
    }

    /// Returns whether the provider knows the browser. If so, it is now stopped.
    pub async fn stop(&self, id: &str) -> Result<bool, Trouble> {
        let (method, suffix, body) = self.adapter.stop_request();
        match self
            .call(
                method,
                &format!("{}/{id}{suffix}", self.adapter.facts().path),
                body,
                CALL_TIMEOUT,
            )
            .await
        {
            Ok(reply)
                if reply.status == StatusCode::NO_CONTENT
                    || self.adapter.has_stopped(&reply.body) =>
            {
                return Ok(true);
            }
            // What a second stop is answered with is not documented, so the browser is asked.
            Ok(_) | Err(Trouble { status: Some(400 | 404 | 409 | 410 | 422), .. }) => {}
            Err(trouble) => return Err(trouble),
        }
        for _ in 0..CONFIRMATIONS.1 {
            match self.browser(id).await? {
                None => return Ok(false),
                Some(browser) if self.adapter.has_stopped(&browser) => return Ok(true),
                Some(_) => tokio::time::sleep(CONFIRMATIONS.0).await,
            }
        }
        Err(self.failed(&format!("still shows browser {id} as running after its stop")).into())
    }

    /// An id goes into paths, where an empty one could mean every browser.
    pub fn id_of(&self, browser: &Value) -> Result<String, Error> {
        let id = browser[self.adapter.facts().id_field].as_str().filter(|id| is_identifier(id));
        id.map(str::to_owned)
            .ok_or_else(|| self.failed("answered with a missing or malformed browser id"))
    }

    pub fn cdp_url_of(&self, browser: &Value) -> Result<Secret, Error> {
        let url = browser[self.adapter.facts().cdp_field]
            .as_str()
            .and_then(|url| url::Url::parse(url).ok());
        let mut url = url.ok_or_else(|| self.failed("answered with no CDP URL"))?;
        if let Some(name) = self.adapter.cdp_key_parameter() {
            url.query_pairs_mut().append_pair(name, self.api_key.expose());
        }
        Ok(String::from(url).into())
    }

    /// An answer that is no list must not pass for an empty one.
    pub fn list_in<'a>(&self, value: &'a Value) -> Result<&'a Vec<Value>, Error> {
        value.as_array().ok_or_else(|| self.failed("answered a look-up with no list"))
    }

    pub fn too_many_pages(&self) -> Trouble {
        self.failed("ignores the look-up's filter, and has too many browsers to read through")
            .into()
    }

    pub fn failed(&self, what: &str) -> Error {
        Error::new(
            Reason::ProviderFailed,
            format!("{} {what}; try again, or see its status page", self.adapter.facts().name),
        )
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        timeout: Duration,
    ) -> Result<Reply, Trouble> {
        let (header_name, scheme) = self.adapter.facts().auth;
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base_url));
        request = request.header(header_name, format!("{scheme}{}", self.api_key.expose()));
        request =
            request.header(header::USER_AGENT, concat!("borrowser/", env!("CARGO_PKG_VERSION")));
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let sent = match request.body(body.map_or_else(Bytes::new, |body| body.to_string().into()))
        {
            Ok(request) => web::send(request, timeout).await,
            Err(_) => Err(web::Failure::NotSent("its base URL or key is not valid".into())),
        };
        let (head, body) = sent
            .map_err(|failure| Trouble {
                harmless: matches!(failure, web::Failure::NotSent(_)),
                ..self.failed(&format!("did not answer ({failure})")).into()
            })?
            .into_parts();
        let reply = Reply {
            body: serde_json::from_slice(&body).unwrap_or_default(),
            headers: head.headers,
            status: head.status,
        };
        if reply.status.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    fn refusal(&self, reply: &Reply) -> Trouble {
        let (facts, status) = (self.adapter.facts(), reply.status.as_u16());
        let (reason, advice) = match status {
            401 | 403 => (
                Reason::ProviderDenied,
                format!("check {}_API_KEY or the tenant's key, and the plan", facts.variables),
            ),
            402 => (Reason::ProviderNoCredit, "add credit there".into()),
            429 => (
                Reason::ProviderRateLimited,
                "try again later, or lower BORROWSER_MAX_CLOUD_BROWSERS".into(),
            ),
            400..500 => (Reason::ProviderFailed, "check the options".into()),
            _ => (Reason::ProviderFailed, "try again, or see its status page".into()),
        };
        let mut words = Vec::new();
        reasons_in(&reply.body, &mut words);
        let said: String = words
            .join(": ")
            .replace(self.api_key.expose(), "…")
            .chars()
            .filter(|c| !c.is_control())
            .take(400)
            .collect();
        Trouble {
            error: Error::new(
                reason,
                format!("{} answered {status} ({said}); {advice}", facts.name),
            ),
            status: Some(status),
            retry_after: retry_after(reply),
            // A time-out or a conflict may follow a create that went through.
            harmless: reply.status.is_client_error() && !matches!(status, 408 | 409),
        }
    }
}

/// Only these fields, since others echo the request, and with it a proxy's password.
fn reasons_in<'a>(body: &'a Value, words: &mut Vec<&'a str>) {
    match body {
        Value::String(text) => words.push(text),
        Value::Array(items) => items.iter().for_each(|item| reasons_in(item, words)),
        Value::Object(_) => ["reason", "code", "error", "message", "msg", "detail"]
            .iter()
            .for_each(|field| reasons_in(&body[field], words)),
        _ => {}
    }
}

fn retry_after(reply: &Reply) -> Option<Duration> {
    let header = reply.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
    let seconds = header
        .and_then(|text| text.trim().parse().ok())
        .or(reply.body["retry_after_seconds"].as_f64());
    let date = || httpdate::parse_http_date(header?).ok()?.duration_since(SystemTime::now()).ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(date)
        .map(|pause| pause.min(RETRY_AFTER_MAX))
}
