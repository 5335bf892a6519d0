//! The writer lock through its stream.

use std::time::Duration;

use borrowser_proto::{DeleteSessionRequest, hold_lock_request::Action, hold_lock_response::Event};
use borrowser_shared::Reason;
use redis::AsyncCommands;

use crate::kit::{self, Backend, Deployment, file, refusal};

const LONG: Duration = Duration::from_secs(3600);
/// Under this TTL a waiter looks again only after 20 minutes, so one that is served was woken.
const NO_POLLING: &[&str] = &["--lock-ttl", "1h"];

on_both_backends!(
    waiters_are_woken_in_order,
    a_wait_that_runs_out_names_the_holder,
    heartbeats_hold_a_lock_past_its_ttl,
    a_dead_holder_is_succeeded_and_fenced,
    a_holder_resumes_after_its_vault_has_gone,
    removal_ends_the_holder_and_the_waiters,
);

async fn waiters_are_woken_in_order(backend: Backend) {
    let vault = Deployment::start(backend, NO_POLLING).await;
    let second =
        if backend == Backend::Fleet { Some(vault.another_replica().await.unwrap()) } else { None };
    let replicas = [&*vault, second.as_ref().map_or(&vault, |replica| &replica.admin)];
    vault.import("acme").await;
    let mut lease = vault.acquire("acme").await;
    let mut waiters = Vec::new();
    for ahead in 0..6 {
        let mut waiter = replicas[ahead % 2].ask_for_lock("acme", LONG).await;
        assert_eq!(waiter.queued().await.ahead as usize, ahead);
        waiters.push(waiter);
    }
    for mut waiter in waiters {
        vault.release(&lease).await;
        let next = waiter.granted().await.unwrap();
        assert_eq!(next.generation, lease.generation + 1);
        lease = next;
    }
}

async fn a_wait_that_runs_out_names_the_holder(backend: Backend) {
    let vault = Deployment::start(backend, NO_POLLING).await;
    vault.import("acme").await;
    let lease = vault.acquire("acme").await;
    for wait in [Duration::ZERO, Duration::from_millis(100)] {
        let busy = vault.ask_for_lock("acme", wait).await.granted().await.unwrap_err();
        assert_eq!((busy.reason, &*busy.metadata["holder"]), (Reason::WriterBusy, "admin"));
    }
    // Those who gave up have left the queue.
    vault.release(&lease).await;
    vault.ask_for_lock("acme", Duration::ZERO).await.granted().await.unwrap();
}

async fn heartbeats_hold_a_lock_past_its_ttl(backend: Backend) {
    let vault = Deployment::start(backend, &["--lock-ttl", "1500ms"]).await;
    vault.import("acme").await;
    let mut holder = vault.ask_for_lock("acme", LONG).await;
    let lease = holder.granted().await.unwrap();
    let heartbeat = async {
        let mut beats = tokio::time::interval(lease.renew_interval.unwrap().try_into().unwrap());
        loop {
            beats.tick().await;
            holder.send(Action::Renew(lease.clone())).await;
            assert!(matches!(holder.event().await.unwrap(), Event::Renewed(_)));
        }
    };
    let mut rival = vault.ask_for_lock("acme", Duration::from_secs(4)).await;
    tokio::select! {
        _ = heartbeat => {}
        result = rival.granted() => assert_eq!(refusal(result), Reason::WriterBusy),
    }
    vault.commit(&lease, 1, file("a", b"1")).await.unwrap();
}

async fn a_dead_holder_is_succeeded_and_fenced(backend: Backend) {
    let vault = Deployment::start(backend, &["--lock-ttl", "300ms"]).await;
    vault.import("acme").await;
    let stale = vault.acquire("acme").await;
    let successor = vault.acquire("acme").await;

    assert_eq!(refusal(vault.renew(&stale).await), Reason::LockLost);
    assert_eq!(refusal(vault.commit(&stale, 1, file("a", b"stale")).await), Reason::LockLost);
    let forged = borrowser_proto::Lease { generation: successor.generation, ..stale.clone() };
    assert_eq!(refusal(vault.commit(&forged, 1, file("a", b"stale")).await), Reason::LockLost);
    vault.release(&stale).await;
    vault.commit(&successor, 1, file("a", b"new")).await.unwrap();

    vault.release(&successor).await;
    assert_eq!(refusal(vault.commit(&successor, 2, vec![]).await), Reason::LockLost);
    assert_eq!(vault.download("acme", 0).await.unwrap()["a"], b"new");
}

/// The turn is lost too: with the process when embedded, and as by a flush in Redis.
async fn a_holder_resumes_after_its_vault_has_gone(backend: Backend) {
    let first = Deployment::start(backend, NO_POLLING).await;
    let session = first.import("acme").await;
    let lease = first.acquire("acme").await;
    first.replica.vault.stop().await;
    if backend == Backend::Fleet {
        let deleted: u32 =
            kit::redis().await.del(format!("browser_session:{}", session.id)).await.unwrap();
        assert_eq!(deleted, 1);
    }

    let second = first.another_replica().await.unwrap();
    let mut rival = second.admin.ask_for_lock("acme", LONG).await;
    assert_eq!(rival.queued().await.holder.unwrap().description, "admin");
    second.admin.renew(&lease).await.unwrap();
    second.admin.commit(&lease, 1, file("a", b"1")).await.unwrap();
    second.admin.release(&lease).await;
    assert_eq!(rival.granted().await.unwrap().generation, lease.generation + 1);
}

async fn removal_ends_the_holder_and_the_waiters(backend: Backend) {
    let vault = Deployment::start(backend, NO_POLLING).await;
    vault.import("acme").await;
    let lease = vault.acquire("acme").await;
    let mut waiters =
        [vault.ask_for_lock("acme", LONG).await, vault.ask_for_lock("acme", LONG).await];
    for waiter in &mut waiters {
        waiter.queued().await;
    }
    vault.sessions().delete_session(DeleteSessionRequest { name: "acme".into() }).await.unwrap();
    vault.import("acme").await;

    for waiter in &mut waiters {
        assert_eq!(refusal(waiter.granted().await), Reason::SessionNotFound);
    }
    assert_eq!(refusal(vault.renew(&lease).await), Reason::SessionNotFound);
    assert_eq!(refusal(vault.commit(&lease, 1, vec![]).await), Reason::SessionNotFound);
}
