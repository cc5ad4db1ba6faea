//! One command, from its pipes to the confirmation that nothing of it is left.

use std::{
    future::pending,
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
    rc::Rc,
    time::Duration,
};

use tokio::{
    net::unix::pipe,
    sync::SetOnce,
    time::{Instant, sleep},
};

use super::{
    Supervisor,
    drain::Drain,
    input::Input,
    keeper::{Order, Report},
    output::{Follower, Output},
    tree,
};
use crate::channel::{Broken, EndedBy, Exec, Exit, Frame, Reader, Refusal, Reply, Writer};

const TIMED_OUT: i32 = 124;
const KILLED: i32 = 128 + 9;
const CANCELLED: i32 = 128 + 15;

/// What calls share of a command.
pub struct Command {
    pub fingerprint: Option<String>,
    pub output: Rc<Output>,
    pub input: Input,
    cancelled: SetOnce<()>,
}

/// What only the task that runs it has.
pub struct Execution {
    exec: Exec,
    stdin: Option<PipeReader>,
    stdout: PipeWriter,
    drain: Drain,
}

/// One call's place at a command.
pub struct Attachment {
    command: Rc<Command>,
    follower: Follower,
}

impl Command {
    pub fn prepare(mut exec: Exec) -> io::Result<(Rc<Self>, Execution)> {
        let (stdin, feed) = exec.stdin.then(io::pipe).transpose()?.unzip();
        let feed = feed.map(|feed| pipe::Sender::from_owned_fd(feed.into())).transpose()?;
        let (drained, stdout) = io::pipe()?;
        let drain = Drain::new(drained, exec.output_budget)?;
        let command = Self {
            output: Output::new(exec.fingerprint.is_some()),
            fingerprint: exec.fingerprint.take(),
            input: Input::new(feed),
            cancelled: SetOnce::new_with(exec.cancelled.then_some(())),
        };
        Ok((Rc::new(command), Execution { exec, stdin, stdout, drain }))
    }

    pub fn attach(self: &Rc<Self>) -> Reply<Attachment> {
        let follower = self.output.follow().ok_or(Refusal::ResultExpired)?;
        Ok(Attachment { command: self.clone(), follower })
    }

    pub fn cancel(&self) {
        let _ = self.cancelled.set(());
    }
}

impl Attachment {
    pub async fn serve(mut self, mut writer: Writer, mut reader: Reader) -> Result<(), Broken> {
        let feed = async {
            self.command.input.feed(&mut reader).await;
            pending().await
        };
        let follow = async {
            loop {
                // Both are cancel safe.
                let frame = tokio::select! {
                    biased;
                    frame = self.follower.next() => frame,
                    () = writer.abandoned() => return Err(Broken::Closed),
                };
                match frame {
                    Frame::Data(pipe, bytes) => writer.data(pipe, bytes).await?,
                    Frame::Message(outcome) => return writer.last(&outcome).await,
                }
            }
        };
        // Only `feed` is ever cancelled, which is safe.
        tokio::select! { biased; outcome = follow => outcome, never = feed => never }
    }
}

impl Execution {
    pub async fn run(self, supervisor: &Supervisor, command: &Command) -> Reply<Exit> {
        let Self { exec, stdin, stdout, mut drain } = self;
        let started = Instant::now();
        // Only the draining is ever cancelled, which loses nothing.
        let (code, ended_by) = tokio::select! {
            biased;
            ended = supervise(supervisor, command, exec, stdin, stdout) => ended?,
            never = async { drain.until_closed(supervisor, command).await; pending().await } => never,
        };
        drain.what_is_left(supervisor, command);
        Ok(Exit {
            code,
            ended_by,
            truncated: drain.truncated,
            duration_ms: started.elapsed().as_millis() as u64,
        })
    }
}

/// Starts the command, and returns once it has ended and no process of it is left.
async fn supervise(
    Supervisor { keepers, fence, oom, .. }: &Supervisor,
    command: &Command,
    exec: Exec,
    stdin: Option<PipeReader>,
    stdout: PipeWriter,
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
    let Exec { program, cwd, env, timeout_ms, grace_ms, .. } = exec;
    let report = async {
        let order = Order { program, cwd, env };
        // One pipe for stdout and stderr keeps them in the order written.
        let descriptors: Vec<_> =
            [stdout.as_fd(); 2].into_iter().chain(stdin.as_ref().map(AsFd::as_fd)).collect();
        let sent = keeper.order(&order, &descriptors).await;
        drop((order, stdin));
        if sent.is_err() { Some(Report::Refused(Refusal::Exhausted)) } else { keeper.report().await }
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
        () = sleep(Duration::from_millis(timeout_ms)) => (TIMED_OUT, EndedBy::Timeout),
    };
    // The lease's end cuts the grace short; `fenced` covers whatever `clear` had begun.
    tokio::select! {
        biased;
        () = fence.closed() => fenced().await,
        cleared = keepers.clear(keeper, Duration::from_millis(grace_ms)) => cleared.map(|()| ending),
    }
}

async fn fenced<T>() -> Reply<T> {
    tree::end_all().await.and(Err(Refusal::LeaseEnded))
}
