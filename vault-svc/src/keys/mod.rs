//! Master keys, and the data keys that they wrap.

mod ring;
mod rotate;
mod source;

pub use ring::{Ring, WrappedKey};
pub use source::{KeySource, new_key_line};
