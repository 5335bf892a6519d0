//! Authenticated encryption with AES-256-GCM-SIV.
//!
//! A sealed value is the ciphertext, its 16-byte tag, and a random 12-byte nonce. GCM-SIV stays
//! safe if a nonce does repeat, which suits many replicas that share a key and no counter.

use aes_gcm_siv::{AeadInOut, Aes256GcmSiv, KeyInit};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use zeroize::Zeroizing;

use crate::{
    Result, error,
    secret::{Secret, random_bytes},
};

const NONCE_BYTES: usize = 12;

/// A 256-bit key. It has no `Debug`, and is wiped when dropped.
#[derive(Clone)]
pub struct Key(Box<Zeroizing<[u8; 32]>>);

/// Where a sealed value belongs. It opens only in the place that it was sealed for.
pub struct Place(Vec<u8>);

impl Place {
    /// Each part is prefixed by its length, so that no two lists read alike.
    pub fn new(parts: &[&str]) -> Self {
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend((part.len() as u32).to_be_bytes());
            bytes.extend(part.as_bytes());
        }
        Self(bytes)
    }
}

impl Key {
    pub fn generate() -> Self {
        Self(Box::new(Zeroizing::new(random_bytes())))
    }

    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        Some(Self(Box::new(Zeroizing::new(bytes.try_into().ok()?))))
    }

    /// Reads a key as operators keep it: 32 bytes in base64.
    pub fn from_text(text: &str) -> Option<Self> {
        Self::from_slice(&Zeroizing::new(STANDARD.decode(text.trim()).ok()?))
    }

    pub fn to_text(&self) -> Secret {
        STANDARD.encode(self.expose()).into()
    }

    /// Names the key, so that a wrong one is known before anything is opened with it.
    pub fn fingerprint(&self) -> String {
        hex::encode(&self.derive("borrowser 1 master key id").expose()[..8])
    }

    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// An independent key for one purpose.
    pub fn derive(&self, purpose: &str) -> Self {
        Self(Box::new(Zeroizing::new(blake3::derive_key(purpose, self.expose()))))
    }

    /// A tag that only a holder of this key can make.
    pub fn sign(&self, place: &Place) -> Secret {
        URL_SAFE_NO_PAD
            .encode(
                blake3::keyed_hash(self.derive("borrowser 1 tags").expose(), &place.0).as_bytes(),
            )
            .into()
    }

    pub fn seal(&self, place: &Place, mut value: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = random_bytes::<NONCE_BYTES>();
        self.cipher()
            .encrypt_in_place(&nonce.into(), &place.0, &mut value)
            .map_err(|_| error!(Internal, "a value is too large to seal"))?;
        value.extend(nonce);
        Ok(value)
    }

    /// `None` if the value was altered, or sealed under another key or for another place.
    pub fn open(&self, place: &Place, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = *sealed.last_chunk::<NONCE_BYTES>()?;
        sealed.truncate(sealed.len() - NONCE_BYTES);
        self.cipher().decrypt_in_place(&nonce.into(), &place.0, &mut sealed).ok()?;
        Some(sealed)
    }

    fn cipher(&self) -> Aes256GcmSiv {
        Aes256GcmSiv::new(self.expose().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_whole_and_in_its_place() {
        let (key, place) = (Key::generate(), Place::new(&["ab", "c"]));
        let sealed = key.seal(&place, b"login".to_vec()).unwrap();
        assert_eq!(key.open(&place, sealed.clone()).unwrap(), b"login");
        assert_eq!(key.open(&Place::new(&["a", "bc"]), sealed.clone()), None);
        assert_eq!(Key::generate().open(&place, sealed.clone()), None);
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 1;
            assert_eq!(key.open(&place, flipped), None);
            assert_eq!(key.open(&place, sealed[..at].to_vec()), None);
        }
    }

    /// RFC 8452, appendix C.2, the second vector.
    #[test]
    fn the_cipher_is_aes_256_gcm_siv() {
        let mut key = [0; 32];
        key[0] = 1;
        let sealed = "c2ef328e5c71c83b843122130f7364b761e0b97427e3df28030000000000000000000000";
        let opened =
            Key::from_slice(&key).unwrap().open(&Place::new(&[]), hex::decode(sealed).unwrap());
        assert_eq!(opened.unwrap(), [1, 0, 0, 0, 0, 0, 0, 0]);
    }
}
