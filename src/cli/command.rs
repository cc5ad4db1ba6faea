//! One command in a sandbox, as `run` and `exec` both run it.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    env,
    io::{self, ErrorKind, IsTerminal, Read},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use k8s_openapi::jiff::SignedDuration;
use tokio::io::AsyncWriteExt;

use super::{
    interrupt::Interrupts,
    output::{note, with_progress},
};
use crate::{
    client::{Client, Execution},
    model::{ByteSize, EndedBy, Ending, ExecRequest, Holder, MAX_OUTPUT_BUDGET, MAX_STDIN},
};

#[derive(clap::Args)]
pub struct CommandArgs {
    /// Pass standard input to the command (100 MiB at most)
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Set a variable; a name alone passes on its value here
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Where the command starts [default: the workdir, or else /home/user]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Stop the command after this long, with exit code 124: 90, 90s, 5m or 1h
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = seconds)]
    timeout: u32,
    /// How much output to keep, up to 160Mi
    #[arg(long, value_name = "SIZE", default_value = "16Mi", value_parser = budget)]
    output_budget: u64,
    /// The program and its arguments; no shell reads them
    #[arg(required = true, last = true, value_name = "COMMAND")]
    argv: Vec<String>,
}

/// A command with its input read, so that bad input is refused before a sandbox is involved.
pub struct Command {
    args: CommandArgs,
    env: BTreeMap<String, String>,
    stdin: Option<Bytes>,
}

impl CommandArgs {
    pub fn prepare(self) -> Result<Command> {
        let env = self.env.iter().map(|word| variable(word)).collect::<Result<_>>()?;
        let stdin = self.stdin.then(read_stdin).transpose()?;
        Ok(Command { args: self, env, stdin })
    }
}

impl Command {
    /// Runs it, prints its output and returns its exit code.
    ///
    /// A signal cancels it, and a second one stops waiting for that; the result is then `None`.
    pub async fn run(
        self,
        client: &Client,
        execution: &Execution,
        holder: &Holder,
        interrupts: &mut Interrupts,
    ) -> Result<Option<u8>> {
        let CommandArgs { argv, cwd, timeout, output_budget, .. } = self.args;
        let request = ExecRequest {
            argv: Some(argv),
            cwd,
            envs: Some(self.env),
            stdin_b64: self.stdin,
            timeout_seconds: Some(timeout.into()),
            output_budget: Some(output_budget),
            ..ExecRequest::new(holder.clone())
        };
        let mut exec = pin!(client.exec(execution, request));
        let mut reply = interrupts.or(with_progress("Running", &mut exec)).await;
        if reply.is_none() {
            let cancelled = async {
                // Dropping a cancel is safe: the reply says that the command has ended.
                tokio::select! {
                    reply = exec => reply,
                    never = keep_cancelling(client, execution, holder) => match never {},
                }
            };
            reply = interrupts.or(with_progress("Cancelling", cancelled)).await;
        }
        let reply = match reply {
            None => return Ok(None),
            Some(Err(error)) if error.reason().is_none() => Err(error).context("the command may have run")?,
            Some(reply) => reply?,
        };
        interrupts.or(write_output(reply.output.as_bytes())).await.transpose()?;
        explain(&reply.ending, timeout, ByteSize(output_budget));
        Ok(Some(reply.ending.exit_code.try_into().unwrap_or(u8::MAX)))
    }
}

/// A cancel can overtake its command, so one is not enough.
async fn keep_cancelling(client: &Client, execution: &Execution, holder: &Holder) -> Infallible {
    loop {
        _ = client.cancel(execution, holder).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Writes off this thread, so that a slow reader does not stop a lease's renewal.
async fn write_output(output: &[u8]) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    match async { stdout.write_all(output).await.and(stdout.flush().await) }.await {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the command's output"),
    }
}

fn explain(ending: &Ending, timeout: u32, budget: ByteSize) {
    if ending.truncated {
        note(format_args!("warning: output was truncated at {budget}; --output-budget keeps more"));
    }
    let why = match ending.ended_by {
        EndedBy::Exit if ending.exit_code == 0 => return,
        EndedBy::Exit => String::new(),
        EndedBy::Timeout => format!(": it timed out after {timeout}s"),
        EndedBy::Cancel => ": it was cancelled".into(),
        EndedBy::Oom => ": the sandbox ran out of memory".into(),
    };
    note(format_args!("command terminated with exit code {}{why}", ending.exit_code));
}

fn read_stdin() -> Result<Bytes> {
    if io::stdin().is_terminal() {
        note("Reading the command's input; end it with Ctrl-D.");
    }
    let mut input = Vec::new();
    io::stdin().take(MAX_STDIN as u64 + 1).read_to_end(&mut input).context("cannot read standard input")?;
    ensure!(input.len() <= MAX_STDIN, "standard input is larger than {}", ByteSize(MAX_STDIN as u64));
    Ok(input.into())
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
