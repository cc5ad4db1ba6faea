//! Following an application's table, whatever its shape.

use std::time::Duration;

use leasebox::{
    model::{Reason, Removal, Timestamp},
    store::{Attached, Change, Runs},
};

use crate::{
    fixture::{APPLICATION_TABLE, CLUSTER, Fixture, next},
    runs_contract::{self, Subject, holder, id},
};

#[tokio::test]
async fn it_meets_the_contract_with_a_role_that_only_selects() {
    let attached = Fixture::attached(APPLICATION_TABLE);
    runs_contract::any_store(&attached).await;
    assert!(attached.store.check().await.unwrap().contains("agent_runs"));
    assert_eq!(attached.store.open().await, Ok(vec![]));
}

#[tokio::test]
async fn both_timestamp_types_mean_the_same_in_every_time_zone() {
    for (kind, zone) in
        [("timestamp", "Asia/Shanghai"), ("timestamp", "America/Lima"), ("timestamptz", "Asia/Kathmandu")]
    {
        // The view sets the zone itself, as a pooler that ignores the client's would.
        let attached = Fixture::attached(&format!(
            "CREATE TABLE runs (id text, expires {kind}); SET TimeZone = UTC;
             INSERT INTO runs VALUES ('fixed', '2031-02-03 04:05:06.789012'), ('soon', now() + '10 min');
             CREATE VIEW agent_runs AS SELECT id, 'u' AS uid, 'running' AS status, 'w' AS worker_id,
                 expires AS lease_expires_at, false AS runtime_cleanup_pending
             FROM runs WHERE set_config('TimeZone', '{zone}', false) <> ''"
        ));
        let expected: Timestamp = "2031-02-03T04:05:06.789012Z".parse().unwrap();
        assert_eq!(attached.get("fixed").await.row.lease_expires_at, Some(expected));
        let left = attached.get("soon").await.remaining.unwrap();
        assert!(
            (Duration::from_secs(400)..Duration::from_secs(600)).contains(&left),
            "{kind} {zone}: {left:?}"
        );
    }
}

#[tokio::test]
async fn an_id_of_any_type_is_found_by_its_one_spelling() {
    let uuid = "0a1b2c3d-0000-4000-8000-00000000abcd";
    for (kind, run) in [("text", "abc"), ("char(8)", "abc"), ("uuid", uuid), ("key", uuid), ("int", "42")] {
        let table = APPLICATION_TABLE.replace("varchar(64)", kind).replace("status varchar", "status state");
        let attached = Fixture::attached(&format!(
            "CREATE DOMAIN key AS uuid; CREATE TYPE state AS ENUM ('running', 'failed'); {table}"
        ));
        attached.write(&id(run), "running", 600).await;
        attached.get(run).await.may_execute(&holder()).unwrap();
        for other in ["ABC", "042", "99999999999", &uuid.to_uppercase(), &uuid.replace('-', "")] {
            assert_eq!(attached.store.get(&id(other)).await, Ok(None), "{kind} {other}");
        }
    }
}

#[tokio::test]
async fn nulls_and_infinities_are_read() {
    let attached = Fixture::attached(APPLICATION_TABLE);
    attached
        .sql(
            "INSERT INTO agent_runs VALUES ('bare'); INSERT INTO agent_runs VALUES
             ('none', 'u', 'running', 'w', NULL, NULL), ('never', 'u', 'running', 'w', '-infinity', false),
             ('ever', 'u', 'running', 'w', 'infinity', true)",
        )
        .await;
    assert_eq!(attached.get("bare").await.lease(), Err(Removal::NotRunning));
    assert_eq!(attached.get("none").await.lease(), Err(Removal::LeaseExpired));
    assert_eq!(attached.get("never").await.lease(), Err(Removal::LeaseExpired));
    let ever = attached.get("ever").await;
    assert!(ever.lease().is_ok() && ever.row.runtime_cleanup_pending && ever.chore.is_none());
}

#[tokio::test]
async fn a_table_is_named_as_in_sql_and_its_name_stays_a_name() {
    let url = CLUSTER.create_database();
    let odd = r#"app."Runs.""; --""#;
    CLUSTER
        .sql(&url, &format!("CREATE SCHEMA app; {APPLICATION_TABLE}; CREATE VIEW {odd} AS TABLE agent_runs"));
    for name in ["agent_runs", "Public.AGENT_RUNS\n", odd] {
        Attached::open(&url, name).unwrap().check().await.unwrap();
    }
    for name in ["", "a.", "a.b.c", "a b", "a;b", "\"", "\"a\"b\"", "\"\"", "\"a\0\"", &"a".repeat(64)] {
        assert_eq!(
            Attached::open(&url, name).err().map(|error| error.reason),
            Some(Reason::InvalidRequest),
            "{name}"
        );
    }
}

#[tokio::test]
async fn what_is_missing_is_named_until_it_is_there() {
    let url = CLUSTER.create_database();
    let store = Attached::open(&url, "agent_runs").unwrap();
    for (missing, repair) in [
        ("agent_runs", &*APPLICATION_TABLE.replace("worker_id", "worker")),
        ("worker_id", "ALTER TABLE agent_runs RENAME worker TO worker_id"),
    ] {
        for error in [store.check().await.unwrap_err(), store.get(&id("a")).await.unwrap_err()] {
            assert_eq!(error.reason, Reason::DatabaseUnavailable);
            assert!(error.detail.contains(&format!("\"{missing}\" does not exist")), "{error}");
        }
        CLUSTER.sql(&url, repair);
    }
    assert_eq!(store.get(&id("a")).await, Ok(None));
}

#[tokio::test]
async fn a_run_with_two_rows_is_an_error() {
    let attached = Fixture::attached(&APPLICATION_TABLE.replace("PRIMARY KEY", ""));
    attached.sql("INSERT INTO agent_runs VALUES ('a'), ('a')").await;
    assert!(attached.store.get(&id("a")).await.unwrap_err().detail.contains("several rows"));
}

#[tokio::test]
async fn only_watched_rows_that_differ_are_announced() {
    let attached = Fixture::attached(APPLICATION_TABLE);
    let (a, b) = (id("a"), id("b"));
    attached.write(&a, "running", 600).await;
    attached.write(&b, "running", 600).await;
    let mut changes = attached.store.changes(Box::new(|| vec![id("a"), id("b")]));
    let first = [next(&mut changes).await, next(&mut changes).await];
    assert!(first.contains(&Change::Run(a.clone())) && first.contains(&Change::Run(b.clone())));

    for run in [&a, &b, &a] {
        attached.write(&id("unwatched"), "running", 600).await;
        attached.write(run, "running", 900).await;
        assert_eq!(next(&mut changes).await, Change::Run(run.clone()));
    }
    attached.set_broken(true).await;
    let failing = tokio::time::timeout(Duration::from_secs(1), next(&mut changes));
    assert!(failing.await.is_err(), "a failed poll is no change");
    attached.delete(&b).await;
    attached.set_broken(false).await;
    assert_eq!(next(&mut changes).await, Change::Run(b));
}

#[tokio::test]
async fn a_million_finished_rows_are_not_read() {
    let attached = Fixture::attached(&APPLICATION_TABLE.replace("PRIMARY KEY", ""));
    attached
        .sql(
            "INSERT INTO agent_runs SELECT n, 'u', 'completed' FROM generate_series(1, 1000000) n;
             ALTER TABLE agent_runs ADD PRIMARY KEY (id); ANALYZE agent_runs",
        )
        .await;
    let read = attached.rows_read(async {
        let store = Attached::open(attached.url(), "agent_runs").unwrap();
        store.check().await.unwrap();
        assert!(store.get(&id("777777")).await.unwrap().is_some());
        next(&mut store.changes(Box::new(|| (1..=1200).map(|n| id(&n.to_string())).collect()))).await;
    });
    assert_eq!(read.await, 1 + 1200);
}
