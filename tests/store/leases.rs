//! One suite for leasebox's own store, run on SQLite and on PostgreSQL.

use std::time::Duration;

use futures::future::join_all;
use leasebox::{
    model::{Chore, Holder, LeaseRequest, Reason, Reason::*, Run},
    store::{Own, Runs},
};

use crate::{
    fixture::{Fixture, request},
    runs_contract::{self, OWNER, Subject, holder, id},
};

type Store = Fixture<Own>;

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        on_both!(sqlite: $($test)*);
        on_both!(postgres: $($test)*);
    };
    ($database:ident: $($test:ident)*) => {
        mod $database {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&super::Store::$database().await).await;
            })*
        }
    };
}

on_both!(
    it_meets_the_contract,
    a_renewal_moves_the_expiry_and_keeps_the_rest,
    a_run_keeps_its_workdir_class_and_thread,
    a_live_lease_is_its_holders_alone,
    a_lapsed_lease_goes_to_a_new_owner_after_cleanup,
    a_request_to_cancel_survives_renewal_and_takeover,
    a_release_keeps_the_first_terminal_status,
    only_the_holder_releases,
    a_run_that_paused_is_taken_again,
    a_thread_waits_for_its_earlier_runs_cleanup,
    a_row_whose_id_is_no_run_id_is_ignored,
    recent_runs_are_the_open_then_the_last_ended,
    of_racing_takers_one_wins,
    of_a_renewal_and_its_lapse_one_wins,
);

impl Store {
    async fn take(&self, run: &str, request: &LeaseRequest) -> Result<Run, Reason> {
        self.store.take(&id(run), request).await.map_err(|error| error.reason)
    }

    async fn release(&self, run: &str, holder: &Holder, status: &str) -> Result<Run, Reason> {
        self.store.release(&id(run), holder, status).await.map_err(|error| error.reason)
    }
}

fn with(field: &str, value: impl Into<serde_json::Value>) -> LeaseRequest {
    let mut json = serde_json::to_value(request(OWNER)).unwrap();
    json[field] = value.into();
    serde_json::from_value(json).unwrap()
}

async fn it_meets_the_contract(own: &Store) {
    runs_contract::any_store(own).await;
    runs_contract::own_store(own).await;
}

async fn a_renewal_moves_the_expiry_and_keeps_the_rest(own: &Store) {
    let first = own.take("a", &with("workdir", "it's/项目")).await.unwrap();
    first.may_execute(&holder()).unwrap();
    assert!(first.remaining.unwrap() <= Duration::from_secs(600));
    let renewed = own.take("a", &with("ttl_seconds", 3600)).await.unwrap();
    assert!(renewed.remaining.unwrap() > Duration::from_secs(3500));
    assert_eq!(renewed.row.workdir.as_deref(), Some("it's/项目"));
    assert_eq!(own.take("a", &with("ttl_seconds", 3601)).await, Err(InvalidRequest));
    assert_eq!(own.get("a").await.row, renewed.row);
}

async fn a_run_keeps_its_workdir_class_and_thread(own: &Store) {
    own.take("bare", &request(OWNER)).await.unwrap();
    for field in ["workdir", "class", "thread_id"] {
        own.take(field, &with(field, "one")).await.unwrap();
        own.take(field, &with(field, "one")).await.unwrap();
        assert_eq!(own.take(field, &with(field, "two")).await, Err(LeaseConflict));
        assert_eq!(own.take("bare", &with(field, "one")).await, Err(LeaseConflict));
    }
    own.take("bare", &with("class", "default")).await.unwrap();
}

async fn a_live_lease_is_its_holders_alone(own: &Store) {
    let taken = own.take("a", &request(OWNER)).await.unwrap();
    assert_eq!(own.take("a", &request("other")).await, Err(OwnerChanged));
    assert_eq!(own.take("a", &with("uid", "eve")).await, Err(UidMismatch));
    assert_eq!(own.get("a").await.row, taken.row);
}

async fn a_lapsed_lease_goes_to_a_new_owner_after_cleanup(own: &Store) {
    own.take("a", &request(OWNER)).await.unwrap();
    own.lapse("a").await;
    for chore in [Chore::RecordLapse, Chore::ConfirmCleanup] {
        assert_eq!(own.take("a", &request(OWNER)).await, Err(LeaseExpired));
        assert_eq!(own.take("a", &request("heir")).await, Err(CleanupPending));
        assert_eq!(own.store.blockers(&id("a"), &request("heir")).await, Ok(vec![id("a")]));
        own.store.complete(&id("a"), chore).await.unwrap();
    }
    assert_eq!(own.take("a", &request(OWNER)).await, Err(LeaseExpired));
    own.take("a", &request("heir")).await.unwrap().may_execute(&request("heir").holder()).unwrap();
    assert_eq!(own.take("a", &request(OWNER)).await, Err(OwnerChanged));
}

async fn a_request_to_cancel_survives_renewal_and_takeover(own: &Store) {
    own.write(&id("a"), "cancel_requested", 600).await;
    assert_eq!(own.take("a", &request(OWNER)).await.unwrap().row.status, "cancel_requested");
    own.lapse("a").await;
    own.settle("a").await;
    assert_eq!(own.take("a", &request("heir")).await.unwrap().row.status, "cancel_requested");
}

async fn a_release_keeps_the_first_terminal_status(own: &Store) {
    own.take("a", &request(OWNER)).await.unwrap();
    own.lapse("a").await;
    let ended = own.release("a", &holder(), "failed").await.unwrap();
    assert_eq!((ended.row.status.as_str(), ended.chore), ("failed", Some(Chore::ConfirmCleanup)));
    own.settle("a").await;
    let again = own.release("a", &holder(), "completed").await.unwrap();
    assert_eq!((again.row.status.as_str(), again.chore), ("failed", None));
    assert_eq!(own.take("a", &request("heir")).await, Err(RunTerminal));
}

async fn only_the_holder_releases(own: &Store) {
    assert_eq!(own.release("a", &holder(), "failed").await, Err(NotFound));
    let taken = own.take("a", &request(OWNER)).await.unwrap();
    assert_eq!(own.release("a", &with("uid", "eve").holder(), "failed").await, Err(UidMismatch));
    assert_eq!(own.release("a", &request("other").holder(), "failed").await, Err(OwnerChanged));
    assert_eq!(own.get("a").await.row, taken.row);
}

async fn a_run_that_paused_is_taken_again(own: &Store) {
    for (status, owner) in [("pending", OWNER), ("yielded", "heir")] {
        own.take(status, &request(OWNER)).await.unwrap();
        own.release(status, &holder(), status).await.unwrap();
        assert_eq!(own.take(status, &request(owner)).await, Err(CleanupPending));
        own.settle(status).await;
        own.take(status, &request(owner)).await.unwrap().may_execute(&request(owner).holder()).unwrap();
    }
    own.write(&id("odd"), "archived", 600).await;
    assert_eq!(own.take("odd", &request(OWNER)).await, Err(NotRunning));
}

async fn a_thread_waits_for_its_earlier_runs_cleanup(own: &Store) {
    let threaded = with("thread_id", "t");
    for run in ["ended", "lapsed", "live"] {
        own.take(run, &threaded).await.unwrap();
    }
    own.release("ended", &holder(), "completed").await.unwrap();
    own.lapse("lapsed").await;
    own.take("live", &threaded).await.expect("a renewal does not wait");
    own.take("elsewhere", &with("thread_id", "u")).await.unwrap();

    let mut blockers = own.store.blockers(&id("next"), &threaded).await.unwrap();
    blockers.sort();
    assert_eq!(blockers, [id("ended"), id("lapsed")]);
    for blocker in blockers {
        assert_eq!(own.take("next", &threaded).await, Err(CleanupPending));
        assert_eq!(own.store.get(&id("next")).await, Ok(None));
        own.settle(&blocker).await;
    }
    own.take("next", &threaded).await.unwrap();
}

async fn a_row_whose_id_is_no_run_id_is_ignored(own: &Store) {
    own.sql("INSERT INTO {runs} (id, uid, status, thread_id, runtime_cleanup_pending) VALUES ('../x', 'u', 'failed', 't', true)")
        .await;
    assert_eq!(own.store.open().await, Ok(vec![]));
    own.take("a", &with("thread_id", "t")).await.unwrap();
}

async fn recent_runs_are_the_open_then_the_last_ended(own: &Store) {
    own.write(&id("never"), "pending", 0).await;
    for run in ["z", "old", "new", "y"] {
        own.take(run, &request(OWNER)).await.unwrap();
    }
    for run in ["old", "new"] {
        own.release(run, &holder(), "completed").await.unwrap();
        own.settle(run).await;
        // Longer than a tick of SQLite's clock.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    for limit in [0, 1, 3, usize::MAX] {
        let runs = own.store.recent(limit).await.unwrap();
        let ids: Vec<_> = runs.iter().map(|run| &*run.id).collect();
        assert_eq!(ids, ["y", "z", "new", "old", "never"][..limit.min(5)]);
    }
}

async fn of_racing_takers_one_wins(own: &Store) {
    let replicas = [own.store.clone(), Own::open(&own.location).unwrap()];
    own.write(&id("lapsed"), "running", -1).await;
    own.settle("lapsed").await;
    for run in ["new-1", "new-2", "new-3", "lapsed"] {
        let takers = replicas.iter().cycle().take(8).enumerate();
        let takes =
            takers.map(async |(n, store)| store.take(&id(run), &request(&format!("taker-{n}"))).await);
        let (won, lost): (Vec<_>, Vec<_>) = join_all(takes).await.into_iter().partition(Result::is_ok);
        assert_eq!(won, [Ok(Run { row: own.get(run).await.row, ..won[0].clone().unwrap() })]);
        assert!(lost.into_iter().all(|take| take.unwrap_err().reason == OwnerChanged));
    }
}

async fn of_a_renewal_and_its_lapse_one_wins(own: &Store) {
    let reconciler = Own::open(&own.location).unwrap();
    // From well after the expiry, through the moment itself, to well before.
    for (round, millis) in [-1000].into_iter().chain(0..20).chain([60_000]).enumerate() {
        let run = format!("run-{round}");
        own.take(&run, &request(OWNER)).await.unwrap();
        let expires = own.in_millis(millis);
        own.sql(&format!("UPDATE {{runs}} SET lease_expires_at = {expires} WHERE id = '{run}'")).await;
        let record = async || reconciler.complete(&id(&run), Chore::RecordLapse).await.unwrap();
        let renewal = request(OWNER);
        let ((), renewed, ()) = tokio::join!(record(), own.take(&run, &renewal), record());
        record().await;

        let after = own.get(&run).await;
        match renewed {
            Ok(_) => assert!(after.may_execute(&holder()).is_ok(), "{after:?}"),
            Err(reason) => assert_eq!((reason, after.chore), (LeaseExpired, Some(Chore::ConfirmCleanup))),
        }
    }
}
