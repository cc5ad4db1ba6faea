//! Finds and signals processes by ancestry.

use std::{collections::HashMap, fs, io, time::Duration};

use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process, kill_process_group},
};
use tokio::time::{sleep, timeout};

use crate::channel::{Refusal, Reply};

/// A process that KILL has not ended by now is stuck in the kernel, or outruns us.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Process {
    pid: Pid,
    group: Option<Pid>,
    session: Option<Pid>,
}

/// Everything below `root`, zombies included, except the trees of the processes that are `spared`.
/// An orphan in the session of one of those counts as part of its tree.
///
/// From PID 1, an empty answer is exact: each tree has a top that is our child, and that stays
/// visible until we reap it, which cannot happen during this call.
pub fn below(root: Pid, spared: impl Fn(Pid) -> bool) -> io::Result<Vec<Process>> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for entry in fs::read_dir("/proc")? {
        if let Some((parent, process)) = read(&entry?)? {
            children.entry(parent).or_default().push(process);
        }
    }
    let is_spared = |it: &Process| spared(it.pid) || it.session.is_some_and(&spared);
    let (mut found, mut parents) = (Vec::new(), vec![root]);
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).into_iter().flatten().filter(|child| !is_spared(child)) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    Ok(found)
}

/// Only a process that has gone may be passed over. A command can take away our descriptors, and
/// must not become invisible by it.
fn read(entry: &fs::DirEntry) -> io::Result<Option<(Pid, Process)>> {
    let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else {
        return Ok(None);
    };
    match fs::read(entry.path().join("stat")) {
        Ok(stat) => Ok(parse(pid, &stat)),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The process and its parent.
fn parse(pid: Pid, stat: &[u8]) -> Option<(Pid, Process)> {
    // The name before these fields is the process's own choice, and may hold any byte.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut ids = fields.split_whitespace().skip(1).map(|id| id.parse().ok().filter(|id| *id > 0));
    let (parent, group) = (Pid::from_raw(ids.next()??)?, ids.next()?.and_then(Pid::from_raw));
    Some((parent, Process { pid, group, session: ids.next()?.and_then(Pid::from_raw) }))
}

pub fn terminate(processes: &[Process]) {
    for process in processes {
        let _ = kill_process(process.pid, Signal::TERM);
        let _ = kill_process(process.pid, Signal::CONT);
    }
}

/// Kills whole groups too, which no fork can outrun. Groups never span commands, as each keeper
/// has a session of its own.
fn kill(processes: &[Process]) {
    for process in processes {
        if let Some(group) = process.group.filter(|group| !group.is_init()) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let _ = kill_process(process.pid, Signal::KILL);
    }
}

/// Kills every process in the sandbox but us, in one step.
fn kill_all() {
    // To the kernel, the group of PID 1 reads as -1: everything.
    let _ = kill_process_group(Pid::INIT, Signal::KILL);
}

/// Kills everything but the trees that are `spared`, and confirms that it is gone.
pub async fn sweep(spared: impl Fn(Pid) -> bool) -> Reply<()> {
    let until_none_is_left = async {
        while let left @ [_, ..] = below(Pid::INIT, &spared)?.as_slice() {
            kill(left);
            sleep(KILL_INTERVAL).await;
        }
        io::Result::Ok(())
    };
    if let Ok(Ok(())) = timeout(KILL_PATIENCE, until_none_is_left).await {
        return Ok(());
    }
    // The sandbox is lost, and no controller may be there to remove it.
    kill_all();
    Err(Refusal::KillUnconfirmed)
}

pub async fn end_all() -> Reply<()> {
    kill_all();
    sweep(|_| false).await
}
