//! A job's one command, from its launch to its ending.
//!
//! It runs detached, so the supervisor keeps its log and result for a controller that comes back.

use std::{future::pending, time::Duration};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{log::Log, output};
use crate::{
    channel::{Call, Delivery, Exec, Pipe, Program},
    exec::{Access, Gate},
    model::{
        CommandId, EndedBy, Ending, Error, HOME, Progress, Reason, Result, Timestamp,
        job::{Conclusion, Job, Outcome, Receipt, Step, cancelled},
    },
    reconcile::Need,
    store::Ledger,
};

/// After the grace period, for a supervisor to confirm a kill. Then the engine does the stopping.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Entitlement {
    Launch,
    /// Only to follow, stop or clean up what was launched.
    Recover,
}

pub struct Execution<'a> {
    gate: &'a Gate,
    ledger: &'a Ledger,
    job: &'a Job,
    cancellation: &'a CancellationToken,
    /// The container of the launch, and when that was.
    launch: Option<(String, Timestamp)>,
    logs: [Log; 2],
}

impl<'a> Execution<'a> {
    pub fn new(
        gate: &'a Gate,
        ledger: &'a Ledger,
        job: &'a Job,
        cancellation: &'a CancellationToken,
    ) -> Self {
        let launch = job.sandbox_id.clone().zip(job.time_of(Step::Launched));
        let capture = job.proposal.manifest.output;
        let logs = [capture.capture_stdout, capture.capture_stderr].map(|on| Log::new(on.unwrap_or(true)));
        Self { gate, ledger, job, cancellation, launch, logs }
    }

    /// The job's ending, and its stdout and stderr. An error means that it is not yet known.
    pub async fn see_out(mut self, entitlement: Entitlement) -> Result<(Receipt, [Log; 2])> {
        let receipt = match self.execute(entitlement).await {
            Ok(ending) => self.conclude(ending).await?,
            Err(error) if self.launch.is_some() && is_passing(&error) => return Err(error),
            Err(error) => {
                let mut failed = Receipt::empty(Outcome::Failed).withholding(error);
                let ran =
                    self.launch.as_ref().map(|(_, at)| Timestamp::now().duration_since(*at).as_millis());
                failed.conclusion.duration_ms = self.charge(ran.unwrap_or(0).max(0) as u64);
                failed
            }
        };
        let [stdout_truncated, stderr_truncated] = self.logs.each_ref().map(Log::is_truncated);
        Ok((Receipt { stdout_truncated, stderr_truncated, ..receipt }, self.logs))
    }

    async fn execute(&mut self, entitlement: Entitlement) -> Result<Ending> {
        if entitlement == Entitlement::Launch {
            self.launch().await?;
        }
        let access = self.enter().await?;
        let (caller, cancellation) = (access.session.link.caller().clone(), self.cancellation);
        let grace = Duration::from_millis(self.job.proposal.manifest.grace_ms());
        let stop = async {
            cancellation.cancelled().await;
            let ask = async {
                let _ = caller.ask::<bool>(&Call::Cancel { id: command_id().to_string() }).await;
                pending().await
            };
            tokio::select! { never = ask => never, () = sleep(grace + KILL_PATIENCE) => {} }
        };
        // Whichever is dropped, the container goes next.
        tokio::select! { ending = self.follow(access) => ending, () = stop => Err(cancelled()) }
    }

    /// Has the container made, records it, and only then hands it the command.
    async fn launch(&mut self) -> Result<()> {
        let made = self.cancellation.run_until_cancelled(self.access(None)).await;
        let sandbox_id = made.ok_or_else(cancelled)??.session.sandbox_id.clone();
        self.ledger.launch(&self.job.id, &sandbox_id).await?;
        self.launch = Some((sandbox_id, Timestamp::now()));

        let (access, manifest) = (self.enter().await?, &self.job.proposal.manifest);
        let env = [("HOME", HOME), ("TMPDIR", "/tmp"), ("LANG", "C.UTF-8")];
        let call = Call::Exec(Box::new(Exec {
            id: command_id().to_string(),
            fingerprint: Some(self.job.admission.manifest_digest.clone()),
            grant: access.grant(),
            program: Program::Argv(manifest.command.argv()),
            cwd: manifest.command.working_directory.as_deref().unwrap_or(HOME).into(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            timeout_ms: Some(self.timeout_ms()),
            grace_ms: manifest.grace_ms(),
            output_budget: None,
            pipe_budget: Some(Log::BUDGET),
            delivery: Delivery::Detached,
            offset: 0,
            stdin: None,
            terminal: None,
            cancelled: false,
        }));
        access.detached(command_id(), &call, self.longest_ms(), 0).await.next().await.map(drop)
    }

    async fn follow(&mut self, access: Access) -> Result<Ending> {
        let call = Call::Logs { id: command_id().to_string(), offset: 0, follow: true };
        let mut running = access.detached(command_id(), &call, self.longest_ms(), 2 * Log::BUDGET).await;
        let mut received = 0;
        loop {
            match running.next().await {
                Ok(Progress::Output(pipe, bytes)) => {
                    received += bytes.len() as u64;
                    self.logs[usize::from(pipe != Pipe::Main)].push(&bytes);
                }
                Ok(Progress::At(at)) if at.offset > received => self.logs.iter_mut().for_each(Log::mark_gap),
                Ok(Progress::At(_) | Progress::CaughtUp) => {}
                Ok(Progress::Ended(ending)) => return Ok(ending),
                Err(error) if error.reason == Reason::NotFound => return Err(never_ran()),
                Err(error) => return Err(error),
            }
        }
    }

    async fn conclude(&self, Ending { exit_code, ended_by, duration_ms, .. }: Ending) -> Result<Receipt> {
        let failed = |why: String| Receipt::empty(Outcome::Failed).withholding(Reason::JobFailed.error(why));
        let receipt = match (ended_by, exit_code) {
            (EndedBy::Exit, 0) => {
                let (succeeded, limit) =
                    (Receipt::empty(Outcome::Succeeded), self.job.proposal.manifest.max_output());
                match output::stage(|| self.enter(), self.ledger, &self.job.id, limit).await {
                    Ok(artifacts) => Receipt { artifacts, ..succeeded },
                    Err(error) if is_passing(&error) => return Err(error),
                    Err(error) => succeeded.withholding(error),
                }
            }
            (EndedBy::Exit, code) => failed(format!("the job exited with code {code}")),
            (EndedBy::Oom, _) => failed("the job ran out of memory".into()),
            // The ledger turns this into `cancelled`, if it has the cancellation.
            (EndedBy::Cancel, _) => failed("the job was stopped".into()),
            (EndedBy::Timeout, _) => Receipt::empty(Outcome::TimedOut).withholding(
                Reason::JobTimedOut
                    .error(format!("the job was stopped after {} s", self.timeout_ms() / 1000)),
            ),
        };
        let (exit_code, ended_by, duration_ms) = (Some(exit_code), Some(ended_by), self.charge(duration_ms));
        Ok(Receipt {
            conclusion: Conclusion { exit_code, ended_by, duration_ms, ..receipt.conclusion },
            ..receipt
        })
    }

    /// The container of the launch, and never another.
    async fn enter(&self) -> Result<Access> {
        let (sandbox_id, _) = self.launch.clone().ok_or_else(never_ran)?;
        self.access(Some(sandbox_id)).await
    }

    async fn access(&self, sandbox_id: Option<String>) -> Result<Access> {
        let need = Need { holder: self.job.proposal.holder.clone(), workdir: None, sandbox_id };
        self.gate.enter_job(&self.job.proposal.run_id, &self.job.id, need).await
    }

    fn timeout_ms(&self) -> u64 {
        self.job.started().map_or(0, |start| u64::from(start.timeout_seconds) * 1000)
    }

    fn longest_ms(&self) -> u64 {
        self.timeout_ms() + self.job.proposal.manifest.grace_ms()
    }

    fn charge(&self, duration_ms: u64) -> u64 {
        duration_ms.min(self.longest_ms())
    }
}

/// The sandbox has no other command.
fn command_id() -> CommandId {
    "job".parse().expect("a valid id")
}

/// Whether the job may well be running, or have its result, behind this error.
fn is_passing(error: &Error) -> bool {
    matches!(error.reason, Reason::DatabaseUnavailable | Reason::DaemonUnreachable | Reason::ChannelLost)
}

fn never_ran() -> Error {
    Reason::JobInterrupted.error("the start was interrupted before the command ran, and is never repeated")
}
