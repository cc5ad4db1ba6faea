//! A keeper: the small process between PID 1 and a command.
//!
//! It is a subreaper, so whatever the command starts stays below it, through `setsid` and double
//! forks alike. When it has no child left, the command is provably gone, and the keeper can take
//! the next one. That leaves one `posix_spawn` as the whole cost of starting a command.
//!
//! Older gVisor has no subreapers. There a keeper serves one command and exits, and PID 1 then
//! sweeps up whatever belongs to no other keeper.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Stdio,
};

use rustix::{
    io::Errno,
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg},
    process::{self, DumpableBehavior, Pid, WaitOptions, WaitStatus},
};
use serde::{Deserialize, Serialize};

use super::{program, sys};
use crate::channel::{Program, Refusal};

pub const ARGUMENT: &str = "keep";
/// Stdout, stderr and, if there is any, stdin.
pub const MAX_DESCRIPTORS: usize = 3;

/// Sent as JSON behind its length, with the descriptors attached.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub program: Program,
    pub cwd: String,
    pub env: BTreeMap<String, String>,
    /// Whether the descriptors are a terminal's.
    pub terminal: bool,
    /// Whether to report `Started`, which costs PID 1 a wake-up.
    pub announce: bool,
}

/// Sent as one line of JSON.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Report {
    Refused(Refusal),
    Started {
        pid: i32,
    },
    /// The command's own process ended. If it left others, `Empty` follows when they are gone.
    Exited {
        code: i32,
        left_others: bool,
    },
    Empty,
}

pub fn run() -> io::Result<()> {
    // Inherited by commands, so that the OOM killer takes any of them before PID 1.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::ignore_signals_from_inside()?;
    process::setsid()?;
    let adopts = process::set_child_subreaper(Some(process::getpid())).is_ok();

    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    while let Some((order, descriptors)) = receive(&mut socket)? {
        let mut report =
            |report: Report| socket.write_all((serde_json::to_string(&report)? + "\n").as_bytes());
        let (announce, started) = (order.announce, start(order, descriptors));
        if let (true, Ok(command)) = (announce, started) {
            report(Report::Started { pid: command.as_raw_pid() })?;
        }
        match started {
            Ok(command) if adopts => follow(command, report)?,
            Ok(command) => return report(Report::Exited { code: wait_for(command)?, left_others: true }),
            Err(outcome) => report(outcome)?,
        }
    }
    Ok(())
}

fn receive(socket: &mut UnixStream) -> io::Result<Option<(Order, Vec<OwnedFd>)>> {
    let mut length = [0; size_of::<usize>()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    recvmsg(&socket, &mut [IoSliceMut::new(&mut length)], &mut attached, flags)?;
    let Some(RecvAncillaryMessage::ScmRights(descriptors)) = attached.drain().next() else {
        return Ok(None);
    };
    let descriptors = descriptors.collect();
    let mut json = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut json)?;
    Ok(Some((serde_json::from_slice(&json)?, descriptors)))
}

fn start(order: Order, descriptors: Vec<OwnedFd>) -> Result<Pid, Report> {
    let mut descriptors = descriptors.into_iter();
    let (Some(stdout), Some(stderr)) = (descriptors.next(), descriptors.next()) else {
        return Err(Report::Refused(Refusal::Exhausted));
    };
    std::env::set_current_dir(&order.cwd).map_err(|_| Report::Refused(Refusal::BadDirectory))?;
    let spawned = program::prepare(&order.program).and_then(|(mut command, _source)| {
        // /dev/null and not an empty pipe, which tools such as ripgrep would take for their input.
        let stdin = descriptors.next().map_or_else(Stdio::null, Stdio::from);
        if order.terminal {
            sys::take_terminal(&mut command);
        } else {
            command.process_group(0);
        }
        command.envs(&order.env).stdin(stdin).stdout(stdout).stderr(stderr.try_clone()?).spawn()
    });
    let _ = std::env::set_current_dir("/");
    spawned.map(|child| Pid::from_child(&child)).map_err(|error| {
        let (code, complaint) = match Errno::from_io_error(&error) {
            Some(Errno::TOOBIG) => return Report::Refused(Refusal::ArgumentsTooLong),
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
                return Report::Refused(Refusal::Exhausted);
            }
            // The codes that a shell gives.
            Some(Errno::NOENT) => (127, "command not found".into()),
            _ => (126, error.to_string()),
        };
        let _ = writeln!(File::from(stderr), "{}: {complaint}", program::name(&order.program));
        Report::Exited { code, left_others: false }
    })
}

/// Reaps until nothing of the command is left.
fn follow(command: Pid, mut report: impl FnMut(Report) -> io::Result<()>) -> io::Result<()> {
    let code = wait_for(command)?;
    let left_others = !reap_all(WaitOptions::NOHANG)?;
    report(Report::Exited { code, left_others })?;
    if left_others {
        reap_all(WaitOptions::empty())?;
        report(Report::Empty)?;
    }
    Ok(())
}

fn wait_for(command: Pid) -> io::Result<i32> {
    loop {
        if let Some((_, status)) = process::wait(WaitOptions::empty())?.filter(|(pid, _)| *pid == command) {
            return Ok(exit_code(status));
        }
    }
}

/// Says whether no child is left.
fn reap_all(options: WaitOptions) -> io::Result<bool> {
    loop {
        match process::wait(options) {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(false),
            Err(Errno::CHILD) => return Ok(true),
            Err(error) => return Err(error.into()),
        }
    }
}

fn exit_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or_default())
}
