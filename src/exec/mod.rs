//! Runs commands in sandboxes, for those who hold the lease.

mod detached;
mod gate;
mod live;
mod running;
mod waiting;

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use self::waiting::Waiting;
pub use self::{
    gate::{Access, Gate},
    live::Live,
    running::Running,
};
use crate::{
    channel::{Broken, Call, Delivery, Exec, Pipe, Stdin, Writer},
    model::{Command, CommandId, HOME, Holder, Key, Naming, Reason, Result, RunId, absolute},
    reconcile::Need,
};

/// Between TERM and KILL.
const GRACE_MS: u64 = 250;

pub struct Commands {
    gate: Gate,
    naming: Naming,
    waiting: Waiting,
}

impl Commands {
    pub fn new(gate: Gate, naming: Naming) -> Self {
        Self { gate, naming, waiting: Waiting::default() }
    }

    /// Hands the command to the run's sandbox. Dropping the result stops only a stream with no id.
    pub async fn start(&self, run: &RunId, command: Command) -> Result<Running> {
        let (input, is_stream) = (command.stdin.clone(), command.delivery == Delivery::Stream);
        let (mut running, writer) =
            self.call(run, command, (!input.is_empty()).then_some(Stdin::Resent)).await?;
        // A task of its own, so that the command gets all its input even if the caller hangs up.
        let feeding = writer.map(|writer| tokio::spawn(feed(writer, input)));
        // But a stream's channel must close with its reader; one that resumes brings the input again.
        running.feeding = feeding.filter(|_| is_stream).map(AbortOnDropHandle::new);
        Ok(running)
    }

    /// As [`Self::start`], for a command whose input is still to come.
    pub async fn start_live(&self, run: &RunId, command: Command) -> Result<(Running, Live)> {
        if !command.stdin.is_empty() {
            return Err(
                Reason::InvalidRequest.error("on a WebSocket, input comes in frames and not in stdin_b64")
            );
        }
        let (running, stdin) = self.call(run, command, Some(Stdin::Live)).await?;
        let caller = running.access().session.link.caller().clone();
        let live = Live { caller, id: running.id().clone(), stdin, ended: false };
        Ok((running, live))
    }

    async fn call(
        &self,
        run: &RunId,
        command: Command,
        stdin: Option<Stdin>,
    ) -> Result<(Running, Option<Writer>)> {
        let need = Need {
            holder: command.holder.clone(),
            workdir: command.workdir.clone(),
            sandbox_id: command.sandbox_id.clone(),
        };
        let place = command.id.as_ref().map(|id| self.waiting.enter(run, id, &command.holder));
        let fingerprint = command.id.as_ref().map(|_| fingerprint(&command, stdin));
        let access = self.gate.enter(run, need).await?;

        let id = command.id.unwrap_or_else(CommandId::random);
        let mut env = command.env;
        let term = command.terminal.map(|_| ("TERM", "xterm-256color"));
        for (name, value) in [("HOME", HOME), ("TMPDIR", "/tmp"), ("LANG", "C.UTF-8")].into_iter().chain(term)
        {
            env.entry(name.into()).or_insert_with(|| value.into());
        }
        for (name, value) in [("EXECUTION_ID", &*id), ("RUN_ID", run), ("UID", &command.holder.uid)] {
            env.insert(self.naming.variable(name), value.into());
        }
        let call = Call::Exec(Box::new(Exec {
            id: id.to_string(),
            fingerprint,
            grant: access.grant(),
            program: command.program,
            cwd: absolute(access.session.binding.workdir.as_deref(), command.cwd.as_deref()),
            env,
            timeout_ms: command.timeout_ms,
            grace_ms: GRACE_MS,
            output_budget: command.output_budget,
            pipe_budget: None,
            delivery: command.delivery,
            offset: command.offset,
            stdin,
            terminal: command.terminal,
            cancelled: place.is_some_and(|mut place| place.leave()),
        }));
        let caller = access.session.link.caller();
        let (writer, reader) = match stdin {
            None => (None, caller.send(&call).await),
            Some(_) => match caller.open(&call).await {
                Ok((writer, reader)) => (Some(writer), Ok(reader)),
                Err(broken) => (None, Err(broken)),
            },
        };
        let running = Running::new(access, id, reader, command.delivery);
        Ok((running.within(command.timeout_ms, command.output_budget), writer))
    }

    /// True once the command was stopped and no process of it is left.
    pub async fn cancel(&self, run: &RunId, id: &CommandId, holder: &Holder) -> Result<bool> {
        let was_waiting = self.waiting.cancel(run, id, holder);
        let key = Key::Run(run.clone());
        // The request that waited may be a retry, of a command that still runs where we cannot yet reach.
        let is_out_of_touch = self.gate.reconciler.is_out_of_touch(&key);
        match self.gate.of_holder(&key, holder).await? {
            Some(access) => Ok(access.ask(&Call::Cancel { id: id.to_string() }).await? || was_waiting),
            None => Ok(was_waiting && !is_out_of_touch),
        }
    }
}

async fn feed(mut writer: Writer, stdin: Bytes) -> Result<(), Broken> {
    writer.data(Pipe::Main, stdin).await?;
    writer.end()
}

/// What makes two requests the same. A retry may add `sandbox_id`, and have another terminal size.
fn fingerprint(command: &Command, input: Option<Stdin>) -> String {
    let Command { program, cwd, env, timeout_ms, output_budget, stdin, terminal, delivery, .. } = command;
    let fields = (program, cwd, env, timeout_ms, output_budget, terminal.is_some(), delivery, input);
    let fields = serde_json::to_vec(&fields).expect("plain data");
    blake3::Hasher::new().update(&fields).update(stdin).finalize().to_string()
}
