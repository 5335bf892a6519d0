//! Reading versions out, and checking that they can be.

use std::collections::HashSet;

use borrowser_proto::{
    DownloadHeader, DownloadVersionRequest, DownloadVersionResponse, Role, StatePart,
    VerifyVersionsResponse, download_version_response::Step,
};
use borrowser_shared::{
    Reason, Result,
    auth::Caller,
    clock,
    grpc::Outbox,
    ids::{BorrowId, Version},
    paging::Page,
    snapshot::Part,
};
use futures::TryStreamExt;

use super::Opened;
use crate::{Vault, audit::Event, janitor, lending, sessions::Session, store::PartSink};

/// A download that is allowed, and whose version is pinned.
pub struct Download {
    session: Session,
    version: Version,
    skip_files: usize,
    /// `None` when a borrow's grant pins the version.
    own_pin: Option<BorrowId>,
}

impl PartSink for Outbox<DownloadVersionResponse> {
    async fn put(&self, part: Part) -> Result<()> {
        self.send(DownloadVersionResponse {
            step: Some(Step::Part(StatePart { kind: Some(part) })),
        })
        .await
    }
}

impl Vault {
    pub(crate) async fn start_download(
        &self,
        caller: &Caller,
        request: DownloadVersionRequest,
    ) -> Result<Download> {
        let skip_files = request.skip_files as usize;
        if caller.role == Role::Harness {
            let grant = self.grant_of(request.grant.into()).await?;
            return Ok(Download {
                session: grant.session,
                version: grant.version,
                skip_files,
                own_pin: None,
            });
        }
        let id = self.session(caller, &request.name).await?.id;
        let (pin, mut tx) = (BorrowId::generate(), self.db.begin().await?);
        let session = Session::lock(&mut tx, &id).await?;
        let version = lending::version_to_read(&session, request.version.into())?;
        self.pin(&mut tx, &pin, &session, version, clock::DAY).await?;
        Event::new(caller, "download").on(&session.name, version).record(&mut *tx).await?;
        tx.commit().await?;
        Ok(Download { session, version, skip_files, own_pin: Some(pin) })
    }

    pub(crate) async fn send_download(
        &self,
        download: Download,
        outbox: Outbox<DownloadVersionResponse>,
    ) -> Result<()> {
        let sent = async {
            let Opened { version, mut manifest, cipher } =
                self.open_version(&download.session, download.version).await?;
            let header =
                DownloadHeader { version: Some(version), chromium_major: manifest.chromium_major };
            outbox.send(DownloadVersionResponse { step: Some(Step::Header(header)) }).await?;
            manifest.files.drain(..download.skip_files.min(manifest.files.len()));
            self.read_parts(cipher, &manifest, &outbox).await
        };
        let result = sent.await;
        if let Some(pin) = &download.own_pin {
            janitor::report("unpinning", self.unpin(pin).await);
        }
        result
    }

    /// Verifies one session, or else all that the caller covers.
    pub(crate) async fn verify(
        &self,
        caller: Caller,
        only: Option<Session>,
        outbox: Outbox<VerifyVersionsResponse>,
    ) -> Result<()> {
        let event = Event::new(&caller, "verify");
        if let Some(session) = only {
            event.on(&session.name, Version::NONE).record(self.db.write()).await?;
            return self.verify_session(&session, &outbox).await;
        }
        event.record(self.db.write()).await?;
        let mut token = String::new();
        loop {
            let sessions;
            (sessions, token) =
                self.page_of_sessions(&caller, Page::new(0, &token)?, false).await?;
            for session in &sessions {
                self.verify_session(session, &outbox).await?;
            }
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    async fn verify_session(
        &self,
        session: &Session,
        outbox: &Outbox<VerifyVersionsResponse>,
    ) -> Result<()> {
        let mut sound = HashSet::new();
        let mut kept: Vec<Version> = sqlx::query_scalar(
            "SELECT number FROM versions WHERE state = 'kept' AND session_id = $1 ORDER BY number",
        )
        .bind(&session.id)
        .fetch_all(self.db.read())
        .await?;
        if !kept.contains(&session.active) && session.active != Version::NONE {
            kept.push(session.active);
        }
        for version in kept {
            let damage = match self.verify_version(session, version, &mut sound).await {
                Ok(()) => String::new(),
                Err(error) if error.is_transient() => return Err(error),
                Err(_) if self.is_gone_by_rights(session, version).await? => continue,
                Err(error) => error.message,
            };
            outbox
                .send(VerifyVersionsResponse {
                    name: session.name.to_string(),
                    version: version.get(),
                    damage,
                })
                .await?;
        }
        Ok(())
    }

    /// Opens each chunk of a version that is not yet known to be `sound`.
    pub(super) async fn verify_version(
        &self,
        session: &Session,
        version: Version,
        sound: &mut HashSet<i64>,
    ) -> Result<()> {
        let Opened { manifest, cipher, .. } = self.open_version(session, version).await?;
        let unseen =
            manifest.chunks().filter(|chunk| !sound.contains(&chunk.id)).cloned().collect();
        let mut contents = self.open_chunks(cipher, unseen);
        while contents.try_next().await?.is_some() {}
        sound.extend(manifest.chunks().map(|chunk| chunk.id));
        Ok(())
    }

    /// Verifying pins nothing, so a version may be pruned or removed under it.
    pub(super) async fn is_gone_by_rights(
        &self,
        session: &Session,
        version: Version,
    ) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        match Session::lock(&mut tx, &session.id).await {
            Ok(now) => {
                Ok(now.active != version
                    && super::check_kept(&mut tx, &now, version).await.is_err())
            }
            Err(error) if error.reason == Reason::SessionNotFound => Ok(true),
            Err(error) => Err(error),
        }
    }
}
