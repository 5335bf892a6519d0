//! Turns for a fleet: the key family `browser_session:<id>`, changed only by `turns.lua`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use borrowser_shared::{Error, Result, clock, error, ids::SessionId};
use redis::{
    IntoConnectionInfo, Msg, ProtocolVersion, PushInfo, RedisError, Script,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    signals::Signals,
    turns::{Ticket, Turn},
};

const WAKE_CHANNEL: &str = "borrowser:wake";
const CHANGE_CHANNEL: &str = "borrowser:change";
const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct InRedis {
    connection: ConnectionManager,
    script: Script,
    to_announce: Arc<Notify>,
    _announcer: AbortOnDropHandle<()>,
}

impl InRedis {
    pub async fn connect(url: &str, signals: Arc<Signals>) -> Result<Self> {
        let info = url.into_connection_info().map_err(|_| {
            error!(InvalidArgument, "the Redis URL is not valid; use redis://HOST:PORT")
        })?;
        // RESP3 carries commands and subscriptions on one connection.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let client = redis::Client::open(info.set_redis_settings(settings)).map_err(unavailable)?;
        let config = ConnectionManagerConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT))
            .set_number_of_retries(2)
            .set_automatic_resubscription()
            .set_push_sender(move |push: PushInfo| {
                match Msg::from_push_info(push) {
                    Some(message) if message.get_channel_name() == WAKE_CHANNEL => {
                        signals.wake(&String::from_utf8_lossy(message.get_payload_bytes()));
                    }
                    _ => signals.changed(),
                }
                Ok::<_, Infallible>(())
            });
        let mut connection =
            ConnectionManager::new_with_config(client, config).await.map_err(unavailable)?;
        connection.subscribe(&[WAKE_CHANNEL, CHANGE_CHANNEL]).await.map_err(unavailable)?;

        let to_announce = Arc::<Notify>::default();
        let announcer = tokio::spawn(announce(connection.clone(), to_announce.clone()));
        let script = Script::new(include_str!("turns.lua"));
        Ok(Self { connection, script, to_announce, _announcer: AbortOnDropHandle::new(announcer) })
    }

    pub async fn take(
        &self,
        session: &SessionId,
        owner: &str,
        ticket: &mut Ticket,
        ttl: Duration,
    ) -> Result<Turn> {
        let (taken, given, ahead, recheck) = self.run("take", session, owner, ttl, *ticket).await?;
        *ticket = Ticket(given);
        Ok(if taken {
            Turn::Taken
        } else {
            Turn::Queued { ahead, recheck: Duration::from_millis(recheck) }
        })
    }

    pub async fn renew(&self, session: &SessionId, owner: &str, ttl: Duration) -> Result<bool> {
        Ok(self.run("renew", session, owner, ttl, Ticket::default()).await?.0)
    }

    pub async fn reclaim(&self, session: &SessionId, owner: &str, ttl: Duration) -> Result<()> {
        self.run("reclaim", session, owner, ttl, Ticket::default()).await.map(drop)
    }

    pub async fn leave(&self, session: &SessionId, owner: &str) -> Result<()> {
        self.run("leave", session, owner, Duration::ZERO, Ticket::default()).await.map(drop)
    }

    pub async fn ping(&self) -> Result<()> {
        redis::cmd("PING").exec_async(&mut self.connection.clone()).await.map_err(unavailable)
    }

    pub fn announce_change(&self) {
        self.to_announce.notify_one();
    }

    async fn run(
        &self,
        action: &str,
        session: &SessionId,
        owner: &str,
        ttl: Duration,
        ticket: Ticket,
    ) -> Result<(bool, i64, u32, u64)> {
        let key = format!("browser_session:{session}");
        let mut call = self.script.prepare_invoke();
        call.key(&key).key(format!("{key}:queue")).key(format!("{key}:deadlines"));
        call.arg(action).arg(owner).arg(clock::millis(ttl)).arg(ticket.0).arg(WAKE_CHANNEL);
        let span =
            tracing::info_span!("EVALSHA", otel.kind = "client", db.system.name = "redis", action);
        call.invoke_async(&mut self.connection.clone()).instrument(span).await.map_err(unavailable)
    }
}

/// Publishes off the commit's path, so that a slow Redis never delays a commit.
async fn announce(mut connection: ConnectionManager, due: Arc<Notify>) {
    loop {
        due.notified().await;
        if let Err(error) =
            redis::cmd("PUBLISH").arg(CHANGE_CHANNEL).arg("").exec_async(&mut connection).await
        {
            tracing::debug!(%error, "other replicas will find a change by themselves");
        }
    }
}

fn unavailable(cause: RedisError) -> Error {
    error!(Unavailable, "Redis did not answer ({cause}); check that it is up")
}
