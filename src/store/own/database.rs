//! leasebox's own database, whatever tables are in it: migrated on first use, then read and
//! written through one interface for SQLite and PostgreSQL.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use futures::FutureExt;
use sqlx::{
    AnyConnection, ConnectOptions, Connection, Executor, any::AnyConnectOptions, postgres::PgConnectOptions,
};
use tokio::sync::OnceCell;

use super::dialect::{Dialect, POSTGRES, SQLITE};
use crate::{
    model::{Reason, Result},
    store::{
        pool::{Failure, Lent, Pool, unavailable},
        postgres,
    },
};

const READERS: usize = 4;

/// Where leasebox keeps its own tables. Not `Debug`: a URL holds a password.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

pub enum Backend {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

pub struct Database {
    pub backend: Backend,
    pub dialect: &'static Dialect,
    /// Apart from the writers, so that a command's lease check never queues behind a lock.
    readers: Pool<AnyConnection>,
    writers: Pool<AnyConnection>,
    migrated: OnceCell<()>,
}

impl Database {
    pub fn new(location: &Location) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (options, backend, dialect) = match location {
            Location::Sqlite(path) => (sqlite_options(path)?, Backend::Sqlite(path.clone()), &SQLITE),
            Location::Postgres(url) => {
                let (options, native) = postgres::parse_url(url)?;
                (options, Backend::Postgres(native.into()), &POSTGRES)
            }
        };
        Ok(Self {
            backend,
            dialect,
            readers: pool(READERS, options.clone(), dialect),
            writers: pool(dialect.writers, options, dialect),
            migrated: OnceCell::new(),
        })
    }

    /// Runs `work` outside any transaction. It may run twice; see [`Pool::run`].
    pub async fn read<T: Send, F>(&self, work: impl Fn(Lent<AnyConnection>) -> F + Send + Sync) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>> + Send,
    {
        self.run(&self.readers, work).await
    }

    /// Runs `work` in a transaction that commits only if it succeeds. It may run twice.
    pub async fn write<T: Send, F>(&self, work: impl Fn(Lent<AnyConnection>) -> F + Send + Sync) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let work = &work;
        let transaction = self.run(&self.writers, |mut db| async move {
            db.execute(self.dialect.begin).await?;
            let connection = Lent::mutex(&db).clone();
            let outcome = work(db).await;
            let end = match outcome {
                Ok(_) => "COMMIT",
                Err(Failure::Refused(_)) => "ROLLBACK",
                // The pool closes the connection.
                Err(Failure::Database(_)) => return outcome,
            };
            connection.lock().await.execute(end).await?;
            outcome
        });
        transaction.await
    }

    async fn run<T: Send, F>(
        &self,
        pool: &Pool<AnyConnection>,
        work: impl Fn(Lent<AnyConnection>) -> F + Send + Sync,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let call = async {
            self.migrated.get_or_try_init(|| self.migrate().boxed()).await?;
            pool.run(work).await
        };
        pool.in_time(call.boxed()).await
    }

    async fn migrate(&self) -> Result<()> {
        if let Backend::Sqlite(path) = &self.backend {
            create_private(path).map_err(|error| {
                Reason::DatabaseUnavailable.error(format!("cannot create the SQLite file: {error}"))
            })?;
        }
        let migration = self.writers.run(|mut db| async move {
            let mut migrator = (self.dialect.migrator)();
            migrator.set_locking(false);
            let mut transaction = db.begin_with(self.dialect.begin_migration).await?;
            // `run` does the same, in a future that the compiler cannot prove to be `Send`.
            migrator.run_direct(None, &mut *transaction, false).await.map_err(sqlx::Error::from)?;
            Ok(transaction.commit().await?)
        });
        migration.await
    }
}

fn pool(size: usize, options: AnyConnectOptions, dialect: &'static Dialect) -> Pool<AnyConnection> {
    Pool::new(size, move || {
        let options = options.clone().disable_statement_logging();
        Box::pin(async move {
            let mut connection = options.connect().await?;
            connection.execute(dialect.setup).await?;
            Ok(connection)
        })
    })
}

fn sqlite_options(path: &Path) -> Result<AnyConnectOptions> {
    let absolute = std::path::absolute(path).ok();
    let path = (absolute.as_deref().and_then(Path::to_str))
        .ok_or_else(|| Reason::InvalidRequest.error("the SQLite file's path must be UTF-8, and not empty"))?;
    let escaped: String = path.bytes().map(|byte| format!("%{byte:02X}")).collect();
    format!("sqlite:{escaped}").parse().map_err(unavailable)
}

/// SQLite gives its other files the mode of this one.
fn create_private(path: &Path) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    }
    // Opening and closing a file that exists would drop this process's locks on it.
    match fs::File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if path.is_file() => fs::set_permissions(path, Permissions::from_mode(0o600)),
        _ => Ok(()),
    }
}
