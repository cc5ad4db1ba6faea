//! The ledger of admitted jobs, in leasebox's own database, whose constraints keep it append-only.
//!
//! It decides nothing. Each write locks the job's run, hands what stands to the caller's judgement
//! and appends the result, so that budgets are charged atomically and races have one winner.

mod admissions;
mod blobs;
mod presence;
mod progress;
mod proposals;
mod rows;

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::AnyConnection;

use self::presence::Presence;
pub use self::{admissions::Standing, progress::OpenJob};
use super::{Orders, Own, own::Database, pool::Failure};
use crate::model::{
    Error, JobId, Reason, Result,
    job::{Job, Page},
    random_hex, sha256_hex,
};

/// Of one run's proposals, one proposal's denials, and one job's cancellations.
const MAX_ENTRIES: i64 = 1000;

type Work<T = ()> = Result<T, Failure>;

#[derive(Clone)]
pub struct Ledger {
    database: Arc<Database>,
    presence: Arc<Presence>,
}

/// An `Idempotency-Key`, held as its digest.
pub struct IdempotencyKey(String);

/// What a request with a key came to, and whether an earlier one had done it.
#[derive(Debug)]
pub struct Keyed<T> {
    pub value: T,
    pub replayed: bool,
}

impl IdempotencyKey {
    pub fn new(text: &str) -> Result<Self> {
        let fits = (1..=255).contains(&text.chars().count());
        let rule = "send an Idempotency-Key header of 1 to 255 characters";
        fits.then(|| Self(sha256_hex(text))).ok_or_else(|| Reason::InvalidRequest.error(rule))
    }
}

impl Ledger {
    /// Each has an epoch of its own, which is stored nowhere.
    pub fn new(own: &Own) -> Self {
        let database = own.database.clone();
        Self { presence: Presence::new(&database, sha256_hex(random_hex::<32>())).into(), database }
    }

    pub async fn job(&self, id: &JobId) -> Result<Job> {
        self.database.read(|mut db| async move { rows::job(&mut db, id).await }).await
    }

    pub async fn jobs(&self, page: &Page) -> Result<Vec<Job>> {
        self.database.read(|mut db| async move { rows::jobs(&mut db, page).await }).await
    }

    /// Holds `name` until the transaction ends. A key is locked before a run, never after.
    async fn lock(&self, db: &mut AnyConnection, space: Space, name: &str) -> Work {
        if let Some(lock) = self.database.dialect.lock {
            sqlx::query(lock).bind(space as i32).bind(name).execute(db).await?;
        }
        Ok(())
    }

    /// The job as it stands, and will until the transaction ends.
    async fn locked_job(&self, db: &mut AnyConnection, id: &JobId) -> Work<Job> {
        let run = sqlx::query_scalar("SELECT run_id FROM job_admissions WHERE id = $1").bind(&**id);
        let run: String = run.fetch_optional(&mut *db).await?.ok_or_else(|| missing("job", id))?;
        self.lock(db, Space::Run, &run).await?;
        rows::job(db, id).await
    }
}

#[async_trait]
impl Orders for Ledger {
    async fn under_way(&self, id: &JobId) -> Result<Option<Job>> {
        match self.job(id).await {
            Err(error) if error.reason == Reason::NotFound => Ok(None),
            job => Ok(Some(job?).filter(|job| job.started().is_some() && job.ending.is_none())),
        }
    }
}

#[derive(Clone, Copy)]
enum Space {
    Key = 0x6c62_6b79,
    Run = 0x6c62_7275,
}

/// Refuses one more entry where `count` finds the most that there may be.
async fn ensure_room(db: &mut AnyConnection, count: &'static str, of: &str, entries: &str) -> Work {
    if sqlx::query_scalar::<_, i64>(count).bind(of).fetch_one(db).await? >= MAX_ENTRIES {
        return Err(Reason::TooManyEntries
            .error(format!("there are already {MAX_ENTRIES} {entries}"))
            .into());
    }
    Ok(())
}

fn missing(kind: &str, id: &str) -> Error {
    Reason::NotFound.error(format!("there is no {kind} {id}"))
}

fn key_in_use() -> Error {
    Reason::IdempotencyConflict.error("the Idempotency-Key was used for another request")
}
