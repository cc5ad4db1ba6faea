//! Records to rows, and rows to jobs.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    Any, AnyConnection, AssertSqlSafe, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use super::{Work, missing};
use crate::model::{
    JobId, Reason, Result, Timestamp,
    job::{Job, JobEvent, Page, Step, Verdict},
};

const JOBS: &str = "
    SELECT p.record, a.record, s.record, l.sandbox_id, e.record, r.record,
           (SELECT string_agg(step || ' ' || at, ',') FROM job_events WHERE admission_id = a.id)
    FROM job_admissions a
    JOIN job_proposals p ON p.id = a.proposal_id
    LEFT JOIN job_starts s ON s.admission_id = a.id
    LEFT JOIN job_launches l ON l.admission_id = a.id
    LEFT JOIN job_endings e ON e.admission_id = a.id
    LEFT JOIN job_receipts r ON r.admission_id = a.id";

pub async fn job(db: &mut AnyConnection, id: &JobId) -> Work<Job> {
    let query = sqlx::query(AssertSqlSafe(format!("{JOBS} WHERE a.id = $1"))).bind(&**id);
    read_job(&query.fetch_optional(db).await?.ok_or_else(|| missing("job", id))?)
}

pub async fn jobs(db: &mut AnyConnection, page: &Page) -> Work<Vec<Job>> {
    let query = paged(&format!("{JOBS} WHERE a.id IS NOT NULL"), "a", "r.admission_id IS NULL", page)?;
    query.fetch_all(db).await?.iter().map(read_job).collect()
}

/// One page of `select`, which ends in a condition, by the run and time of `table`.
pub fn paged(
    select: &str,
    table: &str,
    pending: &str,
    page: &Page,
) -> Result<Query<'static, Any, AnyArguments>> {
    let limit = page.limit.unwrap_or(100);
    if !(1..=200).contains(&limit) {
        return Err(Reason::InvalidRequest.error("limit must be from 1 to 200"));
    }
    let of_run = if page.run_id.is_some() { format!("{table}.run_id = $3") } else { "$3 = ''".into() };
    let pending = if page.pending == Some(true) { pending } else { "true" };
    let sql = format!("{select} AND {of_run} AND {pending} ORDER BY {table}.at DESC LIMIT $1 OFFSET $2");
    let query = sqlx::query(AssertSqlSafe(sql)).bind(i64::from(limit));
    Ok(query.bind(i64::from(page.offset.unwrap_or(0))).bind(page.run_id.as_deref().unwrap_or_default()))
}

pub async fn append_event(db: &mut AnyConnection, id: &JobId, step: Step) -> Work {
    let append = sqlx::query("INSERT INTO job_events (admission_id, step, at) VALUES ($1, $2, $3)");
    append.bind(&**id).bind(word(step)).bind(now()).execute(db).await?;
    Ok(())
}

fn read_job(row: &AnyRow) -> Work<Job> {
    let verdict: Verdict = decode(row.try_get(1)?)?;
    let (id, admission) = verdict.outcome.map_err(unreadable)?;
    let events = row.try_get::<String, _>(6)?;
    let mut events = events.split(',').map(read_event).collect::<Result<Vec<_>>>()?;
    events.sort_by_key(|event| (event.at, event.step));
    Ok(Job {
        id,
        proposal: decode(row.try_get(0)?)?,
        admission,
        start: optional(row, 2)?,
        sandbox_id: row.try_get(3)?,
        ending: optional(row, 4)?,
        receipt: optional(row, 5)?,
        events,
    })
}

fn read_event(text: &str) -> Result<JobEvent> {
    let (step, at) = text.split_once(' ').unwrap_or_default();
    Ok(JobEvent { step: from_word(step)?, at: time(at.parse().map_err(unreadable)?)? })
}

fn optional<T: DeserializeOwned>(row: &AnyRow, column: usize) -> Work<Option<T>> {
    Ok(row.try_get::<Option<String>, _>(column)?.map(decode).transpose()?)
}

pub fn encode(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("a record is plain data")
}

pub fn decode<T: DeserializeOwned>(record: String) -> Result<T> {
    serde_json::from_str(&record).map_err(unreadable)
}

/// A variant's name, as the API spells it.
pub fn word(variant: impl Serialize) -> String {
    encode(&variant).replace('"', "")
}

pub fn from_word<T: DeserializeOwned>(word: &str) -> Result<T> {
    serde_json::from_value(word.into()).map_err(unreadable)
}

pub fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

pub fn time(micros: i64) -> Result<Timestamp> {
    Timestamp::from_microsecond(micros).map_err(unreadable)
}

/// The cause is dropped, as it may quote a command.
fn unreadable<Cause>(_: Cause) -> crate::model::Error {
    Reason::Internal.error("the ledger holds a record that cannot be read")
}
