//! A row as every store selects it, and the [`Run`] that it means.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Row, Run, Timestamp};

/// Times are microseconds since 1970 and flags are integers, which all databases can give.
#[derive(sqlx::FromRow)]
pub struct Record {
    id: String,
    uid: Option<String>,
    status: Option<String>,
    worker_id: Option<String>,
    expires: Option<i64>,
    now: i64,
    cleanup_pending: Option<i32>,
    #[sqlx(default)]
    thread_id: Option<String>,
    #[sqlx(default)]
    workdir: Option<String>,
    #[sqlx(default)]
    class: Option<String>,
}

impl Record {
    /// The run, with no chore. `None` if its id is no [`RunId`](crate::model::RunId).
    pub fn into_run(self, read_at: Instant) -> Option<Run> {
        let left = self.expires.map(|expires| expires.saturating_sub(self.now));
        Some(Run {
            id: self.id.parse().ok()?,
            read_at,
            remaining: left.filter(|left| *left > 0).map(|left| Duration::from_micros(left.unsigned_abs())),
            chore: None,
            row: Row {
                uid: self.uid.unwrap_or_default(),
                status: self.status.unwrap_or_default(),
                owner: self.worker_id,
                lease_expires_at: self.expires.and_then(|micros| Timestamp::from_microsecond(micros).ok()),
                runtime_cleanup_pending: self.cleanup_pending.is_some_and(|flag| flag != 0),
                thread_id: self.thread_id,
                workdir: self.workdir,
                class: self.class,
            },
        })
    }
}
