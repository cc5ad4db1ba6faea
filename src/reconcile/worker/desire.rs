//! One read of what the store wants for a key.

use std::sync::Arc;

use futures::future::OptionFuture;

use super::super::{
    Reconciler,
    plan::{Want, Wanted},
    pools,
    slot::{Asks, Need, command_lost},
};
use crate::model::{
    Chore, Class, Error, Holder, JobId, Key, Removal, Result, Run, Start, Workdir, run_missing,
};

pub enum Desire {
    Unknown(Error),
    /// The key has no row, or is no run's.
    Missing(Removal, Error),
    /// A place in a pool that its class still has.
    Pool(Order),
    /// A job that was started and has no ending.
    Job {
        run: Box<Run>,
        holder: Holder,
        order: Result<Order>,
        is_launched: bool,
    },
    Run {
        run: Box<Run>,
        /// What the row asks for. An error keeps a sandbox that exists, and creates none.
        order: Result<Order>,
        starts_on_lease: bool,
    },
}

pub struct Order {
    pub class: Arc<Class>,
    pub workdir: Option<Workdir>,
    pub job_mounts: Option<Vec<(Workdir, String)>>,
}

impl Desire {
    pub async fn read<L>(shared: &Reconciler<L>, key: &Key) -> Self {
        if let Key::Pool(class, place) = key {
            return match shared.config.classes.get(class) {
                Ok(class) if *place < class.pool.size => {
                    Self::Pool(Order { class, workdir: None, job_mounts: None })
                }
                _ => Self::Missing(Removal::PoolChanged, command_lost()),
            };
        }
        let Some(id) = key.run() else {
            return Self::Missing(Removal::MissingLabels, command_lost());
        };
        match shared.runs.get(id).await {
            Err(error) => Self::Unknown(error),
            Ok(None) => Self::Missing(Removal::RunMissing, run_missing(id)),
            Ok(Some(run)) if let Key::Job(_, job) = key => Self::of_job(shared, run, job).await,
            Ok(Some(run)) => {
                let order = (|| {
                    let class = run.class()?;
                    Ok(Order {
                        class: shared.config.classes.get(&class)?,
                        workdir: parse(&run.row.workdir)?,
                        job_mounts: None,
                    })
                })();
                // A faulty order is tried at once, so that its status says what is wrong.
                let eager = order.as_ref().map_or(true, |order: &Order| {
                    order.class.start == Start::OnLease && order.class.jobs.allow_exec
                });
                Self::Run { run: Box::new(run), order, starts_on_lease: eager && !shared.config.attached }
            }
        }
    }

    async fn of_job<L>(shared: &Reconciler<L>, run: Run, id: &JobId) -> Self {
        let job = match OptionFuture::from(shared.orders.get().map(|orders| orders.under_way(id))).await {
            Some(Ok(Some(job))) => job,
            Some(Err(error)) => return Self::Unknown(error),
            _ => return Self::Missing(Removal::JobEnded, command_lost()),
        };
        let order = job.class(&shared.config.classes).and_then(|class| {
            Ok(Order { class: class.into(), workdir: None, job_mounts: Some(job.proposal.mounts()?) })
        });
        Self::Job {
            run: run.into(),
            holder: job.proposal.holder,
            order,
            is_launched: job.sandbox_id.is_some(),
        }
    }

    pub fn failed_read(&self) -> Option<Error> {
        match self {
            Self::Unknown(error) => Some(error.clone()),
            _ => None,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        match self {
            Self::Run { run, .. } | Self::Job { run, .. } => Some(run),
            _ => None,
        }
    }

    pub fn order(&self) -> Result<&Order> {
        match self {
            Self::Pool(order) => Ok(order),
            Self::Run { order, .. } | Self::Job { order, .. } => order.as_ref().map_err(Error::clone),
            Self::Unknown(error) | Self::Missing(_, error) => Err(error.clone()),
        }
    }

    pub fn chore(&self) -> Option<Chore> {
        // Only the run's own key can tell that nothing of the run is left.
        self.run()?.chore.filter(|chore| *chore == Chore::RecordLapse || matches!(self, Self::Run { .. }))
    }

    /// Whether the one in need may have the key's sandbox.
    pub fn admits(&self, Need { holder, sandbox_id, .. }: &Need) -> Result<()> {
        match self {
            // No container is made for a command that would then be refused.
            Self::Run { run, .. } if sandbox_id.is_none() => run.may_execute(holder).map(drop),
            Self::Pool(_) => Err(command_lost()),
            Self::Run { run, .. } | Self::Job { run, .. } => run.held_by(holder).map(drop),
            Self::Unknown(error) | Self::Missing(_, error) => Err(error.clone()),
        }
    }

    /// What is wanted, given the commands that wait.
    pub fn wanted<L>(&self, asks: &Asks<L>) -> Wanted {
        let (run, starts_on_lease) = match self {
            Self::Unknown(_) => return Wanted::Unknown,
            Self::Pool(order) => return Wanted::Sandbox(pools::want(&order.class)),
            Self::Missing(reason, _) => return Wanted::Nothing(*reason),
            Self::Job { run, holder, is_launched, .. } => {
                let create = !is_launched && asks.sandboxes.iter().any(|(need, _)| need.sandbox_id.is_none());
                return match run.lease() {
                    Ok((now, term)) if now == *holder => {
                        Wanted::Sandbox(Want { holder: now, term, workdir: None, create })
                    }
                    other => Wanted::Nothing(other.err().unwrap_or(Removal::OwnerChanged)),
                };
            }
            Self::Run { run, starts_on_lease, .. } => (run, *starts_on_lease),
        };
        run.lease().map_or_else(Wanted::Nothing, |(holder, term)| {
            let mut needs = asks.sandboxes.iter().map(|(need, _)| need);
            let first = needs.find(|need| need.sandbox_id.is_none() && self.admits(need).is_ok());
            let of_run = self.order().ok().and_then(|order| order.workdir.clone());
            let workdir = of_run.or_else(|| first?.workdir.clone());
            Wanted::Sandbox(Want { create: starts_on_lease || first.is_some(), holder, term, workdir })
        })
    }
}

fn parse<T: std::str::FromStr<Err = Error>>(column: &Option<String>) -> Result<Option<T>> {
    column.as_deref().filter(|text| !text.is_empty()).map(str::parse).transpose()
}
