//! Carrying sessionStorage from tab to tab, and from borrow to borrow.
//!
//! A browser keeps it per tab, and CDP can read it only while the tab shows its origin. So we
//! follow every change as it happens into one copy per origin, and give that copy to each tab
//! before the first script of its first visit.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use borrowser_proto::{SessionStorage, StorageItem};
use borrowser_shared::{
    Result,
    cdp::{Cdp, Event, Observer},
    hosts::registrable_domain,
    state_files::storage::{items_to_json, literal},
    sync::lock,
};
use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

const SEED_SCRIPT: &str = include_str!("session_storage.js");
/// A tab that is busy or shows a dialog does not answer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Half of what an overlay may hold.
const BYTES_MAX: usize = 32 << 20;

/// An origin, and the top-level site if it is a cross-site frame's.
type Place = (String, String);

pub struct SessionStorages {
    follower: Arc<Follower>,
    _observer: Observer,
}

struct Follower {
    cdp: Cdp,
    keeper: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    copies: Copies,
    /// By CDP session. A frame in another process counts as a tab.
    tabs: HashMap<String, Tab>,
}

/// One for each place that has items.
#[derive(Default)]
struct Copies {
    items: BTreeMap<Place, BTreeMap<String, String>>,
    bytes: usize,
    /// For room. They stay dropped, since a later change would store only a part.
    dropped: BTreeSet<Place>,
}

#[derive(Default)]
struct Tab {
    visited: HashSet<Place>,
    script: Option<String>,
    /// A script is on its way. Changes meanwhile are sent as one afterwards.
    installing: bool,
    outdated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change<'a> {
    storage_id: StorageId,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    new_value: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageId {
    storage_key: String,
    is_local_storage: bool,
}

impl SessionStorages {
    pub async fn follow(cdp: &Cdp, keeper: &str, stored: &[SessionStorage]) -> Result<Self> {
        let mut state = State::default();
        for SessionStorage { origin, partition_site, items } in stored {
            let place = (origin.clone(), partition_site.clone());
            for item in items {
                state.copies.apply(
                    &place,
                    Some(item.name_json.clone()),
                    Some(item.value_json.clone()),
                );
            }
        }
        let follower = Arc::new(Follower {
            cdp: cdp.clone(),
            keeper: keeper.into(),
            state: Mutex::new(state),
        });
        let observer = cdp.observe({
            let follower = follower.clone();
            move |event| follower.on_event(event)
        });
        cdp.run(
            None,
            "Target.setAutoAttach",
            auto_attach(json!([{"type": "page"}, {"type": "service_worker"}])),
        )
        .await?;
        Ok(Self { follower, _observer: observer })
    }

    /// Also returns a notice, if some had to be dropped.
    pub async fn capture(&self) -> (Vec<SessionStorage>, Vec<String>) {
        // Each tab's answer comes after the changes that it has made.
        let tabs: Vec<_> = lock(&self.follower.state).tabs.keys().cloned().collect();
        let flushes =
            tabs.iter().map(|tab| self.follower.cdp.run(Some(tab), "DOMStorage.enable", json!({})));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, futures::future::join_all(flushes)).await;

        let state = lock(&self.follower.state);
        let places = state.copies.items.iter().map(|((origin, site), items)| SessionStorage {
            origin: origin.clone(),
            partition_site: site.clone(),
            items: to_items(items),
        });
        let notice = state.copies.dropped.first().into_iter().map(|(origin, _)| {
            format!("sessionStorage came to over {}, so the largest origins' is not stored, {origin} among them", ByteSize(BYTES_MAX as u64))
        });
        (places.collect(), notice.collect())
    }
}

impl Copies {
    /// With no value it removes the item, and with no name all of them.
    fn apply(&mut self, place: &Place, name: Option<String>, value: Option<String>) {
        let Some(name) = name else {
            self.bytes -= self.items.remove(place).map_or(0, |items| size_of(&items));
            return;
        };
        if self.dropped.contains(place) {
            return;
        }
        let items = self.items.entry(place.clone()).or_default();
        self.bytes -= items.remove(&name).map_or(0, |old| name.len() + old.len());
        if let Some(value) = value {
            self.bytes += name.len() + value.len();
            items.insert(name, value);
        } else if items.is_empty() {
            self.items.remove(place);
        }
    }

    /// The largest go first, since a login is small.
    fn trim(&mut self) {
        while self.bytes > BYTES_MAX
            && let Some((place, _)) = self.items.iter().max_by_key(|(_, items)| size_of(items))
        {
            let place = place.clone();
            self.apply(&place, None, None);
            self.dropped.insert(place);
        }
    }
}

fn size_of(items: &BTreeMap<String, String>) -> usize {
    items.iter().map(|(name, value)| name.len() + value.len()).sum()
}

impl Follower {
    fn on_event(self: &Arc<Self>, event: &Event) {
        match (event.method, event.session) {
            ("Target.attachedToTarget", _) => {
                event.attached().into_iter().for_each(|(id, target)| self.on_attached(&id, &target))
            }
            ("Target.detachedFromTarget", _) => {
                let detached: Value = event.parse().unwrap_or_default();
                lock(&self.state).tabs.remove(detached["sessionId"].as_str().unwrap_or_default());
            }
            (method, Some(tab)) if method.starts_with("DOMStorage.") => {
                if let Some(change) =
                    event.parse::<Change>().filter(|change| !change.storage_id.is_local_storage)
                {
                    self.on_change(tab, &change);
                }
            }
            _ => {}
        }
    }

    /// The target waits for us, and these commands reach it before any client hears of it.
    fn on_attached(self: &Arc<Self>, id: &str, target: &Value) {
        let session = Some(id);
        if target["targetId"] == *self.keeper {
            return;
        }
        if matches!(target["type"].as_str(), Some("page" | "iframe")) {
            self.cdp.send(session, "DOMStorage.enable", json!({}));
            self.cdp.send(session, "Page.enable", json!({}));
            let frames_and_workers = json!([{"type": "service_worker", "exclude": true}, {}]);
            self.cdp.send(session, "Target.setAutoAttach", auto_attach(frames_and_workers));
            let mut state = lock(&self.state);
            state.tabs.insert(id.to_owned(), Tab::default());
            self.reseed(&mut state, id);
        }
        self.cdp.send(session, "Runtime.runIfWaitingForDebugger", json!({}));
    }

    fn on_change(self: &Arc<Self>, tab: &str, change: &Change) {
        let Some(place) = place_of(&change.storage_id.storage_key) else { return };
        let mut state = lock(&self.state);
        state.copies.apply(&place, change.key.map(literal), change.new_value.map(literal));
        state.copies.trim();
        // Seeding is a change too, so this is also how a first visit is noticed.
        let unvisited = state.tabs.iter().filter(|(_, tab)| !tab.visited.contains(&place));
        let outdated: Vec<_> = unvisited.map(|(id, _)| id.clone()).collect();
        if let Some(tab) = state.tabs.get_mut(tab) {
            tab.visited.insert(place);
        }
        outdated.iter().for_each(|id| self.reseed(&mut state, id));
    }

    /// Replaces a tab's script with one for the places that it has not visited.
    fn reseed(self: &Arc<Self>, state: &mut State, id: &str) {
        let Some(tab) = state.tabs.get_mut(id) else { return };
        tab.outdated = tab.installing;
        if tab.installing {
            return;
        }
        if let Some(script) = tab.script.take() {
            self.cdp.send(
                Some(id),
                "Page.removeScriptToEvaluateOnNewDocument",
                json!({"identifier": script}),
            );
        }
        let seeds = state.copies.items.iter().filter(|(place, _)| !tab.visited.contains(place));
        let seeds: Vec<_> = seeds.filter_map(|(place, items)| seed(place, items)).collect();
        if seeds.is_empty() {
            return;
        }
        tab.installing = true;
        let source = format!("({SEED_SCRIPT})({})", Value::from(seeds));
        // In a world of its own, so that the page neither sees it nor can tamper with it.
        let script = json!({"source": source, "worldName": "borrowser"});
        let (follower, tab) = (self.clone(), id.to_owned());
        self.cdp.send_then(
            Some(id),
            "Page.addScriptToEvaluateOnNewDocument",
            script,
            move |reply| {
                let reply: Value = reply
                    .ok()
                    .and_then(|reply| serde_json::from_str(reply.get()).ok())
                    .unwrap_or_default();
                follower.on_installed(&tab, reply["identifier"].as_str());
            },
        );
    }

    fn on_installed(self: &Arc<Self>, id: &str, script: Option<&str>) {
        let mut state = lock(&self.state);
        let Some(tab) = state.tabs.get_mut(id) else { return };
        (tab.script, tab.installing) = (script.map(str::to_owned), false);
        if tab.outdated {
            self.reseed(&mut state, id);
        }
    }
}

fn auto_attach(filter: Value) -> Value {
    json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": filter})
}

/// From Chromium's storage key: `https://a.test/`, or `https://a.test/^0https://top.test`. Other
/// suffixes mark partitions that cannot be entered again.
fn place_of(storage_key: &str) -> Option<Place> {
    let (origin, site) = storage_key.split_once("^0").unwrap_or((storage_key, ""));
    let is_web = origin.starts_with("http") && !origin.contains('^');
    is_web.then(|| (origin.trim_end_matches('/').to_owned(), site.to_owned()))
}

fn seed((origin, partition_site): &Place, items: &BTreeMap<String, String>) -> Option<Value> {
    let top =
        url::Url::parse(if partition_site.is_empty() { origin } else { partition_site }).ok()?;
    let items = items_to_json(&to_items(items)).ok()?;
    Some(
        json!({"origin": origin, "topDomain": registrable_domain(top.host_str()?), "items": items}),
    )
}

fn to_items(items: &BTreeMap<String, String>) -> Vec<StorageItem> {
    items
        .iter()
        .map(|(name, value)| StorageItem { name_json: name.clone(), value_json: value.clone() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_cap_the_largest_copy_goes_and_a_login_stays() {
        let (mut copies, place) =
            (Copies::default(), |origin: &str| (origin.into(), String::new()));
        let half = BYTES_MAX / 2;
        for (origin, bytes) in
            [("login", 9), ("a", half - 99), ("a", half - 99), ("b", half), ("c", 999), ("b", 1)]
        {
            copies.apply(&place(origin), Some("k".into()), Some("v".repeat(bytes)));
            copies.trim();
        }
        assert_eq!(Vec::from_iter(copies.items.keys().map(|place| &place.0)), ["a", "c", "login"]);
        assert_eq!((copies.dropped, copies.bytes), ([place("b")].into(), half - 99 + 999 + 9 + 3));
    }
}
