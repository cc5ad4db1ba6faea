//! The stores, against real SQLite, PostgreSQL and PgBouncer.

#[path = "../support/postgres.rs"]
mod postgres;

use leasebox::{model::*, store::*};

#[tokio::test]
async fn a_lease_is_taken_and_released_on_both_databases() {
    let (cluster, directory) = (postgres::Postgres::start(), tempfile::tempdir().unwrap());
    for location in [Location::Sqlite(directory.path().join("a.db")), Location::Postgres(cluster.url())] {
        let store = Own::open(&location).unwrap();
        let id: RunId = "a".parse().unwrap();
        let request: LeaseRequest =
            serde_json::from_str(r#"{"uid":"u","owner":"o","thread_id":"t"}"#).unwrap();
        let (own, run, lease) = (store.clone(), id.clone(), request.clone());
        tokio::spawn(async move {
            own.check().await.unwrap();
            own.blockers(&run, &lease).await.unwrap();
            own.take(&run, &lease).await.unwrap().may_execute(&lease.holder()).unwrap();
            own.release(&run, &lease.holder(), "completed").await.unwrap();
            assert_eq!(own.recent(5).await.unwrap()[0].chore, Some(Chore::ConfirmCleanup));
        })
        .await
        .unwrap();
        store.complete(&id, Chore::ConfirmCleanup).await.unwrap();
        assert_eq!(store.open().await.unwrap(), []);
    }
}
