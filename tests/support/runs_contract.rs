//! What every [`Runs`] must do, real or simulated. Implement [`Subject`], then call
//! [`any_store`], and [`own_store`] if it has chores.

// Each test binary uses a different part.
#![allow(dead_code)]

use std::time::Duration;

use leasebox::{
    model::{Chore, Holder, Reason, Removal, Run, RunId},
    store::Runs,
};
use tokio::time::Instant;

pub const UID: &str = "ada";
pub const OWNER: &str = "worker-1";

/// A store, and the hand of the worker that writes its table.
pub trait Subject {
    fn runs(&self) -> &dyn Runs;

    /// Makes the run's row, for [`UID`] and [`OWNER`] with no cleanup pending, or sets the status
    /// and lease of the one there is. The lease ends `seconds` from now, which may be negative.
    async fn write(&self, id: &RunId, status: &str, seconds: i32);

    async fn delete(&self, id: &RunId);

    /// Makes reads fail, or work again.
    async fn set_broken(&self, broken: bool);
}

pub fn id(text: &str) -> RunId {
    text.parse().unwrap()
}

pub fn holder() -> Holder {
    Holder { uid: UID.parse().unwrap(), owner: OWNER.parse().unwrap() }
}

pub async fn any_store(subject: &impl Subject) {
    a_read_is_fresh(subject).await;
    a_deadline_is_never_late(subject).await;
    a_failed_read_is_not_an_absent_row(subject).await;
    a_chore_that_is_not_due_changes_nothing(subject).await;
}

pub async fn own_store(subject: &impl Subject) {
    a_lapse_is_recorded_and_cleaned_up_once(subject, "running").await;
    a_lapse_is_recorded_and_cleaned_up_once(subject, "cancel_requested").await;
    a_renewal_that_came_first_beats_the_lapse(subject).await;
    only_a_live_lease_or_a_chore_keeps_a_run_open(subject).await;
}

async fn get(subject: &impl Subject, id: &RunId) -> Run {
    subject.runs().get(id).await.unwrap().expect("the row exists")
}

async fn is_open(subject: &impl Subject, id: &RunId) -> bool {
    subject.runs().open().await.unwrap().iter().any(|run| run.id == *id)
}

async fn a_read_is_fresh(subject: &impl Subject) {
    let run = id("fresh");
    assert_eq!(subject.runs().get(&run).await, Ok(None));
    subject.write(&run, "running", 600).await;
    get(subject, &run).await.may_execute(&holder()).unwrap();
    subject.write(&run, "running", -1).await;
    assert_eq!(get(subject, &run).await.lease(), Err(Removal::LeaseExpired));
    subject.write(&run, "failed", 600).await;
    assert_eq!(get(subject, &run).await.lease(), Err(Removal::RunTerminal));
    subject.delete(&run).await;
    assert_eq!(subject.runs().get(&run).await, Ok(None));
}

async fn a_deadline_is_never_late(subject: &impl Subject) {
    let (run, lease) = (id("deadline"), Duration::from_secs(600));
    let before = Instant::now();
    subject.write(&run, "running", 600).await;
    let written = Instant::now();
    let term = get(subject, &run).await.held_by(&holder()).unwrap();
    let read = written.elapsed();
    // SQLite's clock counts milliseconds.
    let tick = Duration::from_millis(2);
    assert!(term.as_of >= written);
    assert!(term.until <= written + lease + tick);
    assert!(term.until >= before + lease - read - tick);
}

async fn a_failed_read_is_not_an_absent_row(subject: &impl Subject) {
    let run = id("unreadable");
    subject.write(&run, "running", 600).await;
    subject.set_broken(true).await;
    assert_eq!(subject.runs().get(&run).await.unwrap_err().reason, Reason::DatabaseUnavailable);
    subject.set_broken(false).await;
    get(subject, &run).await.may_execute(&holder()).unwrap();
}

async fn a_chore_that_is_not_due_changes_nothing(subject: &impl Subject) {
    let (run, absent) = (id("undue"), id("absent"));
    subject.write(&run, "running", 600).await;
    let before = get(subject, &run).await;
    for chore in [Chore::RecordLapse, Chore::ConfirmCleanup] {
        subject.runs().complete(&run, chore).await.unwrap();
        subject.runs().complete(&absent, chore).await.unwrap();
        let after = get(subject, &run).await;
        assert_eq!((&after.row, after.chore), (&before.row, None));
    }
    assert_eq!(subject.runs().get(&absent).await, Ok(None));
}

async fn a_lapse_is_recorded_and_cleaned_up_once(subject: &impl Subject, status: &str) {
    let run = id(&format!("lapsed-{status}"));
    // A worker may bring a run back, and let it lapse again.
    for seconds in [-600, -1] {
        subject.write(&run, status, seconds).await;
        for chore in [Chore::RecordLapse, Chore::ConfirmCleanup] {
            let read = get(subject, &run).await;
            assert_eq!((read.chore, read.remaining), (Some(chore), None));
            assert_eq!(read.row.runtime_cleanup_pending, chore == Chore::ConfirmCleanup);
            assert!(is_open(subject, &run).await);
            subject.runs().complete(&run, chore).await.unwrap();
        }
        subject.runs().complete(&run, Chore::RecordLapse).await.unwrap();
        let read = get(subject, &run).await;
        assert_eq!((read.chore, read.row.status.as_str()), (None, status));
        assert!(!is_open(subject, &run).await);
    }
}

async fn a_renewal_that_came_first_beats_the_lapse(subject: &impl Subject) {
    let run = id("renewed");
    subject.write(&run, "running", -1).await;
    let chore = get(subject, &run).await.chore.unwrap();
    subject.write(&run, "running", 600).await;
    subject.runs().complete(&run, chore).await.unwrap();
    get(subject, &run).await.may_execute(&holder()).unwrap();
}

async fn only_a_live_lease_or_a_chore_keeps_a_run_open(subject: &impl Subject) {
    for (status, open) in
        [("running", true), ("cancel_requested", true), ("pending", false), ("failed", false)]
    {
        let run = id(&format!("open-{status}"));
        subject.write(&run, status, 600).await;
        assert_eq!(is_open(subject, &run).await, open, "{status}");
    }
    subject.set_broken(true).await;
    assert_eq!(subject.runs().open().await.unwrap_err().reason, Reason::DatabaseUnavailable);
    subject.set_broken(false).await;
}
