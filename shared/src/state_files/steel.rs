//! The storage in a Steel session context: a map by site for each kind.

use std::collections::BTreeMap;

use borrowser_proto::OriginStorage;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Reading, json::add_origin, storage};
use crate::hosts::parse_site;

pub(super) type BySite<'a> = Option<BTreeMap<String, &'a RawValue>>;

#[derive(Deserialize)]
struct Database {
    name: String,
    data: Vec<Store>,
}

#[derive(Deserialize)]
struct Store {
    name: String,
    records: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    key: Value,
    value: Value,
}

pub(super) fn read(local: BySite, session: BySite, databases: BySite, reading: &mut Reading) {
    for (kind, by_site) in
        [("localStorage", local), ("sessionStorage", session), ("IndexedDB", databases)]
    {
        for (site, json) in by_site.unwrap_or_default() {
            if let Err(why) = add(kind, &site, json, reading) {
                reading.skipped.add(format!("{kind} of {site:?}"), why);
            }
        }
    }
}

fn add(kind: &str, site: &str, json: &RawValue, reading: &mut Reading) -> Result<(), &'static str> {
    let mut stored = OriginStorage { origin: origin_of(site, reading)?, ..Default::default() };
    let mut session_items = Vec::new();
    match kind {
        "localStorage" => stored.local_storage = storage::items_from_json(json)?,
        "sessionStorage" => session_items = storage::items_from_json(json)?,
        _ => {
            stored.indexed_db_json = databases_json(json)?;
            let what = format!("the versions, key paths and indexes of the IndexedDB of {site:?}");
            reading.skipped.add(what, "Steel does not save them; `import --from-cdp` does");
        }
    }
    add_origin(stored, session_items, reading);
    Ok(())
}

/// Steel names a site by origin, by Chromium's storage key, or by its bare host.
fn origin_of(site: &str, reading: &Reading) -> Result<String, &'static str> {
    let address = match reading.site {
        _ if site.contains('^') => return Err("it is partitioned under another site"),
        Some(url) if url.host_str() == Some(site) => Some(url.clone()),
        _ => parse_site(site).ok(),
    };
    address
        .and_then(|url| storage::web_origin(url.as_str()))
        .ok_or("it is not an http or https site")
}

/// As Steel itself restores them: at version 1, with each key apart from its value.
fn databases_json(json: &RawValue) -> Result<String, &'static str> {
    let record = |Record { key, value }| {
        Ok::<_, &str>(json!({"key": unwrapped(key)?, "value": unwrapped(value)?}))
    };
    let store = |Store { name, records }| {
        Ok::<_, &str>(
            json!({"name": name, "records": records.into_iter().map(record).collect::<Result<Value, _>>()?}),
        )
    };
    let database = |Database { name, data }| {
        Ok::<_, &str>(
            json!({"name": name, "version": 1, "stores": data.into_iter().map(store).collect::<Result<Value, _>>()?}),
        )
    };
    let databases: Vec<Database> =
        serde_json::from_str(json.get()).map_err(|_| "it is not a list of databases")?;
    databases.into_iter().map(database).collect::<Result<Value, _>>().map(|all| all.to_string())
}

/// Steel saves what CDP gave it: a primitive in a wrapper, or only a handle to an object.
fn unwrapped(mut value: Value) -> Result<Value, &'static str> {
    match value["type"].as_str() {
        Some("string" | "number" | "boolean") if value.get("value").is_some() => {
            Ok(value["value"].take())
        }
        Some("object") if value.get("objectId").is_some() => {
            Err("Steel saved handles to its objects, not their content; use `import --from-cdp`")
        }
        _ => Ok(value),
    }
}
