//! The two grants of authority, admission and start, and their denials.

use sqlx::AnyConnection;

use super::{
    IdempotencyKey, Keyed, Ledger, Space, Work, ensure_room, key_in_use, proposals,
    rows::{self, append_event, decode, encode, now, word},
};
use crate::model::{
    JobId, Problem, ProposalId, Reason, Result, RunId,
    job::{Admission, Decision, Job, Permissions, Proposal, ProposalState, Start, Step, Verdict, cancelled},
};

/// What a run has been given, and has used.
#[derive(Debug)]
pub struct Standing {
    pub permissions: Permissions,
    pub permissions_revision: i64,
    pub calls: u64,
    /// What its finished jobs took, and the whole timeouts of those under way.
    pub millis: u64,
}

impl Ledger {
    /// The verdict that this key already has.
    pub async fn verdict(&self, key: &IdempotencyKey, proposal: &ProposalId) -> Result<Option<Verdict>> {
        self.database.read(|mut db| async move { verdict(&mut db, key, proposal).await }).await
    }

    /// Records what `judge` says, which for an admission is also the charge of one call.
    pub async fn admit(
        &self,
        key: &IdempotencyKey,
        Proposal { proposal_id, run_id, .. }: &Proposal,
        judge: &(impl Fn(ProposalState, &Standing) -> Result<Admission, Problem> + Sync),
    ) -> Result<Keyed<Verdict>> {
        let write = self.database.write(|mut db| async move {
            self.lock(&mut db, Space::Key, &key.0).await?;
            if let Some(value) = verdict(&mut db, key, proposal_id).await? {
                return Ok(Keyed { value, replayed: true });
            }
            self.lock(&mut db, Space::Run, run_id).await?;
            let state = proposals::get(&mut db, proposal_id).await?.state;
            let outcome = judge(state, &standing(&mut db, run_id).await?).map(|it| (JobId::random(), it));
            let id = outcome.as_ref().ok().map(|(id, _)| id.clone());
            if id.is_none() {
                let count = "SELECT count(*) FROM job_admissions WHERE proposal_id = $1";
                ensure_room(&mut db, count, proposal_id, "denials of this proposal").await?;
            }
            let value = Verdict { proposal_id: proposal_id.clone(), outcome };
            sqlx::query(
                "INSERT INTO job_admissions (key_digest, proposal_id, run_id, id, decision, record, at) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
            )
            .bind(&key.0)
            .bind(&**proposal_id)
            .bind(&**run_id)
            .bind(id.as_deref())
            .bind(id.as_ref().map(|_| word(Decision::Approve)))
            .bind(encode(&value))
            .bind(now())
            .execute(&mut *db)
            .await?;
            if let Some(id) = id {
                append_event(&mut db, &id, Step::Admitted).await?;
            }
            Ok(Keyed { value, replayed: false })
        });
        write.await
    }

    /// The job, if this key may start it or is the one that did.
    pub async fn startable(&self, key: &IdempotencyKey, id: &JobId) -> Result<Keyed<Job>> {
        let read = self.database.read(|mut db| async move {
            let job = rows::job(&mut db, id).await?;
            startable(&mut db, key, job).await
        });
        read.await
    }

    /// Records the job's one start, or its refusal, with its event and its hold on the budget.
    pub async fn start(
        &self,
        key: &IdempotencyKey,
        id: &JobId,
        judge: &(impl Fn(&Standing) -> Result<Start> + Sync),
    ) -> Result<Keyed<Job>> {
        let write = self.database.write(|mut db| async move {
            self.lock(&mut db, Space::Key, &key.0).await?;
            let job = self.locked_job(&mut db, id).await?;
            let job = match startable(&mut db, key, job).await? {
                Keyed { value, replayed: false } => value,
                replay => return Ok(replay),
            };
            let start = judge(&standing(&mut db, &job.proposal.run_id).await?).map_err(Problem::from);
            let (step, seconds) =
                start.as_ref().map_or((Step::StartRefused, 0), |it| (Step::Started, it.timeout_seconds));
            append_event(&mut db, id, step).await?;
            sqlx::query(
                "INSERT INTO job_starts (admission_id, key_digest, step, reserved_ms, record) \
                 VALUES ($1, $2, $3, $4, $5)",
            )
            .bind(&**id)
            .bind(&key.0)
            .bind(word(step))
            .bind(i64::from(seconds) * 1000)
            .bind(encode(&start))
            .execute(&mut *db)
            .await?;
            if start.is_ok() {
                let open = sqlx::query("INSERT INTO open_jobs (admission_id) VALUES ($1)");
                open.bind(&**id).execute(&mut *db).await?;
            }
            Ok(Keyed { value: rows::job(&mut db, id).await?, replayed: false })
        });
        write.await
    }
}

async fn verdict(
    db: &mut AnyConnection,
    key: &IdempotencyKey,
    proposal: &ProposalId,
) -> Work<Option<Verdict>> {
    let known = sqlx::query_scalar("SELECT record FROM job_admissions WHERE key_digest = $1").bind(&key.0);
    match known.fetch_optional(db).await?.map(decode::<Verdict>).transpose()? {
        Some(known) if known.proposal_id != *proposal => Err(key_in_use().into()),
        known => Ok(known),
    }
}

async fn startable(db: &mut AnyConnection, key: &IdempotencyKey, job: Job) -> Work<Keyed<Job>> {
    let known = sqlx::query_scalar("SELECT admission_id FROM job_starts WHERE key_digest = $1").bind(&key.0);
    let refusal = match known.fetch_optional(&mut *db).await? {
        // Without a lock, that start may be newer than the read of the job.
        Some::<String>(id) if id == *job.id => {
            return Ok(Keyed { value: rows::job(db, &job.id).await?, replayed: true });
        }
        Some(_) => key_in_use(),
        None => match &job.start {
            Some(Ok(_)) => Reason::AlreadyStarted.error("the job was started under another Idempotency-Key"),
            Some(Err(refusal)) => Reason::from_code(&refusal.reason_code)
                .unwrap_or(Reason::AuthorityChanged)
                .error(&refusal.detail),
            None if job.is_cancelled() => cancelled(),
            None => return Ok(Keyed { value: job, replayed: false }),
        },
    };
    Err(refusal.into())
}

pub async fn standing(db: &mut AnyConnection, run: &RunId) -> Work<Standing> {
    let (permissions_revision, permissions) = proposals::permissions(db, run).await?;
    let spent = sqlx::query_as::<_, (i64, i64)>(
        "SELECT count(*), CAST(coalesce(sum(coalesce(r.charged_ms, s.reserved_ms)), 0) AS bigint) \
         FROM job_admissions a \
         LEFT JOIN job_starts s ON s.admission_id = a.id \
         LEFT JOIN job_receipts r ON r.admission_id = a.id \
         WHERE a.run_id = $1 AND a.id IS NOT NULL",
    );
    let (calls, millis) = spent.bind(&**run).fetch_one(db).await?;
    Ok(Standing { permissions, permissions_revision, calls: calls as u64, millis: millis as u64 })
}
