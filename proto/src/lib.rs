//! Messages, clients and servers generated from `borrowser/v1/*.proto`.

#![allow(clippy::large_enum_variant, reason = "the generator decides the layout")]

mod codec;

include!(concat!(env!("OUT_DIR"), "/borrowser.v1.rs"));

/// The encoded `FileDescriptorSet` of the whole API, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

macro_rules! redacted {
    ($($message:ident),*) => {$(
        impl std::fmt::Debug for $message {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}

include!(concat!(env!("OUT_DIR"), "/redacted.rs"));

impl Provider {
    /// As people type it, such as `browser-use`.
    pub fn word(self) -> String {
        self.as_str_name().trim_start_matches("PROVIDER_").to_lowercase().replace('_', "-")
    }

    pub fn from_word(word: &str) -> Option<Self> {
        Self::from_str_name(&format!("PROVIDER_{}", word.to_uppercase().replace('-', "_")))
    }
}
