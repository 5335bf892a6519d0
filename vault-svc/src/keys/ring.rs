//! The master keys that this replica has.
//!
//! The ring supplies key material; SQL says which key is primary. So a new key can reach every
//! replica before any of them starts to use it.

use std::sync::Mutex;

use borrowser_shared::{
    Result,
    db::{Db, Transaction},
    error, fail,
    ids::{Name, SessionId, TenantId},
    seal::{Key, Place},
    sync::lock,
};
use sqlx::AnyExecutor;

use super::source::{KeySource, MasterKey};
use crate::sessions::{Draft, Session};

/// A session's data key, sealed under a master key.
#[derive(Clone)]
pub struct WrappedKey {
    pub master: String,
    pub sealed: Vec<u8>,
}

pub struct Ring {
    pub(super) source: KeySource,
    keys: Mutex<Vec<MasterKey>>,
    /// Held while a rotation or a retirement changes the ring.
    pub(super) editing: tokio::sync::Mutex<()>,
}

impl Ring {
    /// Fails unless the ring has the primary key and every key that wraps a data key.
    pub async fn open(source: KeySource, db: &Db) -> Result<Self> {
        let ring = Self { source, keys: Mutex::default(), editing: Default::default() };
        let known: i64 =
            sqlx::query_scalar("SELECT COUNT(*) FROM master_keys").fetch_one(db.read()).await?;
        if known == 0 {
            if ring.reload()?.is_empty() {
                ring.source.edit(|keys| keys.push(MasterKey::new(Key::generate())))?;
            }
            sqlx::query("INSERT INTO master_keys VALUES ($1, 1) ON CONFLICT DO NOTHING")
                .bind(ring.newest()?.id)
                .execute(db.write())
                .await?;
        }
        let needed: Vec<String> = sqlx::query_scalar(
            "SELECT id FROM master_keys WHERE ordinal = (SELECT MAX(ordinal) FROM master_keys)
             OR EXISTS (SELECT 1 FROM sessions WHERE master_key_id = master_keys.id)",
        )
        .fetch_all(db.read())
        .await?;
        needed.iter().try_for_each(|id| ring.get(id).map(drop))?;
        Ok(ring)
    }

    pub async fn wrap_new(&self, tx: &mut Transaction, draft: &Draft) -> Result<WrappedKey> {
        let master = self.primary(&mut **tx).await?;
        wrap(&master, &place(&draft.tenant, &draft.id, &draft.name), &draft.key)
    }

    pub fn unwrap(&self, session: &Session) -> Result<Key> {
        let opened =
            self.get(&session.key.master)?.key.open(&place_of(session), session.key.sealed.clone());
        opened.map(zeroize::Zeroizing::new).and_then(|bytes| Key::from_slice(&bytes)).ok_or_else(|| {
            let name = &session.name;
            error!(DataDamaged, "the data key of '{name}' is damaged; restore a backup, or remove it and sign in again")
        })
    }

    pub(super) fn rewrap(&self, session: &Session, master: &MasterKey) -> Result<WrappedKey> {
        wrap(master, &place_of(session), &self.unwrap(session)?)
    }

    pub(super) async fn primary(&self, sql: impl AnyExecutor<'_>) -> Result<MasterKey> {
        let query = sqlx::query_scalar("SELECT id FROM master_keys ORDER BY ordinal DESC LIMIT 1");
        let id: String = query.fetch_one(sql).await?;
        self.get(&id)
    }

    pub(super) fn newest(&self) -> Result<MasterKey> {
        match self.reload()?.pop() {
            Some(key) => Ok(key),
            None => fail!(
                KeyMissing,
                "{} has no master key; make one with `vault-svc keygen`",
                self.source
            ),
        }
    }

    pub(super) fn reload(&self) -> Result<Vec<MasterKey>> {
        let keys = self.source.load()?;
        lock(&self.keys).clone_from(&keys);
        Ok(keys)
    }

    fn get(&self, id: &str) -> Result<MasterKey> {
        let find = |keys: &[MasterKey]| keys.iter().find(|key| key.id == id).cloned();
        if let Some(key) = find(&lock(&self.keys)) {
            return Ok(key);
        }
        find(&self.reload()?).ok_or_else(|| {
            error!(
                KeyMissing,
                "the store needs master key {id}, which is not in {}; put the original key back, \
                 since no other can open the store",
                self.source
            )
        })
    }
}

fn wrap(master: &MasterKey, place: &Place, key: &Key) -> Result<WrappedKey> {
    // With room for the tag and nonce, so that growing leaves no copy of the key behind.
    let mut plain = Vec::with_capacity(64);
    plain.extend(key.expose());
    Ok(WrappedKey { master: master.id.clone(), sealed: master.key.seal(place, plain)? })
}

fn place_of(session: &Session) -> Place {
    place(&session.tenant, &session.id, &session.name)
}

fn place(tenant: &TenantId, id: &SessionId, name: &Name) -> Place {
    Place::new(&["borrowser 1 data key", tenant.as_str(), id.as_str(), name.as_str()])
}
