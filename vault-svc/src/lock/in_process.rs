//! Turns for the embedded server. `turns.lua` is the same logic in Redis.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use borrowser_shared::{ids::SessionId, sync::lock};
use tokio::time::Instant;

use super::{
    signals::Signals,
    turns::{Ticket, Turn},
};

pub(super) struct InProcess {
    lines: Mutex<HashMap<SessionId, Line>>,
    last_ticket: AtomicI64,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Line {
    holder: Option<Claim>,
    /// In order of ticket.
    queue: Vec<(Ticket, Claim)>,
}

struct Claim {
    owner: String,
    expires: Instant,
}

impl Claim {
    fn new(owner: &str, ttl: Duration) -> Self {
        Self { owner: owner.to_owned(), expires: Instant::now() + ttl }
    }
}

impl Line {
    fn held_by(&self, owner: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.owner == owner)
    }

    fn next_up(&self) -> Option<&Claim> {
        self.holder.as_ref().or(self.queue.first().map(|(_, claim)| claim))
    }
}

impl InProcess {
    pub fn new(signals: Arc<Signals>) -> Self {
        Self { lines: Mutex::default(), last_ticket: AtomicI64::new(0), signals }
    }

    pub fn take(
        &self,
        session: &SessionId,
        owner: &str,
        ticket: &mut Ticket,
        ttl: Duration,
    ) -> Turn {
        if *ticket == Ticket::default() {
            *ticket = Ticket(self.last_ticket.fetch_add(1, Ordering::Relaxed) + 1);
        }
        self.with_line(session, |line| {
            let ahead = match line.queue.iter().position(|(_, claim)| claim.owner == owner) {
                Some(place) => {
                    *ticket = line.queue.remove(place).0;
                    place
                }
                None => line.queue.partition_point(|(other, _)| other < ticket),
            };
            if line.held_by(owner) || (line.holder.is_none() && ahead == 0) {
                line.holder = Some(Claim::new(owner, ttl));
                return Turn::Taken;
            }
            line.queue.insert(ahead, (*ticket, Claim::new(owner, ttl)));
            let recheck = line.next_up().map_or(ttl, |claim| claim.expires - Instant::now());
            Turn::Queued { ahead: ahead as u32, recheck }
        })
    }

    pub fn renew(&self, session: &SessionId, owner: &str, ttl: Duration) -> bool {
        self.with_line(session, |line| {
            let held = line.held_by(owner);
            if held {
                line.holder = Some(Claim::new(owner, ttl));
            }
            held
        })
    }

    pub fn reclaim(&self, session: &SessionId, owner: &str, ttl: Duration) {
        self.with_line(session, |line| {
            let displaced = line.holder.replace(Claim::new(owner, ttl));
            if let Some(displaced) = displaced.filter(|claim| claim.owner != owner) {
                line.queue.insert(0, (Ticket(-1), displaced));
            }
        });
    }

    pub fn leave(&self, session: &SessionId, owner: &str) {
        self.with_line(session, |line| {
            line.holder.take_if(|holder| holder.owner == owner);
            line.queue.retain(|(_, claim)| claim.owner != owner);
            if let Some(next) = line.next_up() {
                self.signals.wake(&next.owner);
            }
        });
    }

    fn with_line<T>(&self, session: &SessionId, change: impl FnOnce(&mut Line) -> T) -> T {
        let (mut lines, now) = (lock(&self.lines), Instant::now());
        let line = lines.entry(session.clone()).or_default();
        line.holder.take_if(|holder| holder.expires <= now);
        line.queue.retain(|(_, claim)| claim.expires > now);
        let result = change(line);
        if line.next_up().is_none() {
            lines.remove(session);
        }
        result
    }
}
