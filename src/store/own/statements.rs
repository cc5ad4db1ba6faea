//! The SQL about `agent_runs`, written once for both dialects.

use std::sync::Arc;

use sqlx::{
    Any, AnyConnection, AssertSqlSafe, FromRow, Row, SqlSafeStr, SqlStr,
    any::{AnyArguments, AnyRow},
    query::Query,
};
use tokio::time::Instant;

use super::dialect::Dialect;
use crate::{
    model::{Chore, Run, TERMINAL},
    store::record::Record,
};

pub type Bound = Query<'static, Any, AnyArguments>;

pub struct Statement(SqlStr);

impl Statement {
    pub fn query(&self) -> Bound {
        sqlx::query(self.0.clone())
    }
}

pub struct Statements {
    /// id
    pub get: Statement,
    pub open: Statement,
    /// limit
    pub ended: Statement,
    /// thread
    pub open_in_thread: Statement,
    /// id, uid. Locks the row, which is made `pending` if there is none.
    pub lock: Statement,
    /// id, status, owner, seconds, thread, workdir, class
    pub lease: Statement,
    /// id, status
    pub release: Statement,
    /// id
    pub record_lapse: Statement,
    /// id
    pub confirm_cleanup: Statement,
}

impl Statements {
    pub fn new(Dialect { now, second, micros, .. }: &Dialect) -> Self {
        let sql = |text: String| Statement(AssertSqlSafe(Arc::new(text)).into_sql_str());
        let active = "status IN ('running', 'cancel_requested')";
        let unrecorded = "lease_expires_at IS NOT NULL AND lease_expires_at IS DISTINCT FROM recorded_lapse";
        let columns = format!(
            "id, uid, status, worker_id, thread_id, workdir, class, {} AS expires, {} AS now, \
             CAST(runtime_cleanup_pending AS integer) AS cleanup_pending, \
             CAST(is_open AS integer) AS is_open",
            micros("lease_expires_at"),
            micros(now),
        );
        let select = |rest: &str| sql(format!("SELECT {columns} FROM agent_runs WHERE {rest}"));
        let end = format!("runtime_cleanup_pending = true, ended_at = {now}");
        Self {
            get: select("id = $1"),
            open: select("is_open"),
            ended: select("NOT is_open ORDER BY ended_at DESC NULLS LAST LIMIT $1"),
            open_in_thread: select("is_open AND thread_id = $1"),
            lock: sql("INSERT INTO agent_runs (id, uid, status) VALUES ($1, $2, 'pending') \
                       ON CONFLICT (id) DO UPDATE SET uid = excluded.uid WHERE false"
                .into()),
            lease: sql(format!(
                "UPDATE agent_runs SET status = $2, worker_id = $3, lease_expires_at = {now} + $4 * {second}, \
                 thread_id = coalesce(thread_id, $5), workdir = coalesce(workdir, $6), \
                 class = coalesce(class, $7) WHERE id = $1 RETURNING {columns}"
            )),
            release: sql(format!(
                "UPDATE agent_runs SET status = $2, {end} WHERE id = $1 AND status NOT IN ($2, '{}')",
                TERMINAL.join("', '"),
            )),
            record_lapse: sql(format!(
                "UPDATE agent_runs SET recorded_lapse = lease_expires_at, {end} \
                 WHERE id = $1 AND {active} AND {unrecorded} AND lease_expires_at <= {now}"
            )),
            confirm_cleanup: sql("UPDATE agent_runs SET runtime_cleanup_pending = false \
                                  WHERE id = $1 AND runtime_cleanup_pending"
                .into()),
        }
    }
}

/// The runs that `query` yields, without the rows whose id is no run id.
pub async fn fetch(db: &mut AnyConnection, query: Bound) -> sqlx::Result<Vec<Run>> {
    let read_at = Instant::now();
    let rows = query.fetch_all(db).await?;
    rows.iter().filter_map(|row| decode(row, read_at).transpose()).collect()
}

fn decode(row: &AnyRow, read_at: Instant) -> sqlx::Result<Option<Run>> {
    let is_open = row.try_get::<i32, _>("is_open")? != 0;
    Ok(Record::from_row(row)?.into_run(read_at).map(|mut run| {
        if !is_open {
            // A recorded lapse stands, even if the clock is set back.
            run.remaining = None;
        } else if run.row.runtime_cleanup_pending {
            run.chore = Some(Chore::ConfirmCleanup);
        } else if run.remaining.is_none() {
            run.chore = Some(Chore::RecordLapse);
        }
        run
    }))
}
