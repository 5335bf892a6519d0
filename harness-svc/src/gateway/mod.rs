//! The CDP gateway: one secret URL for each borrow, and any number of clients behind it.
//!
//! The browser has a single pipe. Each client gets a browser session of its own on it, and
//! `switchboard` sorts the messages by session. `client` relays them, and steps in only where
//! passing one on would sign the client out, lose state, or name a path.

mod client;
mod contexts;
mod downloads;
mod entrances;
mod hub;
mod switchboard;
mod tap;

pub use self::{
    client::serve as serve_client,
    downloads::Delivery,
    entrances::{Entrance, Gateway, accept_cdp, refuse_web_pages},
    hub::{Borrower, Hub, target_id},
    switchboard::Switchboard,
    tap::Tap,
};
