//! Databases that are away, and come back.

use std::net::TcpListener;

use futures::future::join_all;
use leasebox::{
    model::{Error, Reason},
    store::{Attached, Change, Location, Own, Runs},
};

use crate::{
    fixture::{APPLICATION_TABLE, PATIENCE, next, request},
    postgres::Postgres,
    runs_contract::{OWNER, id},
};

fn stores(url: &str) -> (Own, Attached) {
    (Own::open(&Location::Postgres(url.into())).unwrap(), Attached::open(url, "agent_runs").unwrap())
}

/// The errors of enough calls at once to use several connections of every pool.
async fn failures((own, attached): &(Own, Attached)) -> Vec<Error> {
    let (run, request) = (id("a"), request(OWNER));
    let calls = (0..4).map(async |_| {
        let (taken, read, followed) =
            tokio::join!(own.take(&run, &request), own.get(&run), attached.get(&run));
        [taken.err(), read.err(), followed.err()]
    });
    let errors = tokio::time::timeout(PATIENCE, join_all(calls)).await.expect("every call ends");
    errors.into_iter().flatten().flatten().collect()
}

async fn assert_unavailable(stores: &(Own, Attached), cause: &str) {
    let errors = failures(stores).await;
    assert_eq!(errors.len(), 12);
    for Error { reason, detail } in errors {
        assert_eq!(reason, Reason::DatabaseUnavailable);
        assert!(detail.contains(cause) && !detail.contains("hunter2") && !detail.contains('/'), "{detail}");
    }
}

#[tokio::test]
async fn an_outage_is_named_and_the_first_call_after_it_succeeds() {
    let cluster = Postgres::start();
    cluster.sql(&cluster.url(), APPLICATION_TABLE);
    cluster.stop();
    let stores = stores(&cluster.url().replace('@', ":hunter2@"));
    assert_unavailable(&stores, "refused").await;
    // The second time, every kept connection is dead.
    for _ in 0..2 {
        cluster.restart();
        assert_eq!(failures(&stores).await, []);
    }
    cluster.freeze();
    assert_unavailable(&stores, "did not answer").await;
    cluster.thaw();
    assert_eq!(failures(&stores).await, []);
    cluster.stop();
    assert_unavailable(&stores, "refused").await;
}

#[tokio::test]
async fn a_listener_says_what_it_may_have_missed() {
    let cluster = Postgres::start();
    let (own, _) = stores(&cluster.url());
    let mut changes = own.changes(Box::new(Vec::new));
    for run in ["before", "after"] {
        assert_eq!(next(&mut changes).await, Change::Missed);
        own.take(&id(run), &request(OWNER)).await.unwrap();
        assert_eq!(next(&mut changes).await, Change::Run(id(run)));
        cluster.restart();
    }
}

#[tokio::test]
async fn a_server_that_never_greets_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let stores = stores(&format!("postgres://u:hunter2@{}/db", silent.local_addr().unwrap()));
    assert_unavailable(&stores, "did not answer").await;
}

#[test]
fn a_malformed_url_is_refused_without_being_quoted() {
    for url in [
        "hunter2",
        "mysql://u:hunter2@127.0.0.1/db",
        "postgres://u:hunter2@127.0.0.1:port/db",
        "postgres://u:hunter2/x@127.0.0.1/db",
        "postgres://u@127.0.0.1/db?ssl=hunter2",
        "postgres://u@127.0.0.1/db?sslpassword=hunter2",
    ] {
        for error in [Own::open(&Location::Postgres(url.into())).err(), Attached::open(url, "runs").err()] {
            let Error { reason, detail } = error.expect(url);
            assert!(reason == Reason::InvalidRequest && !detail.contains("hunter2"), "{detail}");
        }
    }
}
