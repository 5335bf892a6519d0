//! Every call in the descriptors, tried by every kind of caller.

use std::collections::{BTreeMap, BTreeSet};

use borrowser_proto::{
    borrow_service_client::BorrowServiceClient, run_service_client::RunServiceClient, *,
};
use borrowser_shared::{
    db::Db,
    grpc::{Exposure, Link, next_message},
    secret::Secret,
};
use bytes::{Buf, BufMut, Bytes};
use harness_svc::{Harness, KeySource, VaultClient};
use prost::Message;
use tonic::{
    Code, Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1 as reflection;

use crate::kit::{Backend, Deployment, settings};

on_both_backends!(
    every_call_is_denied_unless_allowed,
    both_services_have_health_and_reflection,
    a_repeated_start_returns_the_same_run
);

/// The session, and part of the name of everything else, that the default tenant owns.
const OURS: &str = "ours";

/// What an admin of another tenant gets when it aims a call at our things.
#[derive(Debug, PartialEq)]
enum Stranger {
    NotFound,
    Denied,
    /// The call concerns its own tenant, and shows nothing of ours.
    OwnThings,
    /// The call has no way to name a thing of ours, and is not worth a provider's browser.
    NamesNothing,
}

/// The callers that may make a call: borrower, operator, admin, deployment admin, harness.
type Row = (&'static str, Stranger, Vec<u8>);

fn table(lease: Lease, token: String, borrow: String, run: String) -> BTreeMap<&'static str, Row> {
    use Stranger::*;
    let name = || OURS.to_owned();
    macro_rules! aimed {
        ($request:ident { $($field:ident: $value:expr),* }) => {{
            let mut request = $request::default();
            $(request.$field = $value;)*
            request.encode_to_vec()
        }};
    }
    let acquire = hold_lock_request::Action::Acquire(AcquireLock { name: name(), wait: None });
    let commit = commit_version_request::Step::Header(CommitHeader {
        lease: Some(lease),
        base_version: 1,
        ..Default::default()
    });
    let start = borrow_request::Action::Start(StartBorrow { name: name(), ..Default::default() });
    BTreeMap::from([
        ("WhoAmI", ("boadh", OwnThings, vec![])),
        ("Diagnose", ("boad", OwnThings, vec![])),
        ("ListSessions", ("boad", OwnThings, vec![])),
        ("WatchSessions", ("boadh", OwnThings, vec![])),
        ("ListBorrows", ("boad", OwnThings, vec![])),
        ("GetSession", ("boad", NotFound, aimed!(GetSessionRequest { name: name() }))),
        ("ListVersions", ("boad", NotFound, aimed!(ListVersionsRequest { name: name() }))),
        ("Borrow", ("boad", NotFound, aimed!(BorrowRequest { action: Some(start) }))),
        ("GetBorrow", ("boad", NotFound, aimed!(GetBorrowRequest { id: borrow.clone() }))),
        ("EndBorrow", ("boad", NotFound, aimed!(EndBorrowRequest { id: borrow }))),
        ("ListRuns", ("boad", OwnThings, vec![])),
        ("StartRun", ("boad", NotFound, start_request("").encode_to_vec())),
        ("GetRun", ("boad", NotFound, aimed!(GetRunRequest { id: run.clone() }))),
        ("WatchRun", ("boad", NotFound, aimed!(WatchRunRequest { id: run.clone() }))),
        (
            "DownloadRunOutput",
            ("boad", NotFound, aimed!(DownloadRunOutputRequest { id: run.clone() })),
        ),
        ("CancelRun", ("boad", NotFound, aimed!(CancelRunRequest { id: run.clone() }))),
        ("RejectRun", ("oad", NotFound, aimed!(RejectRunRequest { id: run.clone() }))),
        (
            "ApproveRuns",
            (
                "oad",
                NotFound,
                aimed!(ApproveRunsRequest { which: Some(approve_runs_request::Which::Id(run)) }),
            ),
        ),
        ("OpenLoginWindow", ("oad", NotFound, aimed!(OpenLoginWindowRequest { name: name() }))),
        ("CreateLoginLink", ("oad", NotFound, aimed!(CreateLoginLinkRequest { name: name() }))),
        ("CreateConsoleLink", ("boad", OwnThings, vec![])),
        ("SetWebhook", ("ad", OwnThings, vec![])),
        ("GetWebhook", ("ad", OwnThings, vec![])),
        ("TestWebhook", ("ad", NotFound, vec![])),
        ("ListCloudRecords", ("oad", OwnThings, vec![])),
        ("SweepCloud", ("oad", OwnThings, vec![])),
        ("CheckProvider", ("oad", NamesNothing, vec![])),
        ("SetProviderKey", ("ad", OwnThings, aimed!(SetProviderKeyRequest { provider: 1 }))),
        ("AdoptCloudRecord", ("d", Denied, vec![])),
        ("CreateSession", ("oad", OwnThings, aimed!(CreateSessionRequest { name: "x".into() }))),
        (
            "ImportVersion",
            (
                "oad",
                OwnThings,
                aimed!(ImportVersionRequest {
                    name: "y".into(),
                    site: "a.test".into(),
                    data: "a=1".into(),
                    last: true
                }),
            ),
        ),
        ("UpdateSession", ("oad", NotFound, aimed!(UpdateSessionRequest { name: name() }))),
        ("DeleteSession", ("oad", NotFound, aimed!(DeleteSessionRequest { name: name() }))),
        ("ExportVersion", ("oad", NotFound, aimed!(ExportVersionRequest { name: name() }))),
        (
            "RollbackVersion",
            ("oad", NotFound, aimed!(RollbackVersionRequest { name: name(), version: 1 })),
        ),
        ("VerifyVersions", ("oad", NotFound, aimed!(VerifyVersionsRequest { name: name() }))),
        // Without a grant, a harness gets nothing.
        ("DownloadVersion", ("oad", NotFound, aimed!(DownloadVersionRequest { name: name() }))),
        ("HoldLock", ("oadh", NotFound, aimed!(HoldLockRequest { action: Some(acquire) }))),
        ("CommitVersion", ("oadh", NotFound, aimed!(CommitVersionRequest { step: Some(commit) }))),
        ("CreateToken", ("ad", NotFound, aimed!(CreateTokenRequest { tenant: "default".into() }))),
        ("ListTokens", ("ad", NotFound, aimed!(ListTokensRequest { tenant: "default".into() }))),
        ("RevokeToken", ("ad", NotFound, aimed!(RevokeTokenRequest { id: token }))),
        ("ListAuditEvents", ("ad", OwnThings, vec![])),
        ("CreateTenant", ("d", Denied, vec![])),
        ("UpdateTenant", ("d", Denied, vec![])),
        ("ListTenants", ("d", Denied, vec![])),
        ("DeleteTenant", ("d", Denied, vec![])),
        ("ListKeys", ("d", Denied, vec![])),
        ("RotateKey", ("d", Denied, vec![])),
        ("RetireKey", ("d", Denied, vec![])),
        ("CloseBorrow", ("h", Denied, vec![])),
        ("RecordEvent", ("h", Denied, vec![])),
        ("ClaimCheck", ("h", Denied, vec![])),
        ("ListStandbySessions", ("h", Denied, vec![])),
        // These need a voucher or a grant as well; see `lending`.
        ("OpenBorrow", ("", Denied, vec![])),
        ("InspectSession", ("", Denied, vec![])),
        ("AllowHost", ("", Denied, vec![])),
        ("ReportSignedOut", ("", Denied, vec![])),
    ])
}

async fn every_call_is_denied_unless_allowed(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    let harness = start_harness(&vault).await;
    vault
        .access()
        .create_tenant(CreateTenantRequest { name: "other".into(), ..Default::default() })
        .await
        .unwrap();
    let mut tokens = Vec::new();
    for (letter, role, tenant) in [
        ('b', Role::Borrower, ""),
        ('o', Role::Operator, ""),
        ('a', Role::Admin, "other"),
        ('d', Role::Admin, ""),
        ('h', Role::Harness, ""),
    ] {
        tokens.push((letter, vault.new_token(role, tenant).await));
    }
    let (stranger, (our_token, our_secret)) = (&tokens[2].1.1, &tokens[0].1);
    let session = vault.import(OURS).await;
    let borrow = start_borrow(harness.with_token(our_secret).unwrap()).await;
    let run = start_run(harness.with_token(our_secret).unwrap(), "").await;
    let table = table(vault.acquire(OURS).await, our_token.id.clone(), borrow.clone(), run.clone());
    let calls = calls();
    assert_eq!(
        BTreeSet::from_iter(calls.keys().map(String::as_str)),
        table.keys().copied().collect()
    );

    let denials = || vault.number("SELECT COUNT(*) FROM audit WHERE denied = 1");
    let call = async |link, path: &str, request: &[u8]| {
        let before = denials().await;
        let (code, answer) = call(link, path, request).await;
        let refused = matches!(code, Code::PermissionDenied | Code::Unauthenticated);
        assert!(
            !refused || denials().await > before,
            "a denial of {path} is not in the audit trail"
        );
        (code, answer)
    };
    for (method, path) in &calls {
        let (allowed, expected, aimed) = &table[method.as_str()];
        let direct = vault_svc::SERVICES.iter().any(|service| path.contains(service));
        let forwarded = !path.contains("LendingService");
        for link in [direct.then_some(&vault.anonymous), forwarded.then_some(&harness)]
            .into_iter()
            .flatten()
        {
            let with = |token: &Secret| link.with_token(token).unwrap();
            for link in [link.clone(), with(&Secret::generate("brw_"))] {
                assert_eq!(call(link, path, &[]).await.0, Code::Unauthenticated, "{method}");
            }
            for (letter, (_, secret)) in &tokens {
                let refused = matches!(
                    call(with(secret), path, &[]).await.0,
                    Code::PermissionDenied | Code::Unauthenticated
                );
                assert_eq!(!refused, allowed.contains(*letter), "{method} as {letter}");
            }
            let (code, answer) = call(with(stranger), path, aimed).await;
            let leaks = [&session.id, &borrow, &run, &our_token.id]
                .iter()
                .any(|ours| answer.contains(*ours));
            let found = match code {
                Code::NotFound => Stranger::NotFound,
                Code::PermissionDenied => Stranger::Denied,
                Code::Ok | Code::AlreadyExists => Stranger::OwnThings,
                Code::InvalidArgument if aimed.is_empty() => Stranger::NamesNothing,
                other => panic!("{method}: {other}"),
            };
            assert_eq!((&found, leaks), (expected, false), "{method}");
        }
    }
    assert_eq!(vault.session(OURS).await.active_version, 1);
}

async fn both_services_have_health_and_reflection(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    let (harness, (_, token)) =
        (start_harness(&vault).await, vault.new_token(Role::Borrower, "").await);
    for (link, service) in [
        (vault.anonymous.clone(), "borrowser.v1.LockService"),
        (harness, "borrowser.v1.BorrowService"),
    ] {
        let health = HealthClient::new(link.clone())
            .check(HealthCheckRequest { service: service.into() })
            .await;
        assert_eq!(health.unwrap().get_ref().status().as_str_name(), "SERVING");
        let list =
            reflection::server_reflection_request::MessageRequest::ListServices(String::new());
        let request = reflection::ServerReflectionRequest {
            host: String::new(),
            message_request: Some(list),
        }
        .encode_to_vec();
        let path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
        assert!(call(link.with_token(&token).unwrap(), path, &request).await.1.contains(service));
        assert_eq!(call(link, path, &request).await.0, Code::Unauthenticated);
    }
}

async fn a_repeated_start_returns_the_same_run(backend: Backend) {
    let vault = Deployment::start(backend, &[]).await;
    vault.import(OURS).await;
    let harness = start_harness(&vault).await;
    let ours = harness.with_token(&vault.new_token(Role::Borrower, "").await.1).unwrap();
    let theirs = harness.with_token(&vault.new_token(Role::Borrower, "").await.1).unwrap();

    let (first, repeat) = tokio::join!(start_run(ours.clone(), "r"), start_run(ours, "r"));
    assert_eq!(first, repeat);
    assert_ne!(start_run(theirs, "r").await, first);
    assert_eq!(vault.number("SELECT COUNT(*) FROM runs").await, 2);
}

fn start_request(request_id: &str) -> StartRunRequest {
    let steps =
        vec![RunStep { name: "s".into(), script: vec!["true".into()], ..Default::default() }];
    let spec = RunSpec { browser_session: OURS.into(), steps, ..Default::default() };
    StartRunRequest {
        spec: Some(spec),
        request_id: request_id.into(),
        last: true,
        ..Default::default()
    }
}

async fn start_run(link: Link, request_id: &str) -> String {
    let started = RunServiceClient::new(link)
        .start_run(tokio_stream::iter([start_request(request_id)]))
        .await;
    started.unwrap().into_inner().run.unwrap().id
}

/// A harness that has no Chromium, so that its borrows fail at once, and that takes no runs.
async fn start_harness(vault: &Deployment) -> Link {
    let (_, token) = vault.new_token(Role::Harness, "").await;
    let backends = harness_svc::Backends {
        db: Db::connect(&vault.database_url).await.unwrap(),
        vault: VaultClient::new(|| Ok(vault.anonymous.clone()), &token).unwrap(),
        key: KeySource::Inline(vault_svc::new_key_line()),
        fleet: None,
    };
    let runtime = vault.folder.path().join("runtime").display().to_string();
    let settings =
        settings(&["--chromium", "/nonexistent", "--max-runs", "0", "--runtime-dir", &runtime]);
    let harness = Harness::open(backends, settings, &Exposure::default()).await.unwrap();
    Link::in_process(harness.router().unwrap())
}

async fn start_borrow(link: Link) -> String {
    let start =
        borrow_request::Action::Start(StartBorrow { name: OURS.into(), ..Default::default() });
    let requests = tokio_stream::iter([BorrowRequest { action: Some(start) }]);
    let mut events = BorrowServiceClient::new(link).borrow(requests).await.unwrap().into_inner();
    loop {
        if let Some(borrow_response::Event::Ended(borrow)) =
            next_message(&mut events).await.unwrap().event
        {
            return borrow.id;
        }
    }
}

/// Each method's path, by its name.
fn calls() -> BTreeMap<String, String> {
    let mut calls = BTreeMap::new();
    for file in prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file {
        for (service, method) in file
            .service
            .iter()
            .flat_map(|service| service.method.iter().map(move |method| (service, method)))
        {
            let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
            assert_eq!(
                calls.insert(method.name().to_owned(), path),
                None,
                "the access rules go by method name"
            );
        }
    }
    calls
}

/// Sends one message to any kind of call, and returns its code and all that it answered.
async fn call(link: Link, path: &str, request: &[u8]) -> (Code, String) {
    let mut answer = String::new();
    let reading = async {
        let requests = tonic::Request::new(tokio_stream::iter([Bytes::copy_from_slice(request)]));
        let mut replies = tonic::client::Grpc::new(link)
            .streaming(requests, path.parse().unwrap(), Raw)
            .await?
            .into_inner();
        while let Some(reply) = replies.message().await? {
            answer += &String::from_utf8_lossy(&reply);
            if path.ends_with("WatchSessions") {
                break;
            }
        }
        Ok::<_, Status>(Code::Ok)
    };
    (reading.await.unwrap_or_else(|status| status.code()), answer)
}

struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
