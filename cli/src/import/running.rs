//! Capturing a login from a browser that is running. Its other sites stay on this machine.

use std::collections::{BTreeMap, BTreeSet};

use borrowser_proto::{Cookie, Overlay, SessionStorage};
use borrowser_shared::{
    Result,
    cdp::{Cdp, Socket, Workbench, cookies},
    fail,
    grpc::ClientTls,
    hosts::{parse_site, registrable_domain},
    state_files::{SkipList, storage, write},
    trust::Trust,
};
use serde_json::{Value, json};

use super::Source;
use crate::{args::ImportArgs, output::count};

/// The sites to take, as registrable domains. `None` is all.
struct Scope(Option<BTreeSet<String>>);

struct Tab {
    target: String,
    origin: String,
    context: Option<String>,
}

pub(super) async fn capture(
    address: &str,
    site: &str,
    args: &ImportArgs,
    tls: &ClientTls,
) -> Result<Source> {
    let named = args
        .include_site
        .iter()
        .map(String::as_str)
        .chain(Some(site).filter(|site| !site.is_empty()));
    let named: Vec<_> = named
        .map(|site| Ok(parse_site(site)?.origin().ascii_serialization()))
        .collect::<Result<_>>()?;
    if named.is_empty() && !args.all_sites {
        fail!(
            InvalidArgument,
            "say which login to take with --site URL, or take every one with --all-sites"
        );
    }
    let scope =
        Scope((!args.all_sites).then(|| named.iter().map(|origin| domain_of(origin)).collect()));
    // The authority may be there for the server, and the browser be a public provider's.
    let trust = tls.ca.as_deref().map_or(Trust::System, Trust::SystemAnd);
    let socket = Socket::connect(address, trust).await?;
    let cdp = &socket.cdp;

    // A browser that Playwright launched keeps its login in a context of its own.
    let mut tabs = open_tabs(cdp).await?;
    let context = tabs
        .iter()
        .find(|tab| scope.has(&domain_of(&tab.origin)))
        .and_then(|tab| tab.context.clone());
    tabs.retain(|tab| tab.context == context && scope.has(&domain_of(&tab.origin)));

    let (mut overlay, mut skipped) = (Overlay::default(), SkipList::default());
    let mut left = BTreeMap::<String, u64>::new();
    for cookie in cookies::get(cdp, context.as_deref()).await? {
        match site_of(&cookie) {
            site if scope.has(&site) => overlay.cookies.push(cookie),
            site => *left.entry(site).or_default() += 1,
        }
    }
    for (site, cookies) in left {
        skipped.add(
            format!("{} of {site}", count(cookies, "cookie")),
            format!("another site; add --include-site {site} or --all-sites"),
        );
    }
    for tab in &tabs {
        let (origin, items) = match Workbench::session_storage_of(cdp, &tab.target).await {
            Ok(found) => found,
            Err(error) => {
                let why =
                    format!("it shows an error or a dialog, or is sandboxed ({})", error.message);
                skipped.add(format!("the sessionStorage of a tab on {}", tab.origin), why);
                continue;
            }
        };
        if !items.is_empty()
            && !overlay.session_storage.iter().any(|earlier| earlier.origin == origin)
        {
            overlay.session_storage.push(SessionStorage { origin, items, ..Default::default() });
        }
    }
    let origins = named.into_iter().chain(tabs.into_iter().map(|tab| tab.origin)).collect();
    capture_storage(cdp, context, origins, &mut overlay, &mut skipped).await?;
    if overlay == Overlay::default() {
        fail!(
            MalformedState,
            "the browser has no cookies or storage for that site; sign in there, or check --site"
        );
    }
    Ok(Source::of_text(write::lossless(&overlay)?, skipped.into_vec()))
}

async fn open_tabs(cdp: &Cdp) -> Result<Vec<Tab>> {
    let contexts: Value = cdp.call(None, "Target.getBrowserContexts", json!({})).await?;
    let is_own_context =
        |id: &&Value| contexts["browserContextIds"].as_array().is_some_and(|ids| ids.contains(id));
    let targets: Value = cdp.call(None, "Target.getTargets", json!({})).await?;
    let pages = targets["targetInfos"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|target| target["type"] == "page");
    let tabs = pages.filter_map(|page| {
        Some(Tab {
            target: page["targetId"].as_str()?.to_owned(),
            origin: storage::web_origin(page["url"].as_str()?)?,
            context: Some(&page["browserContextId"])
                .filter(is_own_context)
                .and_then(Value::as_str)
                .map(str::to_owned),
        })
    });
    Ok(tabs.collect())
}

/// Reads each origin in a tab of our own, which contacts no site.
async fn capture_storage(
    cdp: &Cdp,
    context: Option<String>,
    origins: BTreeSet<String>,
    overlay: &mut Overlay,
    skipped: &mut SkipList,
) -> Result<()> {
    let mut params = json!({"url": "about:blank", "background": true});
    if let Some(context) = context {
        params["browserContextId"] = context.into();
    }
    let target = cdp.text(None, "Target.createTarget", params, "targetId").await?;
    let capturing = async {
        let workbench = Workbench::on(cdp, &target).await?;
        for origin in origins {
            let captured = workbench.capture(&origin).await?;
            for kind in captured.left_behind {
                skipped.add(
                    format!("a {kind} in the IndexedDB of {origin}"),
                    "it cannot be read out; import the profile folder to keep it",
                );
            }
            overlay
                .origins
                .extend(Some(captured.storage).filter(|found| !storage::is_empty(found)));
        }
        Ok(())
    };
    let result = capturing.await;
    cdp.run(None, "Target.closeTarget", json!({"targetId": target})).await.and(result)
}

impl Scope {
    fn has(&self, domain: &str) -> bool {
        self.0.as_ref().is_none_or(|domains| domains.contains(domain))
    }
}

/// A partitioned cookie is part of the login of the site that it is partitioned under.
fn site_of(cookie: &Cookie) -> String {
    match cookie.partition_site.as_str() {
        "" => registrable_domain(&cookie.domain).to_owned(),
        top => domain_of(top),
    }
}

fn domain_of(origin: &str) -> String {
    let url = url::Url::parse(origin).ok();
    registrable_domain(url.as_ref().and_then(url::Url::host_str).unwrap_or_default()).to_owned()
}
