//! Compressing and sealing one session's chunks and manifests.

use borrowser_shared::{
    Error, Result, error,
    ids::{Name, SessionId, TenantId, Version},
    seal::{Key, Place},
};
use prost::Message;

use super::manifest::{Chunk, Manifest};

const ZSTD_LEVEL: i32 = 1;
const DIGEST_BYTES: usize = 16;

#[derive(Clone)]
pub struct Cipher {
    pub session: SessionId,
    tenant: TenantId,
    name: Name,
    sealing: Key,
    hashing: Key,
}

/// The compressor's tables, which cost more to set up than a small chunk does to compress.
pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> Result<Self> {
        Ok(Self(zstd::bulk::Compressor::new(ZSTD_LEVEL)?))
    }
}

impl Cipher {
    pub fn new(tenant: &TenantId, session: &SessionId, name: &Name, data_key: &Key) -> Self {
        Self {
            session: session.clone(),
            tenant: tenant.clone(),
            name: name.clone(),
            sealing: data_key.derive("borrowser 1 sealing"),
            hashing: data_key.derive("borrowser 1 chunk digests"),
        }
    }

    pub fn digest(&self, content: &[u8]) -> Vec<u8> {
        blake3::keyed_hash(self.hashing.expose(), content).as_bytes()[..DIGEST_BYTES].to_vec()
    }

    pub fn seal_chunk(&self, packer: &mut Packer, id: i64, content: &[u8]) -> Result<Vec<u8>> {
        self.sealing.seal(&self.place("chunk", id), packer.0.compress(content)?)
    }

    pub fn open_chunk(&self, chunk: &Chunk, sealed: Vec<u8>) -> Result<Vec<u8>> {
        self.sealing
            .open(&self.place("chunk", chunk.id), sealed)
            .and_then(|packed| zstd::bulk::decompress(&packed, chunk.size as usize).ok())
            .ok_or_else(|| self.damaged("a chunk fails authentication"))
    }

    pub fn seal_manifest(&self, version: Version, manifest: &Manifest) -> Result<Vec<u8>> {
        let packed = zstd::bulk::compress(&manifest.encode_to_vec(), ZSTD_LEVEL)?;
        self.sealing.seal(&self.place("manifest", version), packed)
    }

    pub fn open_manifest(&self, version: Version, sealed: Vec<u8>) -> Result<Manifest> {
        self.sealing
            .open(&self.place("manifest", version), sealed)
            .and_then(|packed| zstd::decode_all(&packed[..]).ok())
            .and_then(|encoded| Manifest::decode(&encoded[..]).ok())
            .ok_or_else(|| self.damaged("a manifest fails authentication"))
    }

    pub fn seal_proxy(&self, url: &str) -> Result<Vec<u8>> {
        self.sealing.seal(&self.place("proxy", 0), url.into())
    }

    pub fn open_proxy(&self, sealed: Vec<u8>) -> Result<String> {
        let url = self
            .sealing
            .open(&self.place("proxy", 0), sealed)
            .and_then(|url| String::from_utf8(url).ok());
        url.ok_or_else(|| {
            error!(DataDamaged, "the proxy of '{}' is damaged; set it again", self.name)
        })
    }

    pub fn damaged(&self, how: &str) -> Error {
        let name = &self.name;
        error!(
            DataDamaged,
            "stored data of '{name}' is damaged ({how}); find a sound version with \
             `borrowser verify {name}` and roll back to it, or import the login again"
        )
    }

    fn place(&self, kind: &str, number: impl ToString) -> Place {
        let kind = format!("borrowser 1 {kind}");
        Place::new(&[&kind, self.tenant.as_str(), self.session.as_str(), &number.to_string()])
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::{super::manifest::Entry, *};

    fn cipher(tenant: &str, session: &str, key: &Key) -> Cipher {
        let (tenant, id) = (TenantId::parse(tenant).unwrap(), SessionId::parse(session).unwrap());
        Cipher::new(&tenant, &id, &Name::parse("acme").unwrap(), key)
    }

    fn any_chunks() -> impl Strategy<Value = Vec<Chunk>> {
        vec(
            any::<(i64, u32, [u8; 16])>().prop_map(|(id, size, digest)| Chunk {
                id,
                size,
                digest: digest.into(),
            }),
            0..5,
        )
    }

    prop_compose! {
        fn any_manifest()(
            files in vec((any::<String>(), any::<i64>(), any_chunks()), 0..20),
            overlay in any_chunks(),
            chromium_major in any::<u32>(),
        ) -> Manifest {
            let files = files.into_iter().map(|(path, modified_ms, chunks)| Entry { path, modified_ms, chunks });
            Manifest { files: files.collect(), overlay, chromium_major, cookies: None }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn a_manifest_opens_only_as_its_own_version_session_and_tenant(manifest in any_manifest()) {
            let (key, version) = (Key::generate(), Version::from(7));
            let own = cipher("t", "s", &key);
            let sealed = own.seal_manifest(version, &manifest).unwrap();
            prop_assert_eq!(own.open_manifest(version, sealed.clone()).unwrap(), manifest);
            prop_assert!(own.open_manifest(version.next(), sealed.clone()).is_err());
            let same_number = Chunk { id: 7, size: 1 << 20, digest: vec![] };
            prop_assert!(own.open_chunk(&same_number, sealed.clone()).is_err());
            for other in [cipher("u", "s", &key), cipher("t", "z", &key)] {
                prop_assert!(other.open_manifest(version, sealed.clone()).is_err());
            }
        }
    }
}
