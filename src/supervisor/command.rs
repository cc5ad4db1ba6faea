//! One command, from its pipes to the confirmation that nothing of it is left.

use std::{
    cell::{Cell, RefCell},
    future::pending,
    io,
    rc::Rc,
    time::Duration,
};

use rustix::process::{self, Pid, kill_process_group};
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep},
};

use super::{
    Supervisor,
    drain::{Drain, Source},
    input::Input,
    keeper::{Order, Report},
    output::Output,
    stdio::{Descriptors, Stdio, Terminal},
    tree,
};
use crate::channel::{Control, Delivery, EndedBy, Exec, Exit, Program, Refusal, Reply, Signal, Status};

/// However long its grace, a command gets no more than this past its timeout.
const OVERTIME: Duration = Duration::from_millis(250);

const TIMED_OUT: i32 = 124;
const KILLED: i32 = 128 + 9;
const CANCELLED: i32 = 128 + 15;
/// Short enough that the status of every remembered command fits one reply.
const SUMMARY: usize = 100;

/// What calls share of a command.
pub struct Command {
    pub fingerprint: Option<String>,
    pub delivery: Delivery,
    pub output: Rc<Output>,
    pub input: Input,
    pub created: Instant,
    /// Only a detached command has one.
    summary: Option<String>,
    terminal: RefCell<Option<Terminal>>,
    group: Cell<Option<Pid>>,
    cancelled: SetOnce<()>,
}

/// What only the task that runs it has.
pub struct Execution {
    exec: Exec,
    descriptors: Descriptors,
    stdout: Source,
    stderr: Option<Source>,
}

impl Command {
    pub fn prepare(mut exec: Exec, tail: u64) -> io::Result<(Rc<Self>, Execution)> {
        let Stdio { theirs, stdin, stdout, stderr, terminal } = Stdio::open(&exec)?;
        let command = Self {
            fingerprint: exec.fingerprint.take(),
            delivery: exec.delivery,
            output: Output::new(exec.delivery, tail),
            input: Input::new(stdin, terminal.is_some()),
            created: Instant::now(),
            summary: (exec.delivery == Delivery::Detached).then(|| summary(&exec.program)),
            terminal: terminal.into(),
            group: None.into(),
            cancelled: SetOnce::new_with(exec.cancelled.then_some(())),
        };
        Ok((Rc::new(command), Execution { exec, descriptors: theirs, stdout, stderr }))
    }

    pub fn cancel(&self) {
        let _ = self.cancelled.set(());
    }

    pub fn control(&self, control: Control) {
        let terminal = self.terminal.borrow();
        match control {
            Control::Resize(size) => terminal.iter().for_each(|terminal| terminal.resize(size)),
            Control::Signal(signal) => {
                if let Some(group) = terminal.as_ref().and_then(Terminal::foreground).or(self.group.get()) {
                    let _ = kill_process_group(group, number(signal));
                }
            }
        }
    }

    /// Gives back its descriptors, which a remembered result must not hold.
    pub async fn close(&self) {
        self.group.take();
        self.terminal.take();
        self.input.close().await;
    }

    /// `None` unless it is detached.
    pub fn status(&self, id: &str) -> Option<Status> {
        Some(Status {
            summary: self.summary.clone()?,
            id: id.into(),
            age_ms: self.created.elapsed().as_millis() as u64,
            output_bytes: self.output.end(),
            running: self.output.outcome().is_none(),
            exit: self.output.outcome().and_then(Result::ok),
        })
    }
}

fn summary(program: &Program) -> String {
    let words = match program {
        Program::Shell(source) | Program::Python(source) => std::slice::from_ref(source),
        Program::Argv(argv) => argv,
    };
    words.iter().flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(SUMMARY).collect()
}

fn number(signal: Signal) -> process::Signal {
    match signal {
        Signal::Hup => process::Signal::HUP,
        Signal::Int => process::Signal::INT,
        Signal::Quit => process::Signal::QUIT,
        Signal::Kill => process::Signal::KILL,
        Signal::Usr1 => process::Signal::USR1,
        Signal::Usr2 => process::Signal::USR2,
        Signal::Term => process::Signal::TERM,
        Signal::Cont => process::Signal::CONT,
        Signal::Stop => process::Signal::STOP,
    }
}

impl Execution {
    pub async fn run(self, supervisor: &Supervisor, command: &Command) -> Reply<Exit> {
        let Self { exec, descriptors, mut stdout, mut stderr } = self;
        let drain = Drain::new(supervisor, command, &exec);
        let draining = async {
            tokio::join!(drain.until_closed(Some(&mut stdout)), drain.until_closed(stderr.as_mut()));
            pending().await
        };
        // Only the draining is ever cancelled, which loses nothing.
        let (code, ended_by) = tokio::select! {
            biased;
            ended = supervise(supervisor, command, exec, descriptors) => ended?,
            never = draining => never,
        };
        [stdout].into_iter().chain(stderr).for_each(|source| drain.what_is_left(&source));
        Ok(Exit {
            code,
            ended_by,
            truncated: drain.truncated.get(),
            duration_ms: command.created.elapsed().as_millis() as u64,
        })
    }
}

/// Starts the command, and returns once it has ended and no process of it is left.
async fn supervise(
    Supervisor { keepers, fence, oom, .. }: &Supervisor,
    command: &Command,
    exec: Exec,
    mut descriptors: Descriptors,
) -> Reply<(i32, EndedBy)> {
    if command.cancelled.initialized() {
        return Ok((CANCELLED, EndedBy::Cancel));
    }
    // A revocation may have come between the call and this task's first turn.
    if !fence.is_open() {
        return Err(Refusal::LeaseEnded);
    }
    let oom_kills = oom.kills();
    let exited =
        |code| (code, if code == KILLED && oom.kills() > oom_kills { EndedBy::Oom } else { EndedBy::Exit });

    let mut keeper = keepers.lend().map_err(|_| Refusal::Exhausted)?;
    let Exec { program, cwd, env, timeout_ms, grace_ms, terminal, delivery, .. } = exec;
    let (began, timeout) = (Instant::now(), timeout_ms.map_or(Duration::MAX, Duration::from_millis));
    let report = async {
        let order =
            Order { program, cwd, env, terminal: terminal.is_some(), announce: delivery != Delivery::Whole };
        let sent = keeper.order(&order, &descriptors.in_order()).await;
        drop((order, descriptors.stdin.take()));
        if sent.is_err() {
            return Some(Report::Refused(Refusal::Exhausted));
        }
        let first = keeper.report().await;
        let Some(Report::Started { pid }) = first else { return first };
        command.group.set(Pid::from_raw(pid));
        command.output.begin();
        keeper.report().await
    };
    // A keeper whose order was cut short never reports, and is discarded.
    let ending = tokio::select! {
        biased;
        () = fence.closed() => return fenced().await,
        report = report => match report {
            Some(Report::Exited { code, left_others: true }) => exited(code),
            Some(Report::Exited { code, left_others: false }) => {
                keepers.give_back(keeper);
                return Ok(exited(code));
            }
            Some(Report::Refused(refusal)) => return Err(refusal),
            // Its keeper was killed, so nothing holds the command's processes together any more.
            _ => return keepers.discard(keeper).await.map(|()| exited(KILLED)),
        },
        _ = command.cancelled.wait() => (CANCELLED, EndedBy::Cancel),
        () = sleep(timeout) => (TIMED_OUT, EndedBy::Timeout),
    };
    let grace = Duration::from_millis(grace_ms).min(timeout.saturating_sub(began.elapsed()).max(OVERTIME));
    // The lease's end cuts the grace short; `fenced` covers whatever `clear` had begun.
    tokio::select! {
        biased;
        () = fence.closed() => fenced().await,
        cleared = keepers.clear(keeper, grace) => cleared.map(|()| ending),
    }
}

async fn fenced<T>() -> Reply<T> {
    tree::end_all().await.and(Err(Refusal::LeaseEnded))
}
