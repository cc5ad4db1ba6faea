//! What is particular to the own store on PostgreSQL: replicas, and workers that write the table.

use std::time::Duration;

use futures::future::try_join_all;
use leasebox::{
    model::{Chore, Reason},
    store::{Change, Location, Own, Runs},
};
use sqlx::{Connection, Executor, PgConnection};

use crate::{
    fixture::{CLUSTER, Fixture, eventually, next, request},
    runs_contract::{OWNER, Subject, id},
};

#[tokio::test]
async fn replicas_that_start_at_once_migrate_once_and_only_in_their_schema() {
    let url = CLUSTER.create_database();
    let replicas: Vec<_> = (0..6).map(|_| Own::open(&Location::Postgres(url.clone())).unwrap()).collect();
    try_join_all(replicas.iter().map(Own::check)).await.unwrap();
    let schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE schemaname IN ('public', 'leasebox')";
    assert_eq!(CLUSTER.sql(&url, schemas), "leasebox");
}

#[tokio::test]
async fn a_role_that_owns_only_the_schema_is_enough() {
    let url = CLUSTER.create_database();
    CLUSTER.sql(&url, "CREATE ROLE tenant LOGIN; CREATE SCHEMA leasebox AUTHORIZATION tenant");
    let store = Own::open(&Location::Postgres(url.replace("postgres@", "tenant@"))).unwrap();
    store.take(&id("a"), &request(OWNER)).await.unwrap();
}

#[tokio::test]
async fn each_write_of_a_worker_is_announced() {
    let own = Fixture::postgres().await;
    let mut changes = own.store.changes(Box::new(Vec::new));
    assert_eq!(next(&mut changes).await, Change::Missed);
    own.sql("INSERT INTO {runs} (id, uid, status) VALUES ('', 'u', 'x'), ('a b', 'u', 'x'), (repeat('a', 9000), 'u', 'x')")
        .await;
    own.write(&id("a"), "running", 600).await;
    own.write(&id("a"), "completed", 600).await;
    own.delete(&id("a")).await;
    own.sql("TRUNCATE {runs}").await;
    for expected in [Change::Run(id("a")), Change::Run(id("a")), Change::Run(id("a")), Change::Missed] {
        assert_eq!(next(&mut changes).await, expected);
    }
}

#[tokio::test]
async fn a_run_that_a_worker_ends_awaits_cleanup() {
    let own = Fixture::postgres().await;
    for (from, to, chore) in [
        ("running", "completed", Some(Chore::ConfirmCleanup)),
        ("cancel_requested", "yielded", Some(Chore::ConfirmCleanup)),
        ("running", "cancel_requested", None),
        ("pending", "cancelled", None),
    ] {
        own.write(&id(to), from, 600).await;
        own.write(&id(to), to, 600).await;
        assert_eq!(own.get(to).await.chore, chore, "{from} to {to}");
    }
}

#[tokio::test]
async fn a_renewal_that_waited_for_the_row_sees_the_lapse() {
    let own = Fixture::postgres().await;
    own.write(&id("a"), "running", 600).await;
    let mut worker = PgConnection::connect(own.url()).await.unwrap();
    worker.execute("BEGIN; SELECT FROM leasebox.agent_runs FOR UPDATE").await.unwrap();
    let lapse = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually(async || own.sql(waiting).await == "1").await;
        own.get("a").await.lease().expect("a read does not wait for the lock");
        worker
            .execute("UPDATE leasebox.agent_runs SET lease_expires_at = clock_timestamp(); COMMIT")
            .await
            .unwrap();
    };
    let (run, renewal) = (id("a"), request(OWNER));
    let (renewed, ()) = tokio::join!(own.store.take(&run, &renewal), lapse);
    assert_eq!(renewed.unwrap_err().reason, Reason::LeaseExpired);
}

#[tokio::test]
async fn a_lease_is_read_finer_than_milliseconds() {
    let own = Fixture::postgres().await;
    own.write(&id("a"), "running", 600).await;
    let run = id("a");
    let reads = try_join_all((0..8).map(|_| own.store.get(&run))).await.unwrap();
    let left: Vec<Duration> = reads.into_iter().map(|run| run.unwrap().remaining.unwrap()).collect();
    assert!(left.iter().any(|left| left.subsec_micros() % 1000 != 0), "{left:?}");
}

#[tokio::test]
async fn finished_rows_are_not_read() {
    let mut own = Fixture::postgres().await;
    own.sql(
        "SET session_replication_role = replica;
         INSERT INTO {runs} (id, uid, status, thread_id, lease_expires_at, recorded_lapse)
         SELECT n, 'u', (ARRAY['completed', 'running'])[n % 2 + 1], 't', now(), now() FROM generate_series(1, 50000) n;
         ANALYZE {runs}",
    )
    .await;
    // Closes its connections.
    own.store = Own::open(&own.location).unwrap();
    let read = own.rows_read(async {
        let store = Own::open(&own.location).unwrap();
        let mut threaded = request(OWNER);
        threaded.thread_id = "t".parse().ok();
        store.take(&id("a"), &threaded).await.unwrap();
        assert_eq!(store.open().await.unwrap().len(), 1);
        assert_eq!(store.recent(10).await.unwrap().len(), 10);
    });
    let read = read.await;
    assert!((10..100).contains(&read), "{read}");
}
