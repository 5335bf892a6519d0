//! `fetch`: one page through a borrowed browser.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use borrowser_proto::{StartBorrow, Verdict};
use borrowser_shared::{
    Result,
    cdp::{Cdp, Socket},
    error, fail,
    hosts::parse_site,
    sign_in,
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use crate::{
    client::Client,
    loan::Loan,
    output::{self, Destination, Output},
    signals::Signals,
};

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// After its load event, a page gets this long to finish the requests that its scripts make.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
/// It has settled when it starts no request for this long.
const QUIET: Duration = Duration::from_millis(100);
const READ_PAGE: &str = "({url: location.href, title: document.title.toWellFormed(), \
    status: performance.getEntriesByType('navigation')[0]?.responseStatus, \
    text: (document.body?.innerText ?? document.documentElement?.textContent ?? '').toWellFormed()})";

#[derive(Default)]
struct Activity {
    loaded: bool,
    requests: std::collections::HashSet<String>,
}

pub async fn run(
    client: &Client,
    output: Output,
    terms: StartBorrow,
    url: &str,
    screenshot: Option<PathBuf>,
) -> Result<ExitCode> {
    let url = parse_site(url)?;
    let screenshot = screenshot.as_deref().map(Destination::open).transpose()?;
    let mut signals = Signals::catch()?;
    let mut loan = Loan::start(client, terms);
    let fetching = async {
        let ready = loan
            .ready()
            .await
            .ok_or_else(|| error!(Unavailable, "the borrow ended before its browser was ready"))?;
        visit(
            &Socket::connect(&ready.cdp_url, client.tls.trust()).await?.cdp,
            url.as_str(),
            screenshot,
        )
        .await
    };
    let fetched = tokio::select! {
        fetched = fetching => Ok(fetched),
        signal = signals.next() => Err(signal.exit_status()),
    };
    if let Ok(Ok(page)) = &fetched {
        output.say(page, page["text"].as_str().unwrap_or_default());
        if let Some(status) = page["status"].as_u64().filter(|status| *status >= 400) {
            output::note(format_args!("the site answered with status {status}"));
        }
    }
    let ending = async {
        let failed_check = sign_in::failed_its_check(&loan.finish(Verdict::Keep).await?);
        fetched.map_or_else(
            |status| Ok(status.into()),
            |page| page.map(|_| u8::from(failed_check).into()),
        )
    };
    signals.see_out(ending).await
}

async fn visit(cdp: &Cdp, url: &str, screenshot: Option<Destination>) -> Result<Value> {
    let targets: Value =
        cdp.call(None, "Target.getTargets", json!({"filter": [{"type": "page"}]})).await?;
    let frame = targets["targetInfos"][0]["targetId"].as_str().unwrap_or_default().to_owned();
    let session = cdp.attach(&frame).await?;
    let tab = Some(session.as_str());
    let (changes, mut activity) = watch::channel(Activity::default());
    let _following = cdp.observe({
        let cdp = cdp.clone();
        move |event| {
            let params: Value = event.parse().unwrap_or_default();
            let request = || params["requestId"].as_str().unwrap_or_default().to_owned();
            match event.method {
                "Page.javascriptDialogOpening" => {
                    cdp.send(event.session, "Page.handleJavaScriptDialog", json!({"accept": false}))
                }
                "Page.frameStartedLoading" if params["frameId"] == *frame => {
                    changes.send_modify(|page| page.loaded = false)
                }
                "Page.frameStoppedLoading" if params["frameId"] == *frame => {
                    changes.send_modify(|page| page.loaded = true)
                }
                "Network.requestWillBeSent" if params["type"] != "EventSource" => {
                    changes.send_modify(|page| _ = page.requests.insert(request()));
                }
                "Network.loadingFinished" | "Network.loadingFailed" => {
                    changes.send_modify(|page| _ = page.requests.remove(&request()))
                }
                _ => {}
            }
        }
    });
    tokio::try_join!(
        cdp.run(tab, "Page.enable", json!({})),
        cdp.run(tab, "Network.enable", json!({}))
    )?;

    let slow =
        |_| error!(Unavailable, "the page did not load within {LOAD_TIMEOUT:?}; check the site");
    let navigated: Value =
        timeout(LOAD_TIMEOUT, cdp.call(tab, "Page.navigate", json!({"url": url})))
            .await
            .map_err(slow)??;
    if navigated["isDownload"] == true {
        fail!(
            InvalidArgument,
            "that address is a download, not a page; save it from a script under `borrowser borrow`"
        );
    }
    if let Some(why) = navigated["errorText"].as_str() {
        fail!(
            Unavailable,
            "the page did not load ({why}); check the address and that the site is up"
        );
    }
    let _ = timeout(LOAD_TIMEOUT, activity.wait_for(|page| page.loaded)).await.map_err(slow)?;
    let _ = timeout(SETTLE_TIMEOUT, settled(activity)).await;

    let mut page: Value = cdp
        .call(tab, "Runtime.evaluate", json!({"expression": READ_PAGE, "returnByValue": true}))
        .await?;
    if let Some(mut file) = screenshot {
        let png =
            STANDARD.decode(cdp.text(tab, "Page.captureScreenshot", json!({}), "data").await?);
        file.write(&png.map_err(|_| error!(BrowserRefused, "the screenshot is not in base64"))?)?;
        file.finish()?;
    }
    Ok(page["result"]["value"].take())
}

async fn settled(mut activity: watch::Receiver<Activity>) {
    while activity.wait_for(|page| page.loaded && page.requests.is_empty()).await.is_ok()
        && timeout(QUIET, activity.changed()).await.is_ok()
    {}
}
