//! An application's own table, followed with nothing but SELECT.
//!
//! Every query is one message of the simple protocol. sqlx ends the transaction between parsing
//! and running even an unnamed statement, and there PgBouncer may switch servers.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, FromRow, PgConnection, postgres::PgRow};
use tokio::{sync::OnceCell, time::Instant};

use super::{Change, Runs, Watched, pool::Pool, postgres, record::Record, table::Table};
use crate::model::{Chore, Reason, Result, Row, Run, RunId};

const POLL_INTERVAL: Duration = Duration::from_millis(400);
const IDS_PER_QUERY: usize = 500;
const CONNECTIONS: usize = 8;

#[derive(Clone)]
pub struct Attached(Arc<Source>);

struct Source {
    pool: Pool<PgConnection>,
    table: Table,
    select: String,
    id_type: OnceCell<IdType>,
}

/// Ids are compared in the column's own type, or its index would go unused.
#[derive(Clone, Copy)]
enum IdType {
    Text,
    Uuid,
    Integer,
}

impl IdType {
    /// Whether a row's id could print as `id`. PostgreSQL fails a query that asks for any other.
    fn admits(self, id: &str) -> bool {
        match self {
            Self::Text => true,
            Self::Uuid => {
                id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                    && id.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f' | '-'))
            }
            Self::Integer => id.parse::<i64>().is_ok_and(|number| number.to_string() == id),
        }
    }

    /// A run id has no quote or backslash to escape.
    fn literal(self, id: &RunId) -> String {
        match self {
            Self::Integer => id.to_string(),
            Self::Text | Self::Uuid => format!("'{id}'"),
        }
    }
}

impl Attached {
    /// Checks how `url` and `table` are written. The database is first asked when it is needed.
    pub fn open(url: &str, table: &str) -> Result<Self> {
        let (_, options) = postgres::parse_url(url)?;
        let table: Table = table.parse()?;
        let select = format!(
            "SELECT id::text, uid::text, status::text, worker_id::text, {} AS expires, {} AS now, \
             runtime_cleanup_pending::int AS cleanup_pending FROM {table}",
            postgres::micros("lease_expires_at"),
            postgres::micros("clock_timestamp()"),
        );
        // PgBouncer turns away a client that sends `extra_float_digits`.
        let options = options.extra_float_digits(None).disable_statement_logging();
        let pool = Pool::new(CONNECTIONS, move || {
            let options = options.clone();
            async move { options.connect().await }.boxed()
        });
        Ok(Self(Arc::new(Source { pool, table, select, id_type: OnceCell::new() })))
    }

    /// What the runs come from, or why they cannot be read.
    pub async fn check(&self) -> Result<String> {
        let source = &*self.0;
        let sql = format!("{} LIMIT 0; SELECT current_setting('server_version')", source.select);
        let version = source.pool.in_time(source.text(&sql).boxed()).await?;
        Ok(format!("attached to {} on PostgreSQL {version}, read only", source.table))
    }

    /// The ids whose rows are not as in `seen`, which is brought up to date. An id that is new
    /// counts, as its row may have changed since its sandbox was made.
    async fn poll(&self, ids: Vec<RunId>, seen: &mut HashMap<RunId, Option<Row>>) -> Result<Vec<Change>> {
        let mut rows: HashMap<_, _> = ids.iter().map(|id| (id.clone(), None)).collect();
        for ids in ids.chunks(IDS_PER_QUERY) {
            rows.extend(self.0.read(ids).await?.into_iter().map(|run| (run.id, Some(run.row))));
        }
        let changed = rows.iter().filter(|(id, row)| seen.get(*id) != Some(*row));
        let changes = changed.map(|(id, _)| Change::Run(id.clone())).collect();
        *seen = rows;
        Ok(changes)
    }
}

impl Source {
    async fn read(&self, ids: &[RunId]) -> Result<Vec<Run>> {
        let read = async {
            let id_type = *self.id_type.get_or_try_init(|| self.find_id_type().boxed()).await?;
            let admitted = ids.iter().filter(|id| id_type.admits(id));
            let literals: Vec<_> = admitted.map(|id| id_type.literal(id)).chain(["NULL".into()]).collect();
            let sql = format!("{} WHERE id IN ({})", self.select, literals.join(", "));
            let read_at = Instant::now();
            let records = self.query::<Record>(&sql).await?;
            Ok(records.into_iter().filter_map(|record| record.into_run(read_at)).collect())
        };
        self.pool.in_time(read.boxed()).await
    }

    async fn find_id_type(&self) -> Result<IdType> {
        // `coalesce` turns a domain into its base type.
        let sql = format!("SELECT pg_typeof(coalesce((SELECT id FROM {} LIMIT 0), NULL))::text", self.table);
        Ok(match self.text(&sql).await?.as_str() {
            "uuid" => IdType::Uuid,
            "smallint" | "integer" | "bigint" => IdType::Integer,
            _ => IdType::Text,
        })
    }

    async fn text(&self, sql: &str) -> Result<String> {
        Ok(self.query::<(String,)>(sql).await?.into_iter().map(|(text,)| text).collect())
    }

    async fn query<T: for<'r> FromRow<'r, PgRow>>(&self, sql: &str) -> Result<Vec<T>> {
        // A server that waits for a lock does not notice that its client gave up, so without a
        // limit they would pile up during the application's migrations. It ends with the message.
        let sql = &format!("SET LOCAL statement_timeout = '2800ms'; {sql}");
        let query = self.pool.run(|mut db| async move {
            let rows = db.fetch_all(AssertSqlSafe(sql.as_str())).await?;
            Ok(rows.iter().map(T::from_row).collect::<sqlx::Result<_>>()?)
        });
        query.await
    }
}

#[async_trait]
impl Runs for Attached {
    async fn get(&self, id: &RunId) -> Result<Option<Run>> {
        let mut runs = self.0.read(std::slice::from_ref(id)).await?;
        // A column that ignores case would let two sandboxes share one lease.
        runs.retain(|run| run.id == *id);
        if runs.len() > 1 {
            let detail = format!("{} has several rows for the run {id}", self.0.table);
            return Err(Reason::DatabaseUnavailable.error(detail));
        }
        Ok(runs.pop())
    }

    async fn open(&self) -> Result<Vec<Run>> {
        Ok(Vec::new())
    }

    /// No chore is ever due.
    async fn complete(&self, _: &RunId, _: Chore) -> Result<()> {
        Ok(())
    }

    fn changes(&self, watched: Watched) -> BoxStream<'static, Change> {
        let state = (self.clone(), watched, HashMap::new());
        let polls = stream::unfold(state, |(store, watched, mut seen)| async move {
            tokio::time::sleep(POLL_INTERVAL).await;
            // A failed poll leaves `seen` as it was, so the next that succeeds misses nothing.
            let changes = store.poll(watched(), &mut seen).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot poll the runs");
                Vec::new()
            });
            Some((stream::iter(changes), (store, watched, seen)))
        });
        polls.flatten().boxed()
    }
}
