//! When a lease ends or moves, its old holder's processes stop.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use crate::support::{Database, Fault, Run, Server, eventually, json, throughout};

/// A detached process that ignores TERM and appends to a file which the host can see.
struct Pulse(PathBuf);

impl Pulse {
    fn start(server: &Server, run: &Run) -> Self {
        let script = "trap '' TERM; setsid sh -c 'while :; do echo old >>pulse; sleep 0.02; done' & wait";
        run.send(json!({"command": script}));
        let pulse = Self(server.setup.workspace("alice").join("project/pulse"));
        pulse.beats();
        pulse
    }

    fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }

    fn beats(&self) {
        let size = self.size();
        eventually("the command writes", || self.size() > size);
    }

    #[track_caller]
    fn has_stopped(&self) {
        let size = self.size();
        throughout(0.5, "the command has stopped", || self.size() == size);
    }

    #[track_caller]
    fn stops_at(&self, expiry: SystemTime) {
        // What a loaded machine may take to schedule the supervisor.
        let latest = expiry + Duration::from_millis(500);
        eventually("the lease has expired", || SystemTime::now() > latest);
        self.has_stopped();
    }
}

/// Shortens the lease, sees that the sandbox knows, and gives a time by which it has expired.
fn shorten(run: &Run) -> SystemTime {
    run.lease(json!({"ttl_seconds": 3})).ok();
    let expiry = SystemTime::now() + Duration::from_secs(3);
    run.output("true");
    expiry
}

#[test]
fn a_release_answers_once_the_processes_have_stopped_even_if_the_engine_hangs() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    let run = server.leased(json!({"workdir": "project"}));
    let pulse = Pulse::start(&server, &run);
    let command = run.begin(json!({"command": "sleep 300"}));

    let _hung = proxy.inject(Fault::HoldRequest, "HTTP");
    run.release().ok();
    pulse.has_stopped();
    command.reply().refused(409, "run_terminal");
}

#[test]
fn processes_stop_at_expiry_while_the_controller_is_dead() {
    let mut server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let pulse = Pulse::start(&server, &run);
    let expiry = shorten(&run);

    server.kill();
    pulse.beats();
    pulse.stops_at(expiry);
}

#[test]
fn processes_stop_at_expiry_while_the_controller_is_frozen_and_its_thaw_revives_nothing() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    let pulse = Pulse::start(&server, &run);
    let (command, id) = (run.begin(json!({"command": "sleep 300"})), run.ready());
    let expiry = shorten(&run);

    server.freeze();
    let queued = run.send(json!({"command": "echo late >>pulse"}));
    pulse.beats();
    pulse.stops_at(expiry);
    let size = pulse.size();

    server.thaw();
    command.reply().refused(409, "lease_expired");
    queued.reply().refused(409, "lease_expired");
    server.removes(&run, &id, "lease_expired");
    assert_eq!(pulse.size(), size);
}

#[test]
fn processes_stop_at_expiry_while_the_database_is_away() {
    let database = Database::private();
    let server = Server::setup().storing_in(&database).start();
    let run = server.leased(json!({"workdir": "project"}));
    let pulse = Pulse::start(&server, &run);
    let expiry = shorten(&run);

    database.cluster.freeze();
    pulse.beats();
    pulse.stops_at(expiry);
}

#[test]
fn a_renewal_carries_a_command_past_the_expiry_that_it_began_under() {
    let server = Server::start();
    let run = server.leased(json!({}));
    run.ready();
    run.lease(json!({"ttl_seconds": 3})).ok();
    let command = run.begin(json!({"command": "sleep 3.2; echo done"}));
    run.lease(json!({})).ok();
    assert_eq!(command.reply().outcome().output, "done\n");
}

#[test]
fn two_owners_of_a_run_never_execute_at_the_same_time() {
    let database = Database::shared();
    let (mut server, proxy) = Server::setup().storing_in(&database).start_behind_proxy();
    let run = server.leased(json!({"workdir": "project"}));
    let pulse = Pulse::start(&server, &run);

    // The lease moves behind the controller's back, and the engine is slow to remove.
    server.kill();
    database.update(&run, "worker_id = 'worker-2'");
    let removal = proxy.inject(Fault::HoldRequest, "DELETE");
    server.restart();
    let command = run.with_owner("worker-2").send(json!({"command": "echo new >>pulse; sleep 0.2"}));
    removal.wait_until_caught();
    throughout(0.7, "the new owner waits", || !command.is_done());
    drop(removal);

    assert_eq!(command.reply().outcome().exit_code, 0);
    assert!(fs::read_to_string(&pulse.0).unwrap().ends_with("old\nnew\n"));
}
