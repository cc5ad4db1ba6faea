//! A command on its way, as seen by a controller that trusts nothing that the sandbox says.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout, timeout_at};

use super::gate::{ANSWER_PATIENCE, Access};
use crate::{
    channel::{Broken, Exit, Frame, Pipe, Reader, Refusal, Reply},
    model::{EndedBy, Ending, Reason, Result},
};

pub enum Progress {
    Output(Pipe, Bytes),
    Ended(Ending),
}

pub struct Running {
    access: Access,
    reader: Result<Reader, Broken>,
    started: Instant,
    /// By then a supervisor that works has answered.
    overdue: Instant,
    budget: u64,
}

impl Running {
    pub(super) fn new(access: Access, reader: Result<Reader, Broken>, timeout_ms: u64, budget: u64) -> Self {
        let started = Instant::now();
        Self {
            access,
            reader,
            started,
            overdue: started + Duration::from_millis(timeout_ms) + ANSWER_PATIENCE,
            budget,
        }
    }

    /// The output, never more than the budget, and then the ending.
    pub async fn next(&mut self) -> Result<Progress> {
        let Ok(reader) = &mut self.reader else { return self.lost().await };
        let frame = match timeout_at(self.overdue, reader.next::<Reply<Exit>>()).await {
            Ok(frame) => Ok(frame),
            // It may be this process that stood still, with the answer waiting for it.
            Err(_) => timeout(Duration::from_secs(2), reader.next()).await,
        };
        let refusal = match frame {
            Ok(Ok(Some(Frame::Data(pipe, bytes)))) if bytes.len() as u64 <= self.budget => {
                self.budget -= bytes.len() as u64;
                return Ok(Progress::Output(pipe, bytes));
            }
            Ok(Ok(Some(Frame::Message(Ok(exit))))) => return Ok(self.ended(exit)),
            Ok(Ok(Some(Frame::Message(Err(refusal))))) => refusal,
            // A supervisor that is silent or breaks the rules cannot vouch for its processes.
            Err(_) | Ok(Ok(Some(Frame::Data(..)) | None) | Err(Broken::Protocol(_))) => {
                Refusal::KillUnconfirmed
            }
            Ok(Err(_)) => return self.lost().await,
        };
        Err(self.access.refused(refusal).await)
    }

    async fn lost(&self) -> Result<Progress> {
        let error = self.access.broken().await;
        // With cgroup v2 the kernel may take the whole container for one command's appetite.
        if error.reason == Reason::CommandLost && self.access.death().is_some_and(|death| death.out_of_memory)
        {
            let duration_ms = self.started.elapsed().as_millis() as u64;
            return Ok(self.ended(Exit { code: 137, ended_by: EndedBy::Oom, truncated: false, duration_ms }));
        }
        Err(error)
    }

    fn ended(&self, Exit { code, ended_by, truncated, duration_ms }: Exit) -> Progress {
        let sandbox_id = self.access.session.sandbox_id.clone();
        Progress::Ended(Ending { exit_code: code, truncated, ended_by, duration_ms, sandbox_id })
    }
}
