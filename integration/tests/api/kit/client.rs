use std::{collections::BTreeMap, time::Duration};

use borrowser_proto::{
    access_service_client::AccessServiceClient, audit_service_client::AuditServiceClient,
    commit_version_request::Step, hold_lock_request::Action, hold_lock_response::Event,
    key_service_client::KeyServiceClient, lending_service_client::LendingServiceClient,
    lock_service_client::LockServiceClient, session_service_client::SessionServiceClient,
    version_service_client::VersionServiceClient, *,
};
use borrowser_shared::{
    Result, clock,
    grpc::{Link, next_message},
    ids::BorrowId,
    secret::Secret,
    snapshot::{self, Part},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

#[derive(Clone)]
pub struct Client(pub Link);

/// A `HoldLock` stream.
pub struct Lock {
    requests: mpsc::Sender<HoldLockRequest>,
    events: Streaming<HoldLockResponse>,
}

macro_rules! services {
    ($($name:ident: $client:ident),*) => {$(
        pub fn $name(&self) -> $client<Link> {
            $client::new(self.0.clone())
        }
    )*};
}

pub fn file(path: &str, content: &[u8]) -> Vec<Part> {
    let header =
        Part::File(FileHeader { path: path.into(), size: content.len() as u64, modified_ms: 1 });
    [header].into_iter().chain(snapshot::split(content.to_vec().into()).map(Part::Data)).collect()
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let words = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    });
    words.flatten().take(bytes).collect()
}

impl Client {
    services!(
        sessions: SessionServiceClient,
        versions: VersionServiceClient,
        access: AccessServiceClient,
        keys: KeyServiceClient,
        audit: AuditServiceClient,
        lending: LendingServiceClient
    );

    pub fn with_token(&self, token: &Secret) -> Self {
        Self(self.0.with_token(token).unwrap())
    }

    pub async fn new_token(&self, role: Role, tenant: &str) -> (Token, Secret) {
        let request = CreateTokenRequest {
            name: "t".into(),
            tenant: tenant.into(),
            role: role.into(),
            ..Default::default()
        };
        let made = self.access().create_token(request).await.unwrap().into_inner();
        (made.token.unwrap(), made.secret.into())
    }

    pub async fn import_with(
        &self,
        request: ImportVersionRequest,
    ) -> Result<ImportVersionResponse> {
        let request =
            ImportVersionRequest { site: "https://a.test".into(), data: "a=1".into(), ..request };
        Ok(self.versions().import_version(tokio_stream::iter([request])).await?.into_inner())
    }

    /// Adds a version with one cookie, creating the session if need be.
    pub async fn import(&self, name: &str) -> Session {
        let request = ImportVersionRequest { name: name.into(), last: true, ..Default::default() };
        self.import_with(request).await.unwrap().session.unwrap()
    }

    pub async fn session(&self, name: &str) -> Session {
        self.sessions()
            .get_session(GetSessionRequest { name: name.into() })
            .await
            .unwrap()
            .into_inner()
            .session
            .unwrap()
    }

    pub async fn set(&self, name: &str, policy: PolicyChange) {
        self.sessions()
            .update_session(UpdateSessionRequest { name: name.into(), policy: Some(policy) })
            .await
            .unwrap();
    }

    pub async fn lock_stream(&self, first: Action) -> Result<Lock> {
        let (requests, to_send) = mpsc::channel(1);
        requests.try_send(HoldLockRequest { action: Some(first) }).unwrap();
        let events = LockServiceClient::new(self.0.clone())
            .hold_lock(ReceiverStream::new(to_send))
            .await?
            .into_inner();
        Ok(Lock { requests, events })
    }

    pub async fn ask_for_lock(&self, name: &str, wait: Duration) -> Lock {
        self.lock_stream(Action::Acquire(AcquireLock {
            name: name.into(),
            wait: clock::to_proto(wait),
        }))
        .await
        .unwrap()
    }

    pub async fn acquire(&self, name: &str) -> Lease {
        self.ask_for_lock(name, Duration::from_secs(60)).await.granted().await.unwrap()
    }

    pub async fn renew(&self, lease: &Lease) -> Result<()> {
        self.lock_stream(Action::Renew(lease.clone())).await?.event().await.map(drop)
    }

    pub async fn release(&self, lease: &Lease) {
        self.lock_stream(Action::Release(lease.clone())).await.unwrap().event().await.unwrap();
    }

    pub async fn commit_with(&self, header: CommitHeader, parts: Vec<Part>) -> Result<Version> {
        let parts = parts.into_iter().map(|part| Step::Part(StatePart { kind: Some(part) }));
        let steps =
            [Step::Header(header)].into_iter().chain(parts).chain([Step::Finish(CommitFinish {})]);
        let requests: Vec<_> =
            steps.map(|step| CommitVersionRequest { step: Some(step) }).collect();
        Ok(self
            .versions()
            .commit_version(tokio_stream::iter(requests))
            .await?
            .into_inner()
            .version
            .unwrap())
    }

    pub async fn commit(
        &self,
        lease: &Lease,
        base_version: u64,
        parts: Vec<Part>,
    ) -> Result<Version> {
        self.commit_with(
            CommitHeader { lease: Some(lease.clone()), base_version, ..Default::default() },
            parts,
        )
        .await
    }

    /// The files of a version, by path.
    pub async fn download_with(
        &self,
        request: DownloadVersionRequest,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut steps = self.versions().download_version(request).await?.into_inner();
        let mut files: Vec<(String, Vec<u8>)> = Vec::new();
        while let Some(message) = steps.message().await? {
            let Some(download_version_response::Step::Part(part)) = message.step else { continue };
            match (part.kind, files.last_mut()) {
                (Some(Part::File(header)), _) => files.push((header.path, Vec::new())),
                (Some(Part::Data(data)), Some((_, content))) => content.extend(data),
                _ => {}
            }
        }
        Ok(files.into_iter().collect())
    }

    pub async fn download(&self, name: &str, version: u64) -> Result<BTreeMap<String, Vec<u8>>> {
        self.download_with(DownloadVersionRequest {
            name: name.into(),
            version,
            ..Default::default()
        })
        .await
    }

    /// As the harness: opens a borrow for `caller`.
    pub async fn open_borrow(
        &self,
        caller: &Client,
        name: &str,
        persist: bool,
    ) -> Result<(String, BorrowGrant)> {
        let voucher = caller.access().who_am_i(WhoAmIRequest {}).await?.into_inner().voucher;
        let borrow_id = BorrowId::generate().to_string();
        let request = OpenBorrowRequest {
            voucher,
            name: name.into(),
            borrow_id: borrow_id.clone(),
            persist,
            ..Default::default()
        };
        match next_message(&mut self.lending().open_borrow(request).await?.into_inner())
            .await?
            .event
        {
            Some(open_borrow_response::Event::Opened(grant)) => Ok((borrow_id, grant)),
            other => panic!("{other:?}"),
        }
    }

    pub async fn close_borrow(&self, borrow_id: String) -> u64 {
        self.lending()
            .close_borrow(CloseBorrowRequest { borrow_id, lock_only: false })
            .await
            .unwrap()
            .into_inner()
            .stored_version
    }

    /// The versions that `VerifyVersions` opened. It panics on any damage.
    pub async fn verify(&self) -> Vec<u64> {
        let mut results = self
            .versions()
            .verify_versions(VerifyVersionsRequest::default())
            .await
            .unwrap()
            .into_inner();
        let mut versions = Vec::new();
        while let Some(result) = results.message().await.unwrap() {
            assert_eq!(result.damage, "");
            versions.push(result.version);
        }
        versions
    }
}

impl Lock {
    pub async fn send(&self, action: Action) {
        self.requests.send(HoldLockRequest { action: Some(action) }).await.unwrap();
    }

    pub async fn event(&mut self) -> Result<Event> {
        Ok(next_message(&mut self.events).await?.event.unwrap())
    }

    pub async fn queued(&mut self) -> LockQueued {
        match self.event().await.unwrap() {
            Event::Waiting(queued) => queued,
            other => panic!("{other:?}"),
        }
    }

    pub async fn granted(&mut self) -> Result<Lease> {
        loop {
            if let Event::Granted(granted) = self.event().await? {
                return Ok(granted.lease.unwrap());
            }
        }
    }
}
