//! A job after its start: the launch, cancellations, the ending and the one receipt.

use sqlx::AnyConnection;

use super::{
    IdempotencyKey, Keyed, Ledger, Space, Standing, Work,
    admissions::standing,
    blobs, ensure_room, key_in_use,
    rows::{self, append_event, decode, encode, from_word, now, word},
};
use crate::model::{
    JobId, Problem, Reason, Result,
    job::{Job, Outcome, Receipt, Start, Step, cancelled},
};

/// A job that was started and has no receipt.
#[derive(Debug)]
pub struct OpenJob {
    pub id: JobId,
    pub start: Start,
    pub is_cancelled: bool,
}

impl Ledger {
    /// Binds the job to the one container that it may run in. Refused if it is no longer to run.
    pub async fn launch(&self, id: &JobId, sandbox_id: &str) -> Result<()> {
        let write = self.database.write(|mut db| async move {
            let job = self.locked_job(&mut db, id).await?;
            if job.is_cancelled() {
                return Err(cancelled().into());
            }
            if job.ending.is_some() || job.sandbox_id.as_ref().is_some_and(|known| known != sandbox_id) {
                return Err(Reason::JobInterrupted.error("the job can no longer be launched").into());
            }
            if job.sandbox_id.is_none() {
                append_event(&mut db, id, Step::Launched).await?;
                let append =
                    sqlx::query("INSERT INTO job_launches (admission_id, sandbox_id) VALUES ($1, $2)");
                append.bind(&**id).bind(sandbox_id).execute(&mut *db).await?;
            }
            Ok(())
        });
        write.await
    }

    /// Stores the cancellation. A job that was never started has its receipt at once.
    pub async fn cancel(&self, key: &IdempotencyKey, id: &JobId) -> Result<Keyed<Job>> {
        let write = self.database.write(|mut db| async move {
            self.lock(&mut db, Space::Key, &key.0).await?;
            let job = self.locked_job(&mut db, id).await?;
            let known =
                sqlx::query_scalar("SELECT admission_id FROM job_cancellations WHERE key_digest = $1");
            match known.bind(&key.0).fetch_optional(&mut *db).await? {
                Some::<String>(known) if known == **id => return Ok(Keyed { value: job, replayed: true }),
                Some(_) => return Err(key_in_use().into()),
                None => {}
            }
            let count = "SELECT count(*) FROM job_cancellations WHERE admission_id = $1";
            ensure_room(&mut db, count, id, "cancellations of this job").await?;
            let append = "INSERT INTO job_cancellations (key_digest, admission_id, at) VALUES ($1, $2, $3)";
            sqlx::query(append).bind(&key.0).bind(&**id).bind(now()).execute(&mut *db).await?;
            if job.receipt.is_none() && !job.is_cancelled() {
                append_event(&mut db, id, Step::CancelRequested).await?;
                if job.started().is_none() {
                    append_receipt(&mut db, id, &Receipt::empty(Outcome::Cancelled).cancelled()).await?;
                }
            }
            Ok(Keyed { value: rows::job(&mut db, id).await?, replayed: false })
        });
        write.await
    }

    /// Keeps what only the container knew, so that the container can go. The first ending stands.
    pub async fn end(&self, id: &JobId, ending: &Receipt, logs: [&[u8]; 2]) -> Result<()> {
        let write = self.database.write(|mut db| async move {
            if self.locked_job(&mut db, id).await?.ending.is_none() {
                append_event(&mut db, id, Step::Ended).await?;
                let append = sqlx::query("INSERT INTO job_endings (admission_id, record) VALUES ($1, $2)");
                append.bind(&**id).bind(encode(ending)).execute(&mut *db).await?;
                blobs::put_logs(&mut db, id, logs).await?;
            }
            Ok(())
        });
        write.await
    }

    /// Turns the ending into the receipt, which commits the artifacts. Call it once the container
    /// is gone. A cancellation that was stored first, or a refusal by `judge`, commits none.
    pub async fn finish(&self, id: &JobId, judge: &(impl Fn(&Standing) -> Result<()> + Sync)) -> Result<()> {
        let write = self.database.write(|mut db| async move {
            let job = self.locked_job(&mut db, id).await?;
            let Some(ending) = job.ending.clone().filter(|_| job.receipt.is_none()) else { return Ok(()) };
            let receipt = match judge(&standing(&mut db, &job.proposal.run_id).await?) {
                _ if job.is_cancelled() => ending.cancelled(),
                Err(why) if ending.conclusion.output_withheld.is_none() => ending.withholding(why),
                _ => ending,
            };
            if receipt.artifacts.is_empty() {
                blobs::drop_staged(&mut db, id).await?;
            }
            append_receipt(&mut db, id, &receipt).await
        });
        write.await
    }

    pub async fn open_jobs(&self) -> Result<Vec<OpenJob>> {
        let read = self.database.read(|mut db| async move {
            let rows = sqlx::query_as::<_, (String, String, i64)>(
                "SELECT o.admission_id, \
                     (SELECT record FROM job_starts WHERE admission_id = o.admission_id), \
                     (SELECT count(*) FROM job_cancellations WHERE admission_id = o.admission_id) \
                 FROM open_jobs o",
            );
            let mut open = Vec::new();
            for (id, start, cancellations) in rows.fetch_all(&mut *db).await? {
                if let Ok(start) = decode::<Result<Start, Problem>>(start)? {
                    open.push(OpenJob { id: from_word(&id)?, start, is_cancelled: cancellations > 0 });
                }
            }
            Ok(open)
        });
        read.await
    }
}

async fn append_receipt(db: &mut AnyConnection, id: &JobId, receipt: &Receipt) -> Work {
    append_event(db, id, Step::Finished).await?;
    sqlx::query(
        "INSERT INTO job_receipts (admission_id, outcome, cleanup_complete, charged_ms, record) \
         VALUES ($1, $2, true, $3, $4)",
    )
    .bind(&**id)
    .bind(word(receipt.conclusion.outcome))
    .bind(receipt.conclusion.duration_ms.cast_signed())
    .bind(encode(receipt))
    .execute(&mut *db)
    .await?;
    sqlx::query("DELETE FROM open_jobs WHERE admission_id = $1").bind(&**id).execute(db).await?;
    Ok(())
}
