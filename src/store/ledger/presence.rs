//! Whether the process behind an epoch still lives, and uses this very database.
//!
//! On PostgreSQL each process holds a session's advisory lock that is named for its epoch. Any
//! replica can see the lock; neither a restart nor a copy of the database has it. An SQLite file
//! has one process, so every other epoch is gone.

use futures::FutureExt;
use sqlx::{ConnectOptions, Executor, PgConnection};

use super::Ledger;
use crate::{
    model::Result,
    store::{
        own::{Backend, Database},
        pool::Pool,
    },
};

/// Frees the lock of a process that froze or lost its machine. PostgreSQL has it from 14 on.
const TIMEOUT: &str =
    "SELECT set_config(name, '15s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

pub struct Presence {
    epoch_digest: String,
    session: Option<Pool<PgConnection>>,
}

impl Presence {
    pub fn new(database: &Database, epoch_digest: String) -> Self {
        let Backend::Postgres(options) = &database.backend else {
            return Self { epoch_digest, session: None };
        };
        let (options, digest) = ((**options).clone().disable_statement_logging(), epoch_digest.clone());
        let connect = move || {
            let (options, digest) = (options.clone(), digest.clone());
            async move {
                let mut session = options.connect().await?;
                session.execute(TIMEOUT).await?;
                let lock = sqlx::query("SELECT 1 FROM pg_advisory_lock(hashtextextended($1, 0))");
                lock.bind(digest).execute(&mut session).await?;
                Ok(session)
            }
            .boxed()
        };
        Self { epoch_digest, session: Some(Pool::new(1, connect)) }
    }
}

impl Ledger {
    pub fn epoch_digest(&self) -> &str {
        &self.presence.epoch_digest
    }

    /// Shows other replicas that this process lives. It must be repeated every few seconds.
    pub async fn attend(&self) -> Result<()> {
        let Some(session) = &self.presence.session else { return Ok(()) };
        let ping = session.run(|mut db| async move { Ok(db.execute("SELECT 1").await.map(drop)?) });
        session.in_time(ping.boxed()).await
    }

    pub async fn is_alive(&self, epoch_digest: &str) -> Result<bool> {
        if epoch_digest == self.epoch_digest() || self.presence.session.is_none() {
            return Ok(epoch_digest == self.epoch_digest());
        }
        // Shared, so that two who ask do not take each other for the holder.
        let probe = "SELECT NOT pg_try_advisory_xact_lock_shared(hashtextextended($1, 0))";
        let read = self.database.read(|mut db| async move {
            Ok(sqlx::query_scalar(probe).bind(epoch_digest).fetch_one(&mut *db).await?)
        });
        read.await
    }
}
