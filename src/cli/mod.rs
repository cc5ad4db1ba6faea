//! The command line, with kubectl's habits. `docs/cli.md` is its manual.

mod columns;
mod command;
mod cp;
mod delete;
mod describe;
mod detached;
mod doctor;
mod exec;
mod get;
mod image;
mod interrupt;
mod job;
mod lease;
mod mcp;
mod object;
mod output;
mod port_forward;
mod printer;
mod run;
mod selection;
mod stdio;
mod table;
mod target;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::{
    client::{self, Client},
    cluster,
    runtime::pods,
    server,
    settings::{ClientArgs, ServeArgs},
};

/// A hardened, throwaway container for each run of an AI agent, for as long as it holds a lease
#[derive(Parser)]
#[command(name = "leasebox", version, max_term_width = 110)]
#[command(
    after_help = "Get started:\n  leasebox image build\n  leasebox serve &\n  leasebox run -- python3 -c 'print(1)'"
)]
enum Verb {
    /// Run the reconciler and the HTTP API
    Serve(ServeArgs),
    /// Run a command in a new sandbox, which then goes away
    Run(run::Run),
    /// List sandboxes, runs, classes, jobs or proposals
    Get(get::Get),
    /// Show a sandbox's state, the reason for it, its limits and its events
    Describe(describe::Describe),
    /// Run a command in the sandbox of a live run
    Exec(exec::Exec),
    /// List a run's detached commands
    Ps(detached::Ps),
    /// Print a detached command's output
    Logs(detached::Logs),
    /// Stop a command, and all that it started
    Cancel(detached::Cancel),
    /// Copy files and directories into a sandbox or out of it
    Cp(cp::Cp),
    /// Forward local ports to listeners in a sandbox
    PortForward(port_forward::PortForward),
    /// Remove a sandbox; a run that still holds its lease gets a new one
    Delete(delete::Delete),
    /// Propose, approve, start and follow admitted jobs
    #[command(subcommand)]
    Job(job::Job),
    /// Check that `serve` would work with these settings, and say what to mend
    Doctor(ServeArgs),
    /// Ask a server whether it could run a command now
    Health(ClientArgs),
    /// Give a model a sandbox, as an MCP server on standard input and output
    Mcp(mcp::Mcp),
    /// Manage the sandbox image
    #[command(subcommand)]
    Image(ImageVerb),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Be the init container of a sandbox's Pod
    #[command(name = pods::INSTALL_VERB, hide = true)]
    InstallSupervisor { controller_key: String },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum ImageVerb {
    /// Build the default sandbox image
    Build(image::Build),
}

pub fn main() -> ExitCode {
    match Verb::try_parse() {
        Ok(verb) => verb.run().unwrap_or_else(|error| output::report(&error)),
        Err(usage) => {
            _ = usage.print();
            let runs_command = std::env::args_os().nth(1).is_some_and(|verb| verb == "run" || verb == "exec");
            if usage.use_stderr() && runs_command && !std::env::args_os().any(|word| word == "--") {
                output::note("The command goes after `--`.");
            }
            ExitCode::from(u8::from(usage.use_stderr()))
        }
    }
}

impl Verb {
    fn run(self) -> Result<ExitCode> {
        // Starting threads would be a large share of a client's whole life.
        let mut builder = match self {
            Self::Serve(_) | Self::Doctor(_) => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        let runtime = builder.enable_all().build()?;
        let outcome = runtime.block_on(self.perform());
        // Dropping it would wait for a write that a stalled reader holds up.
        runtime.shutdown_background();
        outcome
    }

    async fn perform(self) -> Result<ExitCode> {
        match self {
            Self::Run(run) => return run.perform().await,
            Self::Exec(exec) => return exec.perform().await,
            Self::Mcp(mcp) => return mcp.perform().await,
            Self::Job(job) => return job.perform().await,
            Self::Serve(args) => server::serve(args.resolve()?).await?,
            Self::Ps(ps) => ps.perform().await?,
            Self::Logs(logs) => logs.perform().await?,
            Self::Cancel(cancel) => cancel.perform().await?,
            Self::Get(get) => get.perform().await?,
            Self::Describe(describe) => describe.perform().await?,
            Self::Cp(cp) => cp.perform().await?,
            Self::PortForward(forward) => forward.perform().await?,
            Self::Delete(delete) => delete.perform().await?,
            Self::Doctor(args) => doctor::report(&server::diagnose(&args.resolve()?).await)?,
            Self::Health(args) => {
                let transport = match args.cluster()? {
                    Some(target) => client::kubectl(target),
                    None => client::direct(&args.url()?, None)?,
                };
                Client::new(transport).health().await?;
                output::print("ok\n")?;
            }
            Self::Image(ImageVerb::Build(build)) => build.perform().await?,
            Self::Crds => output::print(cluster::crds())?,
            Self::InstallSupervisor { controller_key } => pods::install(&controller_key)?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "leasebox", &mut script);
                output::print(script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn connect(args: &ClientArgs) -> Result<Client> {
    if let Some(target) = args.cluster()? {
        return Ok(Client::new(client::kubectl(target)));
    }
    let url = args.url()?;
    Ok(Client::new(client::direct(&url, args.token_for(&url)?.as_deref())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_collide() {
        Verb::command().debug_assert();
    }
}
