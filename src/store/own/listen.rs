//! Hints from PostgreSQL's NOTIFY.

use std::time::Duration;

use futures::{Stream, stream};
use sqlx::{
    Executor,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::time::{sleep, timeout};

use crate::store::{Change, pool::DEADLINE};

const CHANNEL: &str = "leasebox_runs";
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// A connection that died without a word looks like one with no news.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

pub fn changes(options: PgConnectOptions) -> impl Stream<Item = Change> {
    stream::unfold((options, None), |(options, mut listener)| async move {
        if let Some(connected) = &mut listener {
            if let Some(change) = next(connected).await {
                return Some((change, (options, listener)));
            }
            drop(listener);
            sleep(RECONNECT_PAUSE).await;
        }
        loop {
            if let Ok(Ok(listener)) = timeout(DEADLINE, connect(&options)).await {
                return Some((Change::Missed, (options, Some(listener))));
            }
            sleep(RECONNECT_PAUSE).await;
        }
    })
}

async fn connect(options: &PgConnectOptions) -> sqlx::Result<PgListener> {
    let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(DEADLINE);
    let pool = pool.max_lifetime(None).idle_timeout(None).connect_lazy_with(options.clone());
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.eager_reconnect(false);
    listener.listen(CHANNEL).await?;
    Ok(listener)
}

/// `None` once the connection is lost.
async fn next(listener: &mut PgListener) -> Option<Change> {
    loop {
        // Cancel safe: sqlx consumes a message only when all of it has arrived.
        let Ok(received) = timeout(LONGEST_SILENCE, listener.try_recv()).await else {
            timeout(DEADLINE, listener.execute("SELECT 1")).await.ok()?.ok()?;
            continue;
        };
        match received.ok()??.payload() {
            "" => return Some(Change::Missed),
            payload => {
                if let Ok(id) = payload.parse() {
                    return Some(Change::Run(id));
                }
            }
        }
    }
}
