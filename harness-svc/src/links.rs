//! Short-lived links: to the console, and to one login window.

use std::time::Duration;

use borrowser_proto::{
    CreateLoginLinkRequest, CreateLoginLinkResponse, OpenLoginWindowRequest, WhoAmIResponse,
};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock::{self, Millis},
    error,
    ids::RequestId,
    seal::{Key, Place},
    secret::Secret,
};
use prost::Message;

use crate::{Harness, borrow::Terms};

const CONSOLE_LIFETIME: Duration = Duration::from_secs(5 * 60);
const LOGIN_LIFETIME_DEFAULT: Duration = Duration::from_secs(15 * 60);
const CONSOLE: &str = "console";
const LOGIN: &str = "login";

/// This is the stored format: never renumber a field.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Invitation {
    #[prost(message, required, tag = "1")]
    pub caller: WhoAmIResponse,
    /// Its request id is what makes the link good for one window.
    #[prost(message, required, tag = "2")]
    pub window: OpenLoginWindowRequest,
}

impl Harness {
    pub(crate) async fn create_console_link(&self, token: &Secret) -> Result<String> {
        let secret =
            self.store_link(CONSOLE, token.expose().into(), clock::after(CONSOLE_LIFETIME)).await?;
        Ok(format!("{}/console/enter/{}", self.web.url, secret.expose()))
    }

    /// Returns the token that it was made with, once.
    pub(crate) async fn redeem_console_link(&self, secret: &Secret) -> Result<Secret> {
        let spend = sqlx::query_scalar(
            "DELETE FROM links WHERE digest = $1 AND expires_at > $2 RETURNING sealed",
        );
        let sealed = spend
            .bind(digest(CONSOLE, secret))
            .bind(clock::now())
            .fetch_all(self.db.write())
            .await?
            .pop();
        let token = sealed.and_then(|sealed| {
            String::from_utf8(self.key_of(secret).open(&place(CONSOLE), sealed)?).ok()
        });
        token.map(Secret::from).ok_or_else(|| {
            error!(
                Unauthenticated,
                "that link has been used or has expired; run `borrowser console` again"
            )
        })
    }

    pub(crate) async fn create_login_link(
        &self,
        caller: &Caller,
        request: CreateLoginLinkRequest,
    ) -> Result<CreateLoginLinkResponse> {
        let lifetime = clock::from_proto("--expires", request.lifetime, clock::DAY)?;
        let expires_at = clock::after(lifetime.unwrap_or(LOGIN_LIFETIME_DEFAULT));
        let request_id = RequestId::generate().to_string();
        let window = OpenLoginWindowRequest {
            name: request.name,
            cloud: request.cloud,
            request_id,
            ..Default::default()
        };
        Terms::of_window(caller, &window)?;
        self.vault.inspect(caller, &caller.session_name(&window.name)?, false).await?;
        self.vault.record_action(caller, "login.link", &window.name, "").await?;
        let invitation = Invitation { caller: caller.into(), window }.encode_to_vec();
        let secret = self.store_link(LOGIN, invitation, expires_at).await?;
        Ok(CreateLoginLinkResponse {
            url: format!("{}/login/{}", self.web.url, secret.expose()),
            expire_time: Some(clock::timestamp(expires_at)),
        })
    }

    pub(crate) async fn read_login_link(&self, secret: &Secret) -> Result<Invitation> {
        let query =
            sqlx::query_scalar("SELECT sealed FROM links WHERE digest = $1 AND expires_at > $2");
        let sealed = query
            .bind(digest(LOGIN, secret))
            .bind(clock::now())
            .fetch_optional(self.db.read())
            .await?;
        let opened = sealed.and_then(|sealed| self.key_of(secret).open(&place(LOGIN), sealed));
        opened.and_then(|encoded| Invitation::decode(&*encoded).ok()).ok_or_else(|| {
            error!(NotFound, "this link has expired, or was not copied whole; ask for a new one")
        })
    }

    async fn store_link(&self, kind: &str, content: Vec<u8>, expires_at: Millis) -> Result<Secret> {
        let expire = sqlx::query("DELETE FROM links WHERE expires_at <= $1");
        expire.bind(clock::now()).execute(self.db.write()).await?;
        self.web.keep_until(expires_at);
        let secret = Secret::generate("");
        let sealed = self.key_of(&secret).seal(&place(kind), content)?;
        let insert = sqlx::query("INSERT INTO links VALUES ($1, $2, $3)");
        insert
            .bind(digest(kind, &secret))
            .bind(sealed)
            .bind(expires_at)
            .execute(self.db.write())
            .await?;
        Ok(secret)
    }

    /// Not even the harness can read a link's row until the link is followed.
    fn key_of(&self, secret: &Secret) -> Key {
        self.key.derive(&format!("borrowser 1 link {}", secret.expose()))
    }
}

fn digest(kind: &str, secret: &Secret) -> String {
    format!("{kind} {}", secret.digest())
}

fn place(kind: &str) -> Place {
    Place::new(&["borrowser 1 link", kind])
}
