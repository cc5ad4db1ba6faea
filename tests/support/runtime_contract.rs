//! What every [`Runtime`] and its [`Link`] must do, real or simulated. Implement [`Subject`], then
//! call [`any_runtime`].

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use leasebox::{
    model::{Binding, Blueprint, Class, Container, Key, Phase, Reason, Term},
    runtime::{Change, Link, Runtime},
};
use tokio::time::{Instant, sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(25);
const LEASE: Duration = Duration::from_secs(600);

/// A runtime with an empty scope, and the hand of an outsider on its engine.
pub trait Subject {
    type Link: Link;

    /// The runtime of a controller that has just started.
    fn start(&self) -> Arc<dyn Runtime<Self::Link>>;

    fn class(&self) -> Class;

    fn kill(&self, id: &str);

    /// Starts a container outside the scope with the key's name, and gives its id.
    fn plant_foreign(&self, key: &Key) -> String;

    fn exists(&self, id: &str) -> bool;

    /// Makes calls to the engine fail, or work again.
    fn set_broken(&self, broken: bool);

    /// Whether the supervisor starts a command that comes with this grant.
    async fn executes(&self, link: &Self::Link, term: Term) -> bool;
}

pub async fn any_runtime(subject: &impl Subject) {
    a_name_holds_one_container_and_a_removal_hits_only_its_own(subject).await;
    a_container_outside_the_scope_is_neither_seen_nor_reused(subject).await;
    a_failed_look_is_not_an_absent_container(subject).await;
    a_death_is_announced_and_closes_the_link(subject).await;
    a_start_that_nobody_saw_through_gives_no_link(subject).await;
    the_latest_read_decides_and_outlasts_the_controller(subject).await;
    a_revocation_is_for_good(subject).await;
    a_pooled_container_is_claimed_once_even_if_the_claim_fails(subject).await;
    assert_eq!(subject.start().list().await, Ok(Vec::new()));
}

fn blueprint(subject: &impl Subject, run: &str) -> Blueprint {
    let class = subject.class();
    let binding = Binding {
        uid_directory: "ada".into(),
        owner: "worker-1".into(),
        workdir: None,
        class: class.name.clone(),
        created_at: 1_800_000_000,
        lifetime_seconds: class.max_lifetime_seconds,
        restarts: 2,
    };
    Blueprint {
        key: Key::Run(run.parse().unwrap()),
        binding,
        class: class.into(),
        job_mounts: None,
        lease: LEASE,
    }
}

async fn linked<S: Subject>(subject: &S, run: &str) -> (Arc<dyn Runtime<S::Link>>, Container, S::Link) {
    let runtime = subject.start();
    let container = runtime.create(&blueprint(subject, run)).await.unwrap();
    let link = runtime.connect(&container).await.unwrap();
    (runtime, container, link)
}

/// A term that was read after every earlier one.
async fn term(length: Duration) -> Term {
    // A supervisor's clock counts milliseconds.
    sleep(Duration::from_millis(5)).await;
    Term { as_of: Instant::now(), until: Instant::now() + length }
}

async fn a_name_holds_one_container_and_a_removal_hits_only_its_own(subject: &impl Subject) {
    let (runtime, blueprint) = (subject.start(), blueprint(subject, "named"));
    let gist = |it: &Container| (it.id.clone(), it.key.clone(), it.phase.clone(), it.binding.clone());
    assert_eq!(runtime.observe(&blueprint.key).await, Ok(None));

    let first = runtime.create(&blueprint).await.unwrap();
    let expected = (first.id.clone(), blueprint.key.clone(), Phase::Running, Some(blueprint.binding.clone()));
    assert_eq!(gist(&first), expected);
    runtime.create(&blueprint).await.unwrap_err();
    assert_eq!(runtime.observe(&blueprint.key).await.unwrap().as_ref().map(gist), Some(expected.clone()));
    assert_eq!(runtime.list().await.unwrap().iter().map(gist).collect::<Vec<_>>(), [expected]);

    runtime.remove(&first).await.unwrap();
    assert!(!subject.exists(&first.id));
    let second = runtime.create(&blueprint).await.unwrap();
    assert_ne!(second.id, first.id);
    runtime.remove(&first).await.unwrap();
    assert!(subject.exists(&second.id));
    runtime.remove(&second).await.unwrap();
}

async fn a_container_outside_the_scope_is_neither_seen_nor_reused(subject: &impl Subject) {
    let (runtime, blueprint) = (subject.start(), blueprint(subject, "foreign"));
    let foreign = subject.plant_foreign(&blueprint.key);
    assert_eq!(runtime.observe(&blueprint.key).await, Ok(None));
    assert_eq!(runtime.list().await, Ok(Vec::new()));
    assert_eq!(runtime.create(&blueprint).await.unwrap_err().reason, Reason::NameConflict);
    assert!(subject.exists(&foreign));
}

async fn a_failed_look_is_not_an_absent_container(subject: &impl Subject) {
    let runtime = subject.start();
    let container = runtime.create(&blueprint(subject, "unseen")).await.unwrap();
    subject.set_broken(true);
    runtime.observe(&container.key).await.unwrap_err();
    runtime.list().await.unwrap_err();
    runtime.remove(&container).await.unwrap_err();
    subject.set_broken(false);
    runtime.remove(&container).await.unwrap();
}

async fn a_death_is_announced_and_closes_the_link(subject: &impl Subject) {
    let mut changes = subject.start().changes();
    // A subscription begins only once it is polled.
    let (hints, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let listener = tokio::spawn(async move { while hints.send(changes.next().await).is_ok() {} });
    let (runtime, container, link) = linked(subject, "dying").await;
    assert!(!link.is_closed());
    while heard.try_recv().is_ok() {}

    subject.kill(&container.id);
    let noticed = async {
        link.closed().await;
        loop {
            let is_hint = heard.recv().await.flatten() == Some(Change::Container(container.key.clone()));
            let phase = runtime.observe(&container.key).await.unwrap().expect("it stays until removed").phase;
            if is_hint && matches!(phase, Phase::Dead(_)) {
                return;
            }
        }
    };
    timeout(PATIENCE, noticed).await.expect("the death is noticed");
    assert!(link.is_closed() && !link.revoke().await);
    listener.abort();
    runtime.remove(&container).await.unwrap();
}

async fn a_start_that_nobody_saw_through_gives_no_link(subject: &impl Subject) {
    let container = subject.start().create(&blueprint(subject, "orphan")).await.unwrap();
    let runtime = subject.start();
    assert_eq!(runtime.connect(&container).await.err().map(|it| it.reason), Some(Reason::SandboxUnverified));
    runtime.remove(&container).await.unwrap();
}

async fn the_latest_read_decides_and_outlasts_the_controller(subject: &impl Subject) {
    let (_, container, link) = linked(subject, "granted").await;
    assert!(!link.was_used());
    let (long, ended) = (term(LEASE).await, term(Duration::ZERO).await);
    assert!(subject.executes(&link, long).await);
    assert!(!subject.executes(&link, ended).await);
    assert!(!subject.executes(&link, long).await);

    link.grant(term(LEASE).await);
    let granted = async {
        while !subject.executes(&link, ended).await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, granted).await.expect("the grant arrives");

    drop(link);
    let runtime = subject.start();
    let link = runtime.connect(&container).await.unwrap();
    assert!(link.was_used() && subject.executes(&link, ended).await);
    runtime.remove(&container).await.unwrap();
}

async fn a_pooled_container_is_claimed_once_even_if_the_claim_fails(subject: &impl Subject) {
    let runtime = subject.start();
    let place = Blueprint { key: Key::Pool(subject.class().name, 0), ..blueprint(subject, "any") };
    let (first, second) = (blueprint(subject, "first"), blueprint(subject, "second"));
    let seen = async |key| subject.start().observe(key).await.unwrap().map(|it| (it.id, it.binding));

    let pooled = runtime.create(&place).await.unwrap();
    assert!(runtime.can_claim(&first));
    let claimed = runtime.claim(&pooled, &first).await.unwrap();
    runtime.claim(&pooled, &second).await.unwrap_err();
    assert_eq!(seen(&first.key).await, Some((pooled.id, Some(first.binding.clone()))));
    assert_eq!((seen(&place.key).await, seen(&second.key).await), (None, None));

    let refill = runtime.create(&place).await.unwrap();
    runtime.claim(&refill, &first).await.unwrap_err();
    runtime.claim(&refill, &second).await.unwrap_err();
    assert_eq!(seen(&place.key).await, Some((refill.id.clone(), None)));
    for container in [claimed, refill] {
        runtime.remove(&container).await.unwrap();
    }
}

async fn a_revocation_is_for_good(subject: &impl Subject) {
    let (_, container, link) = linked(subject, "revoked").await;
    assert!(subject.executes(&link, term(LEASE).await).await);
    assert!(link.revoke().await);
    assert!(!subject.executes(&link, term(LEASE).await).await);

    // Its controller died before the removal. The next must not take it for a working sandbox.
    drop(link);
    let runtime = subject.start();
    assert_eq!(runtime.connect(&container).await.err().map(|it| it.reason), Some(Reason::SandboxUnverified));
    runtime.remove(&container).await.unwrap();
}
