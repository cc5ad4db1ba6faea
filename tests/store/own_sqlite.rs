//! What is particular to the own store on SQLite.

use std::{fs, os::unix::fs::PermissionsExt};

use leasebox::{
    model::Reason,
    store::{Location, Own, Runs},
};

use crate::{
    fixture::{Fixture, request},
    runs_contract::{OWNER, id},
};

#[tokio::test]
async fn the_files_are_private_and_outlive_the_store_wherever_they_are() {
    let directory = tempfile::tempdir().unwrap();
    let state = directory.path().join("a b?mode=ro#%41/状态");
    let location = Location::Sqlite(state.join("runs.db"));
    let store = Own::open(&location).unwrap();
    let taken = store.take(&id("a"), &request(OWNER)).await.unwrap();
    for file in ["runs.db", "runs.db-wal", "runs.db-shm"] {
        assert_eq!(fs::metadata(state.join(file)).unwrap().permissions().mode() & 0o777, 0o600, "{file}");
    }
    drop(store);
    assert_eq!(Own::open(&location).unwrap().get(&id("a")).await.unwrap().unwrap().row, taken.row);
}

#[tokio::test]
async fn a_file_that_is_no_database_is_reported_without_its_path_and_left_whole() {
    let directory = tempfile::tempdir().unwrap();
    let (notes, text) = (directory.path().join("notes"), "not a database\n".repeat(100));
    fs::write(&notes, &text).unwrap();
    for path in [notes.clone(), notes.join("runs.db"), directory.path().into()] {
        let error = Own::open(&Location::Sqlite(path)).unwrap().check().await.unwrap_err();
        assert_eq!(error.reason, Reason::DatabaseUnavailable);
        assert!(!error.detail.contains('/'), "{error}");
    }
    assert_eq!(fs::read_to_string(notes).unwrap(), text);
}

#[tokio::test]
async fn open_and_recent_runs_come_from_indexes() {
    let own = Fixture::sqlite().await;
    for (rest, index) in [
        ("is_open", "agent_runs_open"),
        ("is_open AND thread_id = 't'", "agent_runs_open"),
        ("NOT is_open ORDER BY ended_at DESC NULLS LAST LIMIT 9", "agent_runs_ended"),
    ] {
        let plan = own.sql(&format!("EXPLAIN QUERY PLAN SELECT * FROM agent_runs WHERE {rest}")).await;
        assert!(plan.contains(index) && !plan.contains("TEMP"), "{plan}");
    }
}
