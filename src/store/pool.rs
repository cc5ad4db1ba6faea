//! Connections, the deadline on every call, and what a failure may say.
//!
//! sqlx's own pool pings after each use with no deadline, and hides a refused connection behind
//! retries. This one spends one round trip on a query, and fails as soon as the answer is known.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};

use crate::model::{Error, Reason, Result};

/// The longest that a caller waits for a database.
pub const DEADLINE: Duration = Duration::from_secs(3);

/// A connection on loan. It is owned, so that the work's future may borrow whatever else it likes.
pub type Lent<C> = OwnedMutexGuard<C>;

/// Why a piece of work did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    /// The database worked, and the answer is no.
    #[error(transparent)]
    Refused(#[from] Error),
}

pub struct Pool<C> {
    connect: Box<dyn Fn() -> BoxFuture<'static, sqlx::Result<C>> + Send + Sync>,
    idle: parking_lot::Mutex<Vec<Arc<Mutex<C>>>>,
    places: Semaphore,
}

impl<C> Pool<C> {
    pub fn new(
        size: usize,
        connect: impl Fn() -> BoxFuture<'static, sqlx::Result<C>> + Send + Sync + 'static,
    ) -> Self {
        Self { connect: Box::new(connect), idle: Default::default(), places: Semaphore::new(size) }
    }

    /// Lends `work` a connection. If a kept one turns out to be broken, `work` runs again on a new
    /// one, so it must be harmless to repeat.
    ///
    /// Cancel safe: a connection that was interrupted is closed, which rolls back what it began.
    pub async fn run<T, F>(&self, work: impl Fn(Lent<C>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let _place = self.places.acquire().await.expect("the semaphore is never closed");
        let mut kept = self.idle.lock().pop();
        loop {
            let is_new = kept.is_none();
            let connection = match kept.take() {
                Some(connection) => connection,
                None => Arc::new(Mutex::new((self.connect)().await.map_err(unavailable)?)),
            };
            let outcome = match work(connection.clone().lock_owned().await).await {
                Ok(value) => Ok(value),
                Err(Failure::Refused(refusal)) => Err(refusal),
                Err(Failure::Database(error)) if is_new || !is_broken(&error) => {
                    return Err(unavailable(error));
                }
                Err(Failure::Database(_)) => {
                    self.idle.lock().clear();
                    continue;
                }
            };
            self.idle.lock().push(connection);
            return outcome;
        }
    }

    /// Gives `call` until the deadline. Silence discredits the idle connections too: after a
    /// failover, each of them would cost another caller as long.
    pub async fn in_time<T>(&self, call: BoxFuture<'_, Result<T>>) -> Result<T> {
        tokio::time::timeout(DEADLINE, call).await.unwrap_or_else(|_| {
            self.idle.lock().clear();
            Err(Reason::DatabaseUnavailable.error(format!("the database did not answer in {DEADLINE:?}")))
        })
    }
}

fn is_broken(error: &sqlx::Error) -> bool {
    match error {
        // PostgreSQL's classes for a lost connection, a shutdown, and a session that it ended.
        sqlx::Error::Database(error) => error
            .code()
            .is_some_and(|code| ["08", "57P", "25P03"].iter().any(|class| code.starts_with(class))),
        other => matches!(other, sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::Tls(_)),
    }
}

pub fn unavailable(error: sqlx::Error) -> Error {
    Reason::DatabaseUnavailable.error(match error {
        sqlx::Error::Database(error) => format!("the database says: {}", error.message()),
        sqlx::Error::Io(error) => format!("cannot reach the database: {error}"),
        // These quote the URL.
        sqlx::Error::Configuration(_) => "the database's URL, or a file that it names, cannot be used".into(),
        other => format!("cannot use the database: {other}"),
    })
}
