//! Tenants, and the tokens that act for them.

mod identity;
mod tenants;
mod tokens;

pub use identity::LocalTokens;
pub use tokens::bootstrap_token;
