//! The one contract of turns, in the process and in Redis.

use std::time::Duration;

use borrowser_shared::ids::SessionId;
use redis::AsyncCommands;
use vault_svc::lock::{Ticket, Turn, Turns};

use crate::kit::{self, Backend};

const TTL: Duration = Duration::from_secs(60);

on_both_backends!(
    a_stale_holder_can_neither_renew_nor_release,
    a_dead_waiter_drops_out,
    a_displaced_taker_is_next
);

async fn take(turns: &Turns, session: &SessionId, owner: &str, ttl: Duration) -> Turn {
    turns.take(session, owner, &mut Ticket::default(), ttl).await.unwrap()
}

/// Waits for exactly as long as it is told to.
async fn outwait(turns: &Turns, session: &SessionId, owner: &str) {
    while let Turn::Queued { recheck, .. } = take(turns, session, owner, TTL).await {
        assert!(recheck < TTL / 2);
        tokio::time::sleep(recheck).await;
    }
}

#[tokio::test(start_paused = true)]
async fn renewal_keeps_a_turn_far_past_its_ttl() {
    let (turns, session) = (Turns::in_process(), SessionId::generate());
    assert_eq!(take(&turns, &session, "holder", TTL).await, Turn::Taken);
    for _ in 0..100 {
        tokio::time::advance(TTL / 2).await;
        assert!(turns.renew(&session, "holder", TTL).await.unwrap());
        assert_eq!(
            take(&turns, &session, "rival", TTL).await,
            Turn::Queued { ahead: 0, recheck: TTL }
        );
    }
    tokio::time::advance(TTL).await;
    assert_eq!(take(&turns, &session, "rival", TTL).await, Turn::Taken);
}

async fn a_stale_holder_can_neither_renew_nor_release(backend: Backend) {
    let (turns, session) = (kit::turns(backend).await, SessionId::generate());
    assert_eq!(take(&turns, &session, "stale", Duration::from_millis(50)).await, Turn::Taken);
    outwait(&turns, &session, "successor").await;

    assert!(!turns.renew(&session, "stale", TTL).await.unwrap());
    turns.leave(&session, "stale").await.unwrap();
    assert!(turns.renew(&session, "successor", TTL).await.unwrap());
    if backend == Backend::Fleet {
        let owner: String =
            kit::redis().await.get(format!("browser_session:{session}")).await.unwrap();
        assert_eq!(owner, "successor");
    }
}

async fn a_dead_waiter_drops_out(backend: Backend) {
    let (turns, session) = (kit::turns(backend).await, SessionId::generate());
    take(&turns, &session, "holder", TTL).await;
    take(&turns, &session, "dead", Duration::from_millis(200)).await;
    turns.leave(&session, "holder").await.unwrap();
    outwait(&turns, &session, "alive").await;
    assert!(turns.renew(&session, "alive", TTL).await.unwrap());
}

async fn a_displaced_taker_is_next(backend: Backend) {
    let (turns, session) = (kit::turns(backend).await, SessionId::generate());
    let woken = turns.waiter("taker");
    take(&turns, &session, "taker", TTL).await;
    take(&turns, &session, "later", TTL).await;
    turns.reclaim(&session, "holder", TTL).await.unwrap();
    assert!(!turns.renew(&session, "taker", TTL).await.unwrap());

    turns.leave(&session, "holder").await.unwrap();
    woken.woken().await;
    assert!(matches!(take(&turns, &session, "later", TTL).await, Turn::Queued { ahead: 1, .. }));
    assert_eq!(take(&turns, &session, "taker", TTL).await, Turn::Taken);
}
