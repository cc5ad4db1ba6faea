//! The simulation's tests.

use std::{num::NonZero, thread};

use crate::{
    invariants::{Breach, Invariant},
    scenario::Scenario,
    weather::Bug,
};

fn choice(name: &str) -> Option<u64> {
    let value = std::env::var(format!("LEASEBOX_TEST_{name}")).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().unwrap_or_else(|_| panic!("LEASEBOX_TEST_{name} is {value}, not a number")))
}

fn traced(scenario: Scenario) -> Vec<String> {
    Scenario { is_traced: true, ..scenario }.play().trace
}

#[track_caller]
fn all_hold(scenarios: &[Scenario]) {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let breach = |scenario: &Scenario| Some((*scenario, scenario.play().breach?));
    let breaches: Vec<_> = thread::scope(|scope| {
        let shares = scenarios.chunks(scenarios.len().div_ceil(cores));
        let shares: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().filter_map(breach).collect::<Vec<_>>())).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let Some((first, _)) = breaches.first() else { return };
    println!("{}\n", traced(*first).join("\n"));
    for (Scenario { seed, crash_at_step, .. }, Breach { invariant, detail }) in breaches.iter().take(20) {
        println!("seed {seed}, crash at step {crash_at_step:?}: {invariant:?}: {detail}");
    }
    panic!("{} of {} scenarios fail; the steps above are the first's", breaches.len(), scenarios.len());
}

#[test]
fn every_seed_keeps_the_invariants_and_converges() {
    let seeds = match choice("SEED") {
        Some(seed) => {
            println!("{}", traced(Scenario::of(seed)).join("\n"));
            seed..seed + 1
        }
        None => 0..choice("SEEDS").unwrap_or(2_000),
    };
    all_hold(&seeds.map(Scenario::of).collect::<Vec<_>>());
}

#[test]
fn a_crash_at_any_step_does_no_harm() {
    let crashes = |scenario: Scenario| {
        (1..=scenario.play().storm_steps).map(move |step| Scenario { crash_at_step: Some(step), ..scenario })
    };
    let seeds = 0..choice("SEEDS").map_or(4, |seeds| seeds.div_ceil(500));
    all_hold(&seeds.map(Scenario::of).flat_map(crashes).collect::<Vec<_>>());
}

#[test]
fn a_seed_replays_step_for_step() {
    let traces = || (0..50).map(|seed| traced(Scenario::of(seed))).collect::<Vec<_>>();
    let (here, elsewhere) = (traces(), thread::spawn(traces).join().unwrap());
    assert_eq!(here, elsewhere);
    assert!(here.windows(2).all(|pair| pair[0][1..] != pair[1][1..]));
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, invariant) in [
        (Bug::DeletesByName, Invariant::NothingTakenFromALiveRun),
        (Bug::LookIgnoresScope, Invariant::NothingOutsideTheScope),
        (Bug::FailedReadIsEmptyTable, Invariant::NothingTakenFromALiveRun),
        (Bug::FailedLookIsNoContainer, Invariant::CleanupOnlyAfterRemoval),
        (Bug::FailedLookIsNoContainer, Invariant::AnswersAreTrue),
        (Bug::FailedListIsEmpty, Invariant::WithinCapacity),
        (Bug::DeadlineCountsFromReply, Invariant::NoGrantPastTheLease),
        (Bug::RemovalOnlyFreesName, Invariant::OneOwnerAtATime),
        (Bug::ListIsAlwaysEmpty, Invariant::Converges),
        (Bug::ClaimLeavesItInThePool, Invariant::OneRunForEachSandbox),
    ] {
        let catches = |seed: &u64| {
            let breach = Scenario { bug: Some(bug), ..Scenario::of(*seed) }.play().breach;
            breach.is_some_and(|breach| breach.invariant == invariant)
        };
        let seed = (0..5_000).find(catches).unwrap_or_else(|| panic!("{invariant:?} never catches {bug:?}"));
        assert!(Scenario::of(seed).play().breach.is_none(), "seed {seed} fails without {bug:?} too");
        println!("{invariant:?} catches {bug:?} at seed {seed}");
    }
}
