//! leasebox's own `agent_runs`, in SQLite or PostgreSQL.
//!
//! [`Database`] knows nothing of runs. Another table needs a migration in each dialect and a
//! module beside this one's that calls its `read` and `write`.

mod claim;
mod database;
mod dialect;
mod listen;
mod statements;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use claim::Claim;
pub use database::Location;
pub(super) use database::{Backend, Database};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use sqlx::AnyConnection;
use statements::{Statements, fetch};

use super::{Change, Runs, Watched};
use crate::model::{CANCEL_REQUESTED, Chore, Holder, LeaseRequest, RUNNING, Reason, Result, Run, RunId};

#[derive(Clone)]
pub struct Own {
    pub(super) database: Arc<Database>,
    sql: Arc<Statements>,
}

impl Own {
    /// Checks how `location` is written. The database is migrated when it is first needed.
    pub fn open(location: &Location) -> Result<Self> {
        let database = Database::new(location)?;
        Ok(Self { sql: Statements::new(database.dialect).into(), database: database.into() })
    }

    /// What the store is, or why it cannot be read.
    pub async fn check(&self) -> Result<String> {
        let check = self.database.read(|mut db| async move {
            fetch(&mut db, self.sql.get.query().bind("")).await?;
            Ok(sqlx::query_scalar(self.database.dialect.describe).fetch_one(&mut *db).await?)
        });
        check.await
    }

    /// Takes or renews a lease, atomically. The clock is read with the row locked, so of a
    /// renewal and [`Chore::RecordLapse`] exactly one wins.
    pub async fn take(&self, id: &RunId, request: &LeaseRequest) -> Result<Run> {
        let seconds = request.ttl()?.as_secs().cast_signed();
        let take = self.database.write(|mut db| async move {
            self.sql.lock.query().bind(&**id).bind(&*request.uid).execute(&mut *db).await?;
            let run = self.find(&mut db, id).await?.ok_or(sqlx::Error::RowNotFound)?;
            Claim::judge(&run, request)?;
            if let Some(blocker) = self.find_blockers(&mut db, Some(&run), request).await?.first() {
                let detail = format!("the sandbox of the run {blocker} is being cleaned up");
                return Err(Reason::CleanupPending.error(detail).into());
            }
            // A request to cancel outlives the owner that it was made to.
            let status = if run.row.status == CANCEL_REQUESTED { CANCEL_REQUESTED } else { RUNNING };
            let lease = (self.sql.lease.query().bind(&**id).bind(status).bind(&*request.owner).bind(seconds))
                .bind(request.thread_id.as_deref())
                .bind(request.workdir.as_deref())
                .bind(request.class.as_deref());
            Ok(fetch(&mut db, lease).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
        });
        take.await
    }

    /// The runs whose chores make [`take`](Self::take) answer `CleanupPending`.
    pub async fn blockers(&self, id: &RunId, request: &LeaseRequest) -> Result<Vec<RunId>> {
        let blockers = self.database.read(|mut db| async move {
            let run = self.find(&mut db, id).await?;
            Ok(self.find_blockers(&mut db, run.as_ref(), request).await?)
        });
        blockers.await
    }

    /// Ends the run with `status`, lapsed or not. A run that has ended for good stays as it is.
    pub async fn release(&self, id: &RunId, holder: &Holder, status: &str) -> Result<Run> {
        let release = self.database.write(|mut db| async move {
            // Writing first locks the row. A refusal rolls it back.
            self.sql.release.query().bind(&**id).bind(status).execute(&mut *db).await?;
            let run = self.find(&mut db, id).await?;
            let run = run.ok_or_else(|| Reason::NotFound.error(format!("there is no run {id}")))?;
            run.names(holder)?;
            Ok(run)
        });
        release.await
    }

    /// At most `limit` runs: the open ones by id, then those that ended last.
    pub async fn recent(&self, limit: usize) -> Result<Vec<Run>> {
        let mut runs = Runs::open(self).await?;
        runs.sort_by(|a, b| a.id.cmp(&b.id));
        runs.truncate(limit);
        let room = i64::try_from(limit - runs.len()).unwrap_or(i64::MAX);
        let ended = self
            .database
            .read(|mut db| async move { Ok(fetch(&mut db, self.sql.ended.query().bind(room)).await?) });
        let mut ended = ended.await?;
        // A run may have ended between the two reads.
        let open: HashSet<_> = runs.iter().map(|run| run.id.clone()).collect();
        ended.retain(|run| !open.contains(&run.id));
        runs.append(&mut ended);
        Ok(runs)
    }

    async fn find(&self, db: &mut AnyConnection, id: &RunId) -> sqlx::Result<Option<Run>> {
        Ok(fetch(db, self.sql.get.query().bind(&**id)).await?.pop())
    }

    async fn find_blockers(
        &self,
        db: &mut AnyConnection,
        run: Option<&Run>,
        request: &LeaseRequest,
    ) -> sqlx::Result<Vec<RunId>> {
        let renews = run.is_some_and(|run| Claim::judge(run, request) == Ok(Claim::Renew));
        let thread = run.and_then(|run| run.row.thread_id.as_deref()).or(request.thread_id.as_deref());
        let siblings = match thread {
            Some(thread) if !renews => fetch(db, self.sql.open_in_thread.query().bind(thread)).await?,
            _ => Vec::new(),
        };
        let others = siblings.iter().filter(|sibling| run.is_none_or(|run| run.id != sibling.id));
        Ok(run
            .into_iter()
            .chain(others)
            .filter(|run| run.chore.is_some())
            .map(|run| run.id.clone())
            .collect())
    }
}

#[async_trait]
impl Runs for Own {
    async fn get(&self, id: &RunId) -> Result<Option<Run>> {
        self.database.read(|mut db| async move { Ok(self.find(&mut db, id).await?) }).await
    }

    async fn open(&self) -> Result<Vec<Run>> {
        self.database.read(|mut db| async move { Ok(fetch(&mut db, self.sql.open.query()).await?) }).await
    }

    async fn complete(&self, id: &RunId, chore: Chore) -> Result<()> {
        let statement = match chore {
            Chore::RecordLapse => &self.sql.record_lapse,
            Chore::ConfirmCleanup => &self.sql.confirm_cleanup,
        };
        let complete = self.database.write(|mut db| async move {
            statement.query().bind(&**id).execute(&mut *db).await?;
            Ok(())
        });
        complete.await
    }

    fn changes(&self, _: Watched) -> BoxStream<'static, Change> {
        match &self.database.backend {
            // Nobody else writes the file.
            Backend::Sqlite(_) => stream::pending().boxed(),
            Backend::Postgres(options) => listen::changes((**options).clone()).boxed(),
        }
    }
}
