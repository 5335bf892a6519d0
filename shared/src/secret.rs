//! Bearer secrets: tokens, grants, lock owners and CDP URLs.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use zeroize::Zeroizing;

/// Has no `Debug`, `Display` or `==`, so it is neither logged nor compared in variable time.
#[derive(Clone)]
pub struct Secret(Zeroizing<String>);

impl Secret {
    /// 256 random bits. The prefix lets secret scanners recognise a leak.
    pub fn generate(prefix: &str) -> Self {
        Self::from(format!("{prefix}{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// What is stored and looked up in the secret's place. Secrets are random, so one
    /// fast hash is enough.
    pub fn digest(&self) -> String {
        blake3::hash(self.0.as_bytes()).to_hex().to_string()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(Zeroizing::new(text))
    }
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides randomness");
    bytes
}
