//! Real runs on an engine and a database of their own, while everything is killed around them.
//! `make chaos` runs these; `LEASEBOX_TEST_RUNS` says how many runs the storm lasts for.

#[path = "../support/mod.rs"]
mod support;

mod evidence;
mod site;
mod worker;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use leasebox::reconcile::RELIST_INTERVAL;

use crate::{
    evidence::{Counts, Evidence, Home},
    site::{Fault, Site},
    support::{Outcome, PrivateEngine, Server, TOKEN, background, choice, eventually, json},
    worker::Worker,
};

const WORKERS: u64 = 8;

#[test]
#[ignore = "make chaos"]
fn nothing_leaks_runs_twice_or_outlives_its_lease() {
    let wanted = choice("RUNS").map_or(1_000, |runs| runs.parse().expect("LEASEBOX_TEST_RUNS is a number"));
    let (mut site, began) = (Site::start(), Instant::now());
    let progress = Arc::new((AtomicUsize::new(0), AtomicBool::new(false)));
    let work = |seed| {
        let (api, progress) = (site.server.api.clone(), progress.clone());
        let mut worker = Worker::new(site.server.engine().clone());
        background(move || {
            let ((runs, is_over), mut rng) = (&*progress, fastrand::Rng::with_seed(seed));
            while !is_over.load(Relaxed) {
                runs.fetch_add(worker.carry_out(&api.run(), &mut rng).into(), Relaxed);
            }
            worker
        })
    };
    let workers: Vec<_> = (0..WORKERS).map(work).collect();

    let (mut rng, mut faults) = (fastrand::Rng::with_seed(WORKERS), BTreeMap::new());
    // Only a worker that has failed is done already.
    while progress.0.load(Relaxed) < wanted && !workers.iter().any(|worker| worker.is_done()) {
        let mut round = Fault::ALL;
        rng.shuffle(&mut round);
        for fault in round {
            sleep(Duration::from_millis(rng.u64(2_000..8_000)));
            site.suffer(fault, Duration::from_millis(rng.u64(..5_000)));
            *faults.entry(fault).or_insert(0) += 1;
        }
        println!("{:4} s: {} runs", began.elapsed().as_secs(), progress.0.load(Relaxed));
    }
    progress.1.store(true, Relaxed);
    let workers: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
    let homes: Vec<_> = workers.iter().flat_map(|worker| &worker.homes).collect();
    let evidence = Evidence::gather(&site, &homes, 2 * RELIST_INTERVAL);

    let answered: Vec<_> = workers.iter().flat_map(|worker| &worker.answered).collect();
    let resent: usize = workers.iter().map(|worker| worker.resent).sum();
    let pooled = homes.iter().filter(|home| home.was_pooled).count();
    println!("{} runs in {} s, under {faults:?}", progress.0.load(Relaxed), began.elapsed().as_secs());
    println!("{} commands were answered; {resent} requests were sent again after a fault", answered.len());
    println!("{pooled} sandboxes came from the pool\n{evidence}");
    assert_eq!(evidence.counts(), Counts::default());
    site.wait_for_pool();
    assert!(answered.iter().all(|id| evidence.executions.contains_key(*id)), "a result came from nothing");
    assert!(answered.len().min(evidence.writes) >= wanted && resent.min(pooled) > 0, "too little happened");
}

#[test]
#[ignore = "make chaos"]
fn each_count_shows_the_harm_that_is_done_on_purpose() {
    let mut site = Site::start();
    let run = site.server.run();
    run.lease(json!({"workdir": run.id})).ok();
    // With no `command_id`, a second request is a second command.
    for _ in 0..2 {
        run.output(&evidence::execution("twice"));
    }
    let _writer = run.begin(json!({"command": evidence::writer(&run.owner)}));

    // As if its sandbox had gone to another run too.
    let sandbox = run.sh("true").sandbox_id.into();
    let homes = [&run, &site.server.run()].map(|run| Home::keep(&site.engine, run, &sandbox).unwrap());

    // With no controller, a worker ends the run and claims that its sandbox is gone.
    site.wait_for_pool();
    site.server.kill();
    site.database.update(&run, "status = 'completed'");
    site.database.update(&run, "runtime_cleanup_pending = false");

    let counts = || Evidence::gather(&site, &homes.each_ref(), Duration::ZERO).counts();
    eventually("a late write is counted", || counts().late_writes > 0);
    let expected = Counts { leaked: 1, doubled: 1, late_writes: 0, handed_on: 1 };
    assert_eq!(Counts { late_writes: 0, ..counts() }, expected);
}

/// It has an engine and a server to itself, as a fault would rightly break its one connection.
#[test]
#[ignore = "make chaos"]
fn a_command_that_is_silent_for_15_minutes_is_not_cut_short() {
    let engine = PrivateEngine::docker();
    let server = Server::setup().on_private(&engine).start();
    let run = server.leased(json!({}));
    let url = format!("{}{}", server.url, run.path("/exec"));
    let body = run.body(json!({"command": "sleep 900; echo done", "timeout_seconds": 1200})).to_string();
    let command = background(move || {
        // The harness's own client would give up.
        let request = ureq::post(url).header("authorization", format!("Bearer {TOKEN}"));
        request.config().proxy(None).build().send(body)?.into_body().read_to_string()
    });
    while !command.is_done() {
        run.lease(json!({})).ok();
        sleep(Duration::from_secs(10));
    }
    let outcome: Outcome = serde_json::from_str(&command.join().unwrap()).unwrap();
    assert_eq!((outcome.ending(), &*outcome.output), ((0, "exit"), "done\n"));
    assert!(outcome.duration_ms >= 900_000);
}
