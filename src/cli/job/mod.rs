//! `leasebox job`.

mod manifest;
mod show;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use http::StatusCode;

use self::show::Output;
use super::{
    connect,
    output::{note, print, with_progress},
    selection::{ledger_id, one_run},
};
use crate::{
    client::{self, Client, patiently},
    model::{
        ClassName, JobId, Problem, ProposalId, RunId, Workdir,
        job::{
            ApprovalRequest, BudgetSpec, Decision, JobState, JobStatus, Outcome, PermissionMode, Permissions,
            ProposalRequest, ReadinessRequest, ReadinessStatus,
        },
        random_hex,
    },
    settings::ClientArgs,
};

#[derive(Subcommand)]
pub enum Job {
    /// Say whether a job could start now
    Readiness {
        /// A manifest in JSON or YAML, or - for standard input
        #[arg(short = 'f', long = "filename", value_name = "FILE")]
        manifest: Option<PathBuf>,
        /// The class to run it in [default: default]
        #[arg(long)]
        class: Option<ClassName>,
        #[command(flatten)]
        common: Common,
    },
    /// Propose a job, as the holder of a run's lease
    Propose {
        #[arg(value_parser = one_run)]
        run: RunId,
        /// A manifest in JSON or YAML, or - for standard input
        #[arg(short = 'f', long = "filename", value_name = "FILE")]
        manifest: PathBuf,
        /// What the mounts' sources lie in [default: the run's]
        #[arg(long, value_name = "DIR")]
        workdir: Option<Workdir>,
        #[command(flatten)]
        common: Common,
    },
    /// Approve a proposal, with the approver token
    Approve(Decide),
    /// Deny a proposal, with the approver token
    Deny(Decide),
    /// Set a run's permission mode or budget, with the approver token
    Permit {
        #[arg(value_parser = one_run)]
        run: RunId,
        /// approval, full_access or debug; none replaces an approval
        #[arg(long, value_parser = mode)]
        mode: Option<PermissionMode>,
        /// For how long its jobs may run in all
        #[arg(long, value_name = "N")]
        seconds: Option<u32>,
        /// How many jobs it may have
        #[arg(long, value_name = "N")]
        calls: Option<u32>,
        #[command(flatten)]
        connection: ClientArgs,
    },
    /// Ask for a proposal's admission, which gives the job's id
    Admit {
        #[arg(value_parser = ledger_id::<ProposalId>)]
        proposal: ProposalId,
        /// The same key gets the same answer [default: a new one]
        #[arg(long, alias = "idempotency-key", value_parser = key)]
        key: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Start an admitted job
    Start(Change),
    /// Cancel a job
    Cancel(Change),
    /// Show a job, or exactly what a proposal would run
    Status {
        /// A job's id, or a proposal's
        #[arg(value_parser = ledger_id::<String>)]
        id: String,
        /// Wait for the job's receipt, and fail unless it succeeded
        #[arg(short, long)]
        wait: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Print the stdout and stderr of a job that has ended
    Logs {
        #[arg(value_parser = ledger_id::<JobId>)]
        job: JobId,
        #[command(flatten)]
        connection: ClientArgs,
    },
    /// Write one of a job's artifacts to standard output
    Artifact {
        #[arg(value_parser = ledger_id::<JobId>)]
        job: JobId,
        /// Relative to /output
        path: String,
        #[command(flatten)]
        connection: ClientArgs,
    },
}

#[derive(Args)]
pub struct Common {
    /// The format, in place of a description
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Output>,
    #[command(flatten)]
    connection: ClientArgs,
}

#[derive(Args)]
pub struct Decide {
    #[arg(value_parser = ledger_id::<ProposalId>)]
    proposal: ProposalId,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Change {
    #[arg(value_parser = ledger_id::<JobId>)]
    job: JobId,
    /// The same key does nothing again [default: the job's id]
    #[arg(long, alias = "idempotency-key", value_parser = key)]
    key: Option<String>,
    /// Wait for the receipt; after a start, fail unless the job succeeded
    #[arg(short, long)]
    wait: bool,
    #[command(flatten)]
    common: Common,
}

impl Job {
    pub async fn perform(self) -> Result<ExitCode> {
        match self {
            Self::Readiness { manifest, class, common } => {
                let manifest = manifest.as_deref().map(manifest::read).transpose()?;
                let readiness =
                    common.connect()?.job_readiness(&ReadinessRequest { manifest, class }).await?;
                show::print_as(common.output, &readiness)?;
                return Ok(ExitCode::from(u8::from(readiness.status != ReadinessStatus::Ready)));
            }
            Self::Propose { run, manifest, workdir, common } => {
                let (manifest, client) = (manifest::read(&manifest)?, common.connect()?);
                let row = client.lease(&run).await?.row;
                let (uid, owner) = (row.uid.parse()?, row.owner.context("the run has no owner")?.parse()?);
                let request = ProposalRequest { run_id: run, uid, owner, manifest, workdir };
                show::print_as(common.output, &client.propose(&request).await?)?;
            }
            Self::Approve(decide) => decide.perform(Decision::Approve).await?,
            Self::Deny(decide) => decide.perform(Decision::Deny).await?,
            Self::Permit { run, mode, seconds, calls, connection } => {
                let budget = seconds.or(calls).map(|_| BudgetSpec { seconds, calls });
                ensure!(mode.is_some() || budget.is_some(), "give --mode, --seconds or --calls");
                let change = Permissions { permission_mode: mode, budget };
                connect(&connection.into_approver())?.permit(&run, &change).await?;
                print(format!("permissions of run \"{run}\" set\n"))?;
            }
            Self::Admit { proposal, key, common } => {
                let reply = common.connect()?.admit(&key.unwrap_or_else(random_hex::<16>), proposal).await?;
                if reply.allowed || matches!(common.output, Some(Output::Json | Output::Yaml)) {
                    show::print_as(common.output, &reply)?;
                }
                ensure!(reply.allowed, denial(reply.why));
            }
            Self::Start(Change { job, key, wait, common }) => {
                let client = common.connect()?;
                let status = client.start_job(&key.unwrap_or_else(|| job.to_string()), job).await?;
                return common.report(&client, status, wait).await;
            }
            Self::Cancel(Change { job, key, wait, common }) => {
                let client = common.connect()?;
                let status = client.cancel_job(&key.unwrap_or_else(|| job.to_string()), job).await?;
                common.report(&client, status, wait).await?;
            }
            Self::Status { id, wait, common } => {
                let client = common.connect()?;
                if !id.starts_with(ProposalId::PREFIX) {
                    return common.report(&client, client.job(&id.parse()?, 0).await?, wait).await;
                }
                ensure!(!wait, "--wait needs a job's id, which `leasebox job admit` gives");
                show::print_as(common.output, &client.proposal(&id.parse()?).await?)?;
            }
            Self::Logs { job, connection } => {
                let logs = connect(&connection)?.job_logs(&job).await?;
                ensure!(
                    logs.complete,
                    "the job has not ended; `leasebox job status --wait {job}` waits for it"
                );
                show::print_logs(&logs)?;
                if logs.stdout_truncated || logs.stderr_truncated {
                    note("warning: only the first 256 KiB and 4,096 lines of a stream are kept");
                }
            }
            Self::Artifact { job, path, connection } => {
                print(connect(&connection)?.artifact(&job, &path).await?)?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Common {
    fn connect(&self) -> Result<Client> {
        connect(&self.connection)
    }

    async fn report(&self, client: &Client, mut status: JobStatus, wait: bool) -> Result<ExitCode> {
        while wait && !matches!(status.state, JobState::Finished | JobState::Refused) {
            let latest =
                with_progress("Waiting for the receipt", patiently(|| client.job(&status.admission_id, 30)));
            status = JobStatus { replayed: status.replayed, ..latest.await? };
        }
        show::print_as(self.output, &status)?;
        let succeeded = status.conclusion.is_some_and(|it| it.outcome == Outcome::Succeeded);
        Ok(ExitCode::from(u8::from(wait && !succeeded)))
    }
}

impl Decide {
    async fn perform(self, decision: Decision) -> Result<()> {
        let request = ApprovalRequest { proposal_id: self.proposal, decision };
        let decided = connect(&self.common.connection.into_approver())?.decide(&request).await?;
        show::print_as(self.common.output, &decided)
    }
}

fn denial(problem: Problem) -> client::Error {
    client::Error::Refused { status: StatusCode::FORBIDDEN, problem }
}

fn mode(text: &str) -> serde_json::Result<PermissionMode> {
    serde_json::from_value(text.to_ascii_lowercase().into())
}

fn key(text: &str) -> Result<String> {
    if text.is_empty() || text.contains(char::is_control) {
        bail!("a key is one line of text");
    }
    Ok(text.into())
}
