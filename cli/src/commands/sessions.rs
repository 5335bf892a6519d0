//! `create`, `set`, `ls`, `show` and `rm`.

use std::io::{self, IsTerminal};

use borrowser_proto::{
    CreateSessionRequest, DeleteSessionRequest, GetSessionRequest, GetSessionResponse,
    ListSessionsRequest, PolicyChange, UpdateSessionRequest,
};
use borrowser_shared::{Result, fail, ids::RequestId, sign_in};
use serde_json::json;

use crate::{
    client::{Client, pages},
    output::{self, Output},
    views,
};

pub async fn create(
    client: &Client,
    output: Output,
    name: String,
    policy: PolicyChange,
) -> Result<()> {
    let request = CreateSessionRequest {
        name: name.clone(),
        policy: Some(policy),
        request_id: RequestId::generate().to_string(),
    };
    let session =
        client.sessions().create_session(request).await?.into_inner().session.unwrap_or_default();
    let next = sign_in::advice(&name);
    output.say(&views::session(&session), format_args!("created '{name}'; {next}"));
    Ok(())
}

pub async fn set(
    client: &Client,
    output: Output,
    name: String,
    policy: PolicyChange,
) -> Result<()> {
    if policy == PolicyChange::default() {
        fail!(
            InvalidArgument,
            "there is nothing to change; `borrowser set --help` lists what can be"
        );
    }
    let updated = client
        .sessions()
        .update_session(UpdateSessionRequest { name, policy: Some(policy) })
        .await?;
    output.details(&views::session(&updated.into_inner().session.unwrap_or_default()));
    Ok(())
}

pub async fn list(client: &Client, output: Output, limit: usize) -> Result<()> {
    let sessions = pages(limit, async |page_size, page_token| {
        let page = client
            .sessions()
            .list_sessions(ListSessionsRequest { page_size, page_token, not_ready_only: false })
            .await?
            .into_inner();
        Ok((page.sessions, page.next_page_token))
    });
    let columns = ["name", "status", "active_version", "last_used_at", "site"];
    output.list(
        sessions.await?.iter().map(views::session),
        &columns,
        "no sessions yet; `borrowser import NAME FILE` makes one",
    );
    Ok(())
}

pub async fn show(client: &Client, output: Output, name: String) -> Result<()> {
    let GetSessionResponse { session, cookies } =
        client.sessions().get_session(GetSessionRequest { name }).await?.into_inner();
    let (mut value, cookies) =
        (views::session(&session.unwrap_or_default()), cookies.unwrap_or_default());
    value["cookies"] = cookies
        .count_by_domain
        .iter()
        .map(|(domain, count)| json!({"domain": domain, "count": count}))
        .collect();
    value["nearest_expiry"] = views::time(cookies.nearest_expiry).into();
    output.details(&value);
    Ok(())
}

pub async fn remove(client: &Client, output: Output, name: String, yes: bool) -> Result<()> {
    if !yes && io::stdin().is_terminal() {
        client.sessions().get_session(GetSessionRequest { name: name.clone() }).await?;
        output::confirm(format!("Remove '{name}' with all its versions? This cannot be undone."))
            .await?;
    }
    client.sessions().delete_session(DeleteSessionRequest { name: name.clone() }).await?;
    output.say(&json!({"removed": name}), format_args!("removed '{name}'"));
    Ok(())
}
