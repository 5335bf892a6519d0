//! `versions`, `rollback` and `verify`.

use borrowser_proto::{ListVersionsRequest, RollbackVersionRequest, VerifyVersionsRequest};
use borrowser_shared::{Result, fail, ids::RequestId};
use serde_json::json;

use crate::{
    client::{Client, pages},
    output::{self, Output, count},
    views,
};

pub async fn list(client: &Client, output: Output, name: String) -> Result<()> {
    let versions = pages(usize::MAX, async |page_size, page_token| {
        let request = ListVersionsRequest { name: name.clone(), page_size, page_token };
        let page = client.versions().list_versions(request).await?.into_inner();
        Ok((
            page.versions
                .iter()
                .map(|version| views::version(version, page.active_version))
                .collect(),
            page.next_page_token,
        ))
    });
    let columns = [
        "number",
        "active",
        "created_at",
        "created_by",
        "source",
        "check",
        "format",
        "size_bytes",
        "added_bytes",
        "borrow_id",
        "run_id",
    ];
    output.list(versions.await?, &columns, "no versions yet; nobody has signed in");
    Ok(())
}

pub async fn rollback(client: &Client, output: Output, name: String, version: u64) -> Result<()> {
    let request = RollbackVersionRequest {
        name: name.clone(),
        version,
        base_version: None,
        request_id: RequestId::generate().to_string(),
    };
    let copy =
        client.versions().rollback_version(request).await?.into_inner().version.unwrap_or_default();
    let sentence =
        format!("version {} of '{name}', a copy of version {version}, is now active", copy.number);
    output.say(&views::version(&copy, copy.number), sentence);
    Ok(())
}

pub async fn verify(client: &Client, output: Output, name: Option<String>) -> Result<()> {
    let request = VerifyVersionsRequest { name: name.unwrap_or_default() };
    let mut results = client.versions().verify_versions(request).await?.into_inner();
    let (mut checked, mut damaged) = (0u64, Vec::new());
    while let Some(result) = results.message().await? {
        checked += 1;
        if !result.damage.is_empty() {
            if !output.json {
                output::print(format_args!(
                    "'{}' version {}: {}",
                    result.name, result.version, result.damage
                ));
            }
            damaged.push(
                json!({"session": result.name, "version": result.version, "damage": result.damage}),
            );
        }
    }
    let summary = format!("opened {}, {} damaged", count(checked, "version"), damaged.len());
    output.say(&json!({"checked": checked, "damaged": damaged}), summary);
    if !damaged.is_empty() {
        fail!(
            DataDamaged,
            "the store is damaged; roll back to a sound version, or restore a backup"
        );
    }
    Ok(())
}
