//! The CDP gateway: one secret URL for each borrow, and any number of clients behind it.
//!
//! The browser has a single pipe. Each client gets a browser session of its own on it, and
//! `switchboard` sorts the messages by session. `client` relays them, and steps in only where
//! passing one on would sign the client out, lose state, or name a path.

mod client;
mod contexts;
mod downloads;
mod hub;
mod server;
mod switchboard;

pub use self::{
    downloads::Delivery,
    hub::{Borrower, Hub},
    server::{Entrance, Gateway},
    switchboard::Switchboard,
};
