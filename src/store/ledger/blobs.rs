//! The bytes of logs and artifacts. A file is staged under its hash, and only a receipt that lists
//! it makes it an artifact.

use std::time::Duration;

use sqlx::AnyConnection;

use super::{Ledger, Work, rows::now};
use crate::model::{JobId, Reason, Result, job::Artifact, sha256_hex};

const LOGS: [&str; 2] = ["stdout", "stderr"];

impl Ledger {
    /// Stores a file, and returns once what was stored has been read again and has the same hash.
    pub async fn stage(&self, id: &JobId, path: String, content: &[u8]) -> Result<Artifact> {
        let artifact = Artifact { path, size: content.len() as u64, sha256: sha256_hex(content) };
        let name = &artifact.sha256;
        self.database.write(|mut db| async move { put(&mut db, id, name, content).await }).await?;
        self.artifact(id, &artifact).await.map(|_| artifact)
    }

    /// Never other bytes than those that were hashed.
    pub async fn artifact(&self, id: &JobId, artifact: &Artifact) -> Result<Vec<u8>> {
        let content = self.blob(id, &artifact.sha256).await?;
        if sha256_hex(&content) != artifact.sha256 {
            return Err(
                Reason::OutputCorrupt.error("the stored file does not have the hash that it was read with")
            );
        }
        Ok(content)
    }

    /// Stdout and stderr of a job that has ended.
    pub async fn logs(&self, id: &JobId) -> Result<[Vec<u8>; 2]> {
        Ok([self.blob(id, LOGS[0]).await?, self.blob(id, LOGS[1]).await?])
    }

    /// Deletes the blobs of one finished job that has any older than `retention`, and says whether
    /// it found one.
    pub async fn expire(&self, retention: Duration) -> Result<bool> {
        const DUE: &str = "SELECT admission_id FROM output_blobs \
             WHERE at < $1 AND admission_id NOT IN (SELECT admission_id FROM open_jobs) LIMIT 1";
        let before = now() - retention.as_micros() as i64;
        let due = self.database.read(|mut db| async move {
            Ok(sqlx::query_scalar::<_, String>(DUE).bind(before).fetch_optional(&mut *db).await?)
        });
        let Some(id) = &due.await? else { return Ok(false) };
        let delete = self.database.write(|mut db| async move {
            sqlx::query("DELETE FROM output_blobs WHERE admission_id = $1")
                .bind(id)
                .execute(&mut *db)
                .await?;
            Ok(true)
        });
        delete.await
    }

    async fn blob(&self, id: &JobId, name: &str) -> Result<Vec<u8>> {
        let read = self.database.read(|mut db| async move {
            let query =
                sqlx::query_scalar("SELECT content FROM output_blobs WHERE admission_id = $1 AND name = $2");
            Ok(query.bind(&**id).bind(name).fetch_optional(&mut *db).await?)
        });
        read.await?.ok_or_else(|| Reason::OutputExpired.error("the job's output is past its retention"))
    }
}

pub async fn put_logs(db: &mut AnyConnection, id: &JobId, logs: [&[u8]; 2]) -> Work {
    for (name, log) in LOGS.into_iter().zip(logs) {
        put(db, id, name, log).await?;
    }
    Ok(())
}

pub async fn drop_staged(db: &mut AnyConnection, id: &JobId) -> Work {
    let delete = sqlx::query("DELETE FROM output_blobs WHERE admission_id = $1 AND name NOT IN ($2, $3)");
    delete.bind(&**id).bind(LOGS[0]).bind(LOGS[1]).execute(db).await?;
    Ok(())
}

async fn put(db: &mut AnyConnection, id: &JobId, name: &str, content: &[u8]) -> Work {
    let insert = sqlx::query(
        "INSERT INTO output_blobs (admission_id, name, at, content) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
    );
    insert.bind(&**id).bind(name).bind(now()).bind(content).execute(db).await?;
    Ok(())
}
