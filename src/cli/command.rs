//! One command in a sandbox, as `run` and `exec` both run it.

use std::{
    collections::BTreeMap,
    env,
    io::{self, IsTerminal},
    pin::pin,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::SignedDuration;

use super::{
    interrupt::Interrupts,
    output::{is_closed_pipe, note, with_progress},
    stdio::{RawMode, forward, show, terminal_size},
};
use crate::{
    client::{self, Client, Execution, Socket},
    model::{ByteSize, EndedBy, Ending, ExecRequest, Holder, MAX_OUTPUT_BUDGET},
};

#[derive(clap::Args)]
pub struct CommandArgs {
    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Set a variable; a name alone passes on its value here
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Where the command starts [default: the workdir, or else /home/user]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Stop the command after this long, with exit code 124: 90, 90s, 5m or 1h
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    timeout: Option<u32>,
    /// Drop the output past this much, up to 160Mi
    #[arg(long, value_name = "SIZE", value_parser = budget)]
    output_budget: Option<u64>,
    /// The program and its arguments; no shell reads them
    #[arg(required = true, last = true, value_name = "COMMAND")]
    argv: Vec<String>,
}

/// Checked as far as it can be before a sandbox is involved.
pub struct Command {
    args: CommandArgs,
    env: BTreeMap<String, String>,
}

impl CommandArgs {
    pub fn prepare(mut self) -> Result<Command> {
        let env = self.env.iter().map(|word| variable(word)).collect::<Result<_>>()?;
        // A terminal would echo piped input, and act on its control characters.
        if self.tty && self.stdin && !io::stdin().is_terminal() {
            note("warning: standard input is not a terminal, so the command gets none");
            self.tty = false;
        }
        Ok(Command { args: self, env })
    }
}

impl Command {
    pub fn request(&self, holder: &Holder) -> ExecRequest {
        ExecRequest {
            argv: Some(self.args.argv.clone()),
            cwd: self.args.cwd.clone(),
            envs: Some(self.env.clone()),
            timeout_seconds: self.args.timeout.map(f64::from),
            output_budget: self.args.output_budget,
            terminal: self.args.tty.then(terminal_size),
            ..ExecRequest::new(holder.clone())
        }
    }

    /// Runs it, passes its output on as it comes, and returns its exit code.
    ///
    /// A signal cancels it, and a second one stops waiting for that; the result is then `None`.
    pub async fn run(
        self,
        client: &Client,
        execution: &Execution,
        holder: &Holder,
        interrupts: &mut Interrupts,
    ) -> Result<Option<u8>> {
        let request = self.request(holder);
        let outcome = if self.args.stdin {
            // With no id of ours, the command ends with the connection, however this process ends.
            let request = ExecRequest { sandbox_id: Some(execution.sandbox_id.clone()), ..request };
            let socket = interrupts.or(client.socket(&execution.run, &request)).await.transpose()?;
            let Some(socket) = socket else { return Ok(None) };
            let execution = Execution { command_id: socket.position.command_id.clone(), ..execution.clone() };
            attend(converse(socket, self.args.tty), client, &execution, holder, interrupts).await
        } else {
            let mut stream = client.stream(execution, request);
            attend(show(async || stream.next().await), client, execution, holder, interrupts).await
        };
        match outcome {
            Ok(ending) => Ok(ending.map(|ending| self.explain(&ending))),
            Err(error) if is_closed_pipe(&error) => Ok(Some(0)),
            Err(error) if error.downcast_ref::<client::Error>().is_some_and(|it| it.reason().is_none()) => {
                Err(error.context("the command may have run"))
            }
            Err(error) => Err(error),
        }
    }

    /// Says what cut the command short, and gives its exit code.
    fn explain(&self, ending: &Ending) -> u8 {
        if let Some(budget) = self.args.output_budget.filter(|_| ending.truncated) {
            note(format_args!("warning: output was truncated at {}", ByteSize(budget)));
        }
        let why = match ending.ended_by {
            EndedBy::Exit if ending.exit_code == 0 => return 0,
            EndedBy::Exit => String::new(),
            EndedBy::Timeout => format!(": it timed out after {}s", self.args.timeout.unwrap_or_default()),
            EndedBy::Cancel => ": it was cancelled".into(),
            EndedBy::Oom => ": the sandbox ran out of memory".into(),
        };
        note(format_args!("command terminated with exit code {}{why}", ending.exit_code));
        ending.exit_code.try_into().unwrap_or(u8::MAX)
    }
}

async fn converse(Socket { input, mut output, .. }: Socket, is_terminal: bool) -> Result<Option<Ending>> {
    let _raw = is_terminal.then(RawMode::enter).transpose()?;
    // Input that is still on its way is of no use to a command that has ended.
    tokio::select! {
        ending = show(async || output.next().await) => ending,
        Err(error) = forward(input, is_terminal) => Err(error),
    }
}

/// Waits for `shown`, and cancels the command at a signal or when its output has nowhere to go.
async fn attend(
    shown: impl Future<Output = Result<Option<Ending>>>,
    client: &Client,
    execution: &Execution,
    holder: &Holder,
    interrupts: &mut Interrupts,
) -> Result<Option<Ending>> {
    let mut shown = pin!(shown);
    if let Some(outcome) = interrupts.or(&mut shown).await {
        if outcome.as_ref().is_err_and(|error| error.is::<io::Error>()) {
            interrupts.or(client.cancel(execution, holder)).await;
        }
        return outcome;
    }
    let cancelled = async {
        // Dropping a cancel is safe: the ending says that the command is gone.
        tokio::select! {
            outcome = shown => outcome,
            never = client.keep_cancelling(execution, holder) => match never {},
        }
    };
    interrupts.or(with_progress("Cancelling", cancelled)).await.unwrap_or(Ok(None))
}

fn variable(word: &str) -> Result<(String, String)> {
    match word.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => {
            Ok((word.into(), env::var(word).ok().with_context(|| format!("--env: {word} is not set here"))?))
        }
    }
}

fn seconds(text: &str) -> Result<u32> {
    let bare = text.parse().ok();
    let seconds = bare.or_else(|| text.parse::<SignedDuration>().ok()?.as_secs().try_into().ok());
    seconds.filter(|seconds| (1..=3600).contains(seconds)).context("give a time from 1s to 1h")
}

fn budget(text: &str) -> Result<u64> {
    let ByteSize(bytes) = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(bytes <= MAX_OUTPUT_BUDGET, "the most is {}", ByteSize(MAX_OUTPUT_BUDGET));
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_seconds_or_a_duration_within_the_limit() {
        assert_eq!(["90", "90s", "1m30s", "1h"].map(|text| seconds(text).unwrap()), [90, 90, 90, 3600]);
        for bad in ["0", "500ms", "2h", "-5s", "soon", ""] {
            assert!(seconds(bad).is_err(), "{bad:?}");
        }
    }
}
