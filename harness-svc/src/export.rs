//! Writing a version as a file for other tools. Where that takes a browser, it has no network.

use std::time::Duration;

use borrowser_proto::{
    BorrowGrant, ExportFormat, ExportVersionResponse, OpenBorrowRequest, Overlay, Purpose,
    export_version_response::Step,
};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock, fail,
    grpc::Outbox,
    ids::{BorrowId, Name},
    snapshot::{self, archive},
    state_files::{cookie, write},
};
use futures::TryStreamExt;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use crate::{
    Harness,
    browser::{Browser, Portable},
    profile::Unpacked,
    runtime_dir::Workdir,
};

/// A browser deletes a profile's session cookies at its start, so they get this lifetime instead.
const SESSION_COOKIE_LIFETIME: Duration = clock::DAY.saturating_mul(30);

pub struct Export {
    pub caller: Caller,
    pub session: Name,
    pub version: u64,
    pub format: ExportFormat,
    pub outbox: Outbox<ExportVersionResponse>,
}

impl Harness {
    pub(crate) async fn export(&self, export: Export) -> Result<()> {
        let id = BorrowId::generate();
        let request = OpenBorrowRequest {
            voucher: export.caller.voucher.expose().to_owned(),
            name: export.session.to_string(),
            borrow_id: id.to_string(),
            purpose: Purpose::Export.into(),
            version: export.version,
            ..OpenBorrowRequest::default()
        };
        let workdir = self.runtime.workdir(&id)?;
        let exported = async {
            let grant = self.vault.open_borrow(request, Instant::now(), drop).await?;
            self.write_export(&export, &grant, &workdir).await
        };
        let result = exported.await;
        workdir.scrub().await;
        self.vault.give_back(&id).await;
        result
    }

    async fn write_export(
        &self,
        export: &Export,
        grant: &BorrowGrant,
        workdir: &Workdir,
    ) -> Result<()> {
        let mut stored = self.vault.download(grant, workdir.profile(), drop).await?;
        if !stored.overlay.session_storage.is_empty() {
            export.notice("sessionStorage is left out: no such file can hold it".into()).await?;
        }
        match export.format {
            ExportFormat::Unspecified => fail!(InvalidArgument, "an export needs a format"),
            ExportFormat::CookiesTxt => {
                if !stored.tree.is_empty() || !stored.overlay.origins.is_empty() {
                    export.notice("only cookies are written; a login in the site's storage needs another format".into()).await?;
                }
                for left in
                    stored.overlay.cookies.iter().filter(|cookie| !write::fits_cookies_txt(cookie))
                {
                    export
                        .notice(format!(
                            "{} is left out: cookies.txt has no partitions",
                            cookie::describe(left)
                        ))
                        .await?;
                }
                export.send(write::cookies_txt(&stored.overlay.cookies)).await
            }
            ExportFormat::StorageState => {
                let overlay = self.with_all_storage(export, stored, workdir).await?;
                export.send(write::storage_state(&overlay)?).await
            }
            ExportFormat::Profile => {
                let expires = clock::after(SESSION_COOKIE_LIFETIME) as f64 / 1000.0;
                for cookie in &mut stored.overlay.cookies {
                    cookie.expires.get_or_insert(expires);
                }
                self.write_into_profile(export, &stored, workdir).await?;
                let packed = snapshot::piped(move |sink| {
                    archive::write_gzipped(&stored.tree.files_for_export()?, sink).map(drop)
                });
                packed.try_for_each(|data| export.step(Step::Data(data))).await
            }
        }
    }

    /// The overlay, with the storage that is in the tree read out by a browser.
    async fn with_all_storage(
        &self,
        export: &Export,
        stored: Unpacked,
        workdir: &Workdir,
    ) -> Result<Overlay> {
        // Imported databases go through a browser too, so that their values get today's encoding.
        if stored.tree.is_empty()
            && stored.overlay.origins.iter().all(|origin| origin.indexed_db_json.is_empty())
        {
            return Ok(stored.overlay);
        }
        let _slot = self.slot_for(export).await?;
        let Portable { origins, left_behind, .. } = Portable::read(self, &stored, workdir).await?;
        for what in left_behind {
            export.notice(format!("{what} is left out; --format profile keeps it")).await?;
        }
        Ok(Overlay { origins, ..stored.overlay })
    }

    /// Has a browser take the overlay in, and leave a complete profile in `workdir`.
    async fn write_into_profile(
        &self,
        export: &Export,
        stored: &Unpacked,
        workdir: &Workdir,
    ) -> Result<()> {
        let _slot = self.slot_for(export).await?;
        let device = Default::default();
        let browser = Browser::launch_on(
            self,
            stored,
            workdir,
            &device,
            self.standbys.take_paused(&device).await,
        )
        .await?;
        let restoring = async {
            for notice in browser.restore(&stored.overlay).await? {
                export.notice(notice).await?;
            }
            Ok(())
        };
        let result = restoring.await;
        let closed = browser.close().await;
        result.and(workdir.check_room()).and(closed)
    }

    async fn slot_for(&self, export: &Export) -> Result<OwnedSemaphorePermit> {
        let waiting = |cap| {
            export.outbox.offer(ExportVersionResponse {
                step: Some(Step::Notice(format!("waiting for a browser: {cap}"))),
            });
        };
        tokio::select! {
            slot = self.take_slot(&export.caller.tenant, Instant::now() + clock::WAIT_DEFAULT, waiting) => slot,
            gone = export.outbox.closed() => Err(gone),
        }
    }
}

impl Export {
    async fn send(&self, text: String) -> Result<()> {
        for data in snapshot::split(text.into()) {
            self.step(Step::Data(data)).await?;
        }
        Ok(())
    }

    async fn notice(&self, text: String) -> Result<()> {
        self.step(Step::Notice(text)).await
    }

    async fn step(&self, step: Step) -> Result<()> {
        self.outbox.send(ExportVersionResponse { step: Some(step) }).await
    }
}
