//! Runs commands in sandboxes, for those who hold the lease.

mod gate;
mod running;
mod waiting;

use bytes::Bytes;

use self::waiting::Waiting;
pub use self::{
    gate::{Access, Gate},
    running::{Progress, Running},
};
use crate::{
    channel::{Broken, Call, Exec, Pipe, Writer},
    model::{Command, CommandId, HOME, Holder, Key, Naming, Result, RunId, workdir_mount},
    reconcile::Need,
    runtime::Channel,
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

    /// Hands the command to the run's sandbox. Dropping the result does not stop it.
    pub async fn start(&self, run: &RunId, command: Command) -> Result<Running> {
        let need = Need {
            holder: command.holder.clone(),
            workdir: command.workdir.clone(),
            sandbox_id: command.sandbox_id.clone(),
        };
        let place = command.id.as_ref().map(|id| self.waiting.enter(run, id, &command.holder));
        let fingerprint = command.id.as_ref().map(|_| fingerprint(&command));
        let access = self.gate.enter(run, need).await?;

        let id = command.id.unwrap_or_else(CommandId::random);
        let home = access.session.binding.workdir.as_deref().map_or(HOME.into(), workdir_mount);
        let mut env = command.env;
        for (name, value) in [("HOME", HOME), ("TMPDIR", "/tmp"), ("LANG", "C.UTF-8")] {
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
            cwd: match command.cwd {
                Some(cwd) if cwd.starts_with('/') => cwd,
                Some(cwd) => format!("{home}/{cwd}"),
                None => home,
            },
            env,
            timeout_ms: command.timeout_ms,
            grace_ms: GRACE_MS,
            output_budget: command.output_budget,
            stdin: !command.stdin.is_empty(),
            cancelled: place.is_some_and(|place| place.leave_cancelled()),
        }));
        let reader = send(&access.session.link, &call, command.stdin).await;
        Ok(Running::new(access, reader, command.timeout_ms, command.output_budget))
    }

    /// True once the command was stopped and no process of it is left.
    pub async fn cancel(&self, run: &RunId, id: &CommandId, holder: &Holder) -> Result<bool> {
        let was_waiting = self.waiting.cancel(run, id, holder);
        let stopped = match self.gate.of_holder(&Key::Run(run.clone()), holder).await? {
            Some(access) => access.ask(&Call::Cancel { id: id.to_string() }).await?,
            None => false,
        };
        Ok(was_waiting || stopped)
    }
}

async fn send(link: &Channel, call: &Call, stdin: Bytes) -> Result<crate::channel::Reader, Broken> {
    if stdin.is_empty() {
        return link.caller().send(call).await;
    }
    let (writer, reader) = link.caller().open(call).await?;
    // A task of its own, so that the command gets all its input even if the caller hangs up.
    tokio::spawn(feed(writer, stdin));
    Ok(reader)
}

async fn feed(mut writer: Writer, stdin: Bytes) -> Result<(), Broken> {
    writer.data(Pipe::Main, stdin).await?;
    writer.end()
}

/// What makes two requests the same. `sandbox_id` is no part of it: a retry may add it.
fn fingerprint(command: &Command) -> String {
    let Command { program, cwd, env, timeout_ms, output_budget, stdin, .. } = command;
    let fields = serde_json::to_vec(&(program, cwd, env, timeout_ms, output_budget)).expect("plain data");
    blake3::Hasher::new().update(&fields).update(stdin).finalize().to_string()
}
