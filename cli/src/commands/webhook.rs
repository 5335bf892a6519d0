//! `webhook set`, `show`, `test` and `rm`.

use borrowser_proto::{GetWebhookRequest, SetWebhookRequest, TestWebhookRequest};
use borrowser_shared::{Result, fail};
use serde_json::json;

use crate::{
    args::WebhookCommand,
    client::Client,
    output::{self, Output},
    views::given,
};

pub async fn run(client: &Client, output: Output, command: WebhookCommand) -> Result<()> {
    let mut operator = client.operator();
    match command {
        WebhookCommand::Set { url } => {
            let url = if url == "-" { std::io::read_to_string(std::io::stdin())? } else { url };
            if url.trim().is_empty() {
                fail!(
                    InvalidArgument,
                    "the URL is empty; `borrowser webhook rm` removes the webhook"
                );
            }
            let secret = operator.set_webhook(SetWebhookRequest { url }).await?.into_inner().secret;
            output.say(&json!({"secret": secret}), &secret);
            output::note("verify each notice with this secret, which is shown only now");
        }
        WebhookCommand::Show => {
            let found = operator.get_webhook(GetWebhookRequest {}).await?.into_inner();
            output.details(&json!({"origin": given(found.origin), "pending": found.pending, "last_error": given(found.last_error)}));
        }
        WebhookCommand::Test => {
            operator.test_webhook(TestWebhookRequest {}).await?;
            output.say(&json!({"ok": true}), "the webhook took a test notice");
        }
        WebhookCommand::Rm => {
            operator.set_webhook(SetWebhookRequest::default()).await?;
            output.say(&json!({"removed": true}), "no more notices will be sent");
        }
    }
    Ok(())
}
