//! Who is calling, and whether they may.

mod layer;
pub(crate) mod rules;

use borrowser_proto::{Role, Token, WhoAmIResponse};
use wildmatch::WildMatch;

pub use self::layer::{Authenticator, Report, bearer, file_denial, protect};
use crate::{
    Result, error, fail,
    ids::{DEFAULT_TENANT, Name, TenantId, TokenId},
    secret::Secret,
};

/// An authenticated token.
#[derive(Clone)]
pub struct Caller {
    pub tenant: TenantId,
    pub token: TokenId,
    pub name: Name,
    pub role: Role,
    /// Session names that the token covers. Empty for all.
    pub patterns: Vec<String>,
    /// Stands for the token between harness and vault, but is no bearer token itself.
    pub voucher: Secret,
}

impl Caller {
    /// Splits a request into the caller that [`protect`] attached to it, and its message.
    pub fn of<T>(request: tonic::Request<T>) -> Result<(Self, T)> {
        let (_, mut extensions, message) = request.into_parts();
        let caller = extensions.remove::<Self>();
        Ok((caller.ok_or_else(|| error!(Internal, "the call bypassed authentication"))?, message))
    }

    pub fn covers(&self, session: &str) -> bool {
        self.patterns.is_empty()
            || self.patterns.iter().any(|pattern| WildMatch::new(pattern).matches(session))
    }

    /// The same as a condition to append, and the values of its parameters from `$first` on. A list
    /// that was cut down afterwards would have empty pages, whose tokens name others' sessions.
    pub fn covers_in_sql(&self, column: &str, first: usize) -> (String, Vec<String>) {
        let like =
            |pattern: &String| pattern.replace('_', "!_").replace('*', "%").replace('?', "_");
        let values: Vec<_> = self.patterns.iter().map(like).collect();
        let tests: Vec<_> = (first..first + values.len())
            .map(|at| format!("{column} LIKE ${at} ESCAPE '!'"))
            .collect();
        (
            if tests.is_empty() { String::new() } else { format!("AND ({})", tests.join(" OR ")) },
            values,
        )
    }

    /// Parses a session's name and checks that the token covers it.
    pub fn session_name(&self, text: &str) -> Result<Name> {
        let name = Name::parse(text)?;
        if !self.covers(text) {
            let (token, patterns) = (&self.name, self.patterns.join(", "));
            return Err(error!(
                PermissionDenied,
                "token '{token}' covers only {patterns}; ask an admin for one that covers '{name}'"
            )
            .with("session", name));
        }
        Ok(name)
    }

    /// Whether the caller's role is `least` or above. A harness is outside that order.
    pub fn has_role(&self, least: Role) -> bool {
        self.role != Role::Harness && self.role >= least
    }

    pub fn require_role(&self, least: Role, to: &str) -> Result<()> {
        if !self.has_role(least) {
            let (token, has, needs) = (&self.name, role_name(self.role), role_name(least));
            fail!(
                PermissionDenied,
                "{to} needs the {needs} role, and token '{token}' has {has}; ask an admin for another"
            );
        }
        Ok(())
    }

    pub fn administers_deployment(&self) -> bool {
        self.role == Role::Admin && self.tenant.as_str() == DEFAULT_TENANT
    }
}

impl TryFrom<WhoAmIResponse> for Caller {
    type Error = crate::Error;

    fn try_from(identity: WhoAmIResponse) -> Result<Self> {
        let token = identity.token.unwrap_or_default();
        Ok(Self {
            tenant: TenantId::parse(&identity.tenant_id)?,
            token: TokenId::parse(&token.id)?,
            name: Name::parse(&token.name)?,
            role: token.role(),
            patterns: token.session_patterns,
            voucher: identity.voucher.into(),
        })
    }
}

impl From<&Caller> for WhoAmIResponse {
    fn from(caller: &Caller) -> Self {
        let token = Token {
            id: caller.token.to_string(),
            name: caller.name.to_string(),
            role: caller.role.into(),
            session_patterns: caller.patterns.clone(),
            ..Token::default()
        };
        Self {
            token: Some(token),
            tenant_id: caller.tenant.to_string(),
            voucher: caller.voucher.expose().to_owned(),
        }
    }
}

pub fn role_name(role: Role) -> String {
    role.as_str_name().trim_start_matches("ROLE_").to_lowercase()
}
