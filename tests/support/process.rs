//! Processes that cannot outlive their test.

use std::{
    ffi::OsStr,
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};

/// A command with an empty environment, killed when the thread that spawns it ends, however it ends.
pub fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.env_clear().args(["--pdeathsig", "KILL", "--"]).arg(program);
    command
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).expect("a child can be signalled until it is reaped");
}
