//! Who may take or renew a lease. No I/O.

use crate::model::{CANCEL_REQUESTED, ClassName, LeaseRequest, RUNNING, Reason, Result, Run, TERMINAL};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Take,
    Renew,
}

impl Claim {
    /// What `request` amounts to, or why it is refused. Pending cleanup is left to the caller.
    pub fn judge(run: &Run, request: &LeaseRequest) -> Result<Self> {
        let (row, status) = (&run.row, run.row.status.as_str());
        let named = run.names(&request.holder());
        let is_active = [RUNNING, CANCEL_REQUESTED].contains(&status);
        let was_leased = is_active && row.owner.is_some() && row.lease_expires_at.is_some();

        let claim = match named {
            Err(error) if error.reason == Reason::UidMismatch => return Err(error),
            _ if TERMINAL.contains(&status) => return Err(Reason::RunTerminal.error("the run has ended")),
            _ if !is_active && !["pending", "yielded"].contains(&status) => {
                return Err(Reason::NotRunning.error("the run's status is not one that can be leased"));
            }
            _ if was_leased && run.remaining.is_some() => named.map(|()| Self::Renew)?,
            Ok(()) if was_leased => return Err(Reason::LeaseExpired.error("the lease has expired")),
            _ => Self::Take,
        };

        let default_class = ClassName::default();
        for (field, kept, asked, unset) in [
            ("workdir", &row.workdir, request.workdir.as_deref(), None),
            ("class", &row.class, request.class.as_deref(), Some(&*default_class)),
            ("thread_id", &row.thread_id, request.thread_id.as_deref(), None),
        ] {
            // Between leases there is no sandbox, so what was never set can still be.
            let is_fixed = kept.is_some() || claim == Self::Renew;
            if is_fixed && asked.is_some() && asked != kept.as_deref().or(unset) {
                return Err(Reason::LeaseConflict.error(format!("the run has another {field}")));
            }
        }
        Ok(claim)
    }
}
