//! `doctor`.

use borrowser_proto::{DiagnoseRequest, WhoAmIRequest};
use borrowser_shared::{Result, auth::role_name};
use serde_json::json;

use crate::{
    client::Client,
    output::{self, Output},
};

pub async fn run(client: &Client, output: Output) -> Result<()> {
    let token =
        client.access().who_am_i(WhoAmIRequest {}).await?.into_inner().token.unwrap_or_default();
    let found = client.harness().diagnose(DiagnoseRequest {}).await?.into_inner();
    output.details(&json!({
        "ok": found.failure.is_none(),
        "server": client.url.as_deref().unwrap_or("embedded"),
        "caller": token.name,
        "role": role_name(token.role()),
        "tenant": token.tenant,
        "browser": found.browser,
        "sandboxed": found.sandboxed,
        "profiles_in_memory": found.runtime_on_tmpfs,
        "max_browsers": found.max_browsers,
        "standbys": found.standbys,
        "spares": found.spares,
        "web_url": found.web_url,
    }));
    if !found.sandboxed {
        output::note(
            "browsers run with no sandbox, so a borrower can read the server's files; unset BORROWSER_NO_SANDBOX",
        );
    }
    if !found.runtime_on_tmpfs {
        output::note("lent profiles are written to a disk; point BORROWSER_RUNTIME_DIR at a tmpfs");
    }
    found.failure.map_or(Ok(()), |failure| Err(failure.into()))
}
