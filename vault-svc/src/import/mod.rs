//! Storing a file that somebody brought, whatever its kind.

mod cookie_db;
mod profile;

use std::collections::BTreeSet;

use borrowser_proto::{ImportVersionRequest, ImportVersionResponse, Overlay, PolicyChange};
use borrowser_shared::{
    Result,
    auth::Caller,
    fail,
    hosts::{HostRule, parse_site},
    ids::{RequestId, Version},
    snapshot::{self, archive},
    state_files::{self, Imported},
};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use url::Url;

use crate::{
    Vault,
    sessions::{Draft, Session},
    store::{Cipher, Manifest, Staged, Upload},
    versions::{Origin, Publication, Target},
};

type Content = BoxStream<'static, Result<Bytes>>;

impl Vault {
    pub(crate) async fn import(
        &self,
        caller: &Caller,
        header: ImportVersionRequest,
        content: Content,
    ) -> Result<ImportVersionResponse> {
        let name = caller.session_name(&header.name)?;
        let given_site = (!header.site.is_empty()).then(|| parse_site(&header.site)).transpose()?;
        let existing = Session::find(self.db.read(), &caller.tenant, &name).await?;
        let site = given_site.clone().or_else(|| parse_site(&existing.as_ref()?.policy.site).ok());
        let (cipher, target, active) = match &existing {
            Some(session) => {
                (self.cipher(session)?, Target::Existing(session.id.clone()), session.active)
            }
            None => {
                let draft = Draft::new(caller, name);
                (
                    Cipher::new(&draft.tenant, &draft.id, &draft.name, &draft.key),
                    Target::New(draft),
                    Version::NONE,
                )
            }
        };
        let base = header.base_version.map_or(active, Version::from);
        let request = RequestId::parse(&header.request_id)?;

        // No base to share chunks with: an import must also mend a version that is damaged.
        let mut upload = Upload::new(self, cipher, Manifest::default());
        let imported = async {
            let (staged, Imported { kind, overlay, skipped }) =
                self.stage_file(caller, &mut upload, content, site).await?;
            let policy = match given_site {
                Some(site) => Some(PolicyChange { site: Some(site.into()), ..Default::default() }),
                None if existing.is_none() => policy_for_the_only_host(&overlay),
                None => None,
            };
            let files = staged.manifest.files.len() as u32;
            let publication = Publication {
                target,
                base,
                request,
                actor: caller.into(),
                origin: Origin::Import(policy),
                needs_room: true,
            };
            let (session, version) = self.publish(&publication, staged).await?;
            Ok(ImportVersionResponse {
                session: Some(session.to_proto()),
                version: Some(version),
                kind: kind.to_owned(),
                cookies: overlay.cookies.len() as u32,
                origins: origins(&overlay).len() as u32,
                files,
                skipped: skipped.into_vec(),
            })
        };
        let result = imported.await;
        upload.close().await;
        result
    }

    async fn stage_file(
        &self,
        caller: &Caller,
        upload: &mut Upload,
        mut content: Content,
        site: Option<Url>,
    ) -> Result<(Staged, Imported)> {
        let bytes_max = self.settings.max_payload.as_u64();
        let (mut file, mut turn) = (BytesMut::new(), None);
        while let Some(piece) = content.try_next().await? {
            file.extend_from_slice(&piece);
            if archive::is_archive(&file) {
                let whole = futures::stream::iter([Ok(file.freeze())]).chain(content);
                return profile::stage(upload, whole.boxed(), bytes_max).await;
            }
            if turn.is_none() && file.len() > snapshot::DATA_BYTES {
                turn = self.state_files.take(caller.tenant.as_str()).await;
            }
            snapshot::check_overlay_size(file.len() as u64)?;
            if file.len() as u64 > bytes_max {
                return Err(snapshot::too_large(bytes_max));
            }
        }
        if file.starts_with(b"PK\x03\x04") {
            fail!(MalformedState, "this is a zip archive; unpack it and import the folder");
        }
        let imported = self
            .budget
            .run(file.len() * 4, move || state_files::read(&file, site.as_ref()))
            .await?;
        Ok((finish(upload, &imported.overlay).await?, imported))
    }
}

async fn finish(upload: &mut Upload, overlay: &Overlay) -> Result<Staged> {
    for part in snapshot::overlay_parts(overlay) {
        upload.push(part).await?;
    }
    upload.finish().await
}

fn origins(overlay: &Overlay) -> BTreeSet<&str> {
    let tabs = overlay.session_storage.iter().map(|tab| tab.origin.as_str());
    overlay.origins.iter().map(|stored| stored.origin.as_str()).chain(tabs).collect()
}

/// A new session that was given no site still has one when the whole file is about one host.
/// Cookies name no port, so with cookies alone the host is allowed instead.
fn policy_for_the_only_host(overlay: &Overlay) -> Option<PolicyChange> {
    let origins = origins(overlay);
    if let [origin] = Vec::from_iter(&origins)[..] {
        return Some(PolicyChange { site: Some(origin.to_string()), ..Default::default() });
    }
    let hosts: BTreeSet<_> =
        overlay.cookies.iter().map(|cookie| cookie.domain.trim_start_matches('.')).collect();
    let [host] = Vec::from_iter(hosts)[..] else { return None };
    Some(PolicyChange {
        allow_hosts: vec![HostRule::parse(host).ok()?.to_string()],
        ..Default::default()
    })
}
