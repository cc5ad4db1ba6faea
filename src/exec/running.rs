//! A command on its way, as seen by a controller that trusts nothing that the sandbox says.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::gate::{ANSWER_PATIENCE, Access};
use crate::{
    channel::{Broken, Delivery, Event, Exit, Frame, Reader, Refusal, Reply},
    model::{CommandId, EndedBy, Ending, Position, Progress, Reason, Result},
};

pub struct Running {
    access: Access,
    id: CommandId,
    reader: Result<Reader, Broken>,
    delivery: Delivery,
    started: Instant,
    /// By then a supervisor that works has answered.
    overdue: Option<Instant>,
    budget: u64,
    pub(super) feeding: Option<AbortOnDropHandle<Result<(), Broken>>>,
}

impl Running {
    pub(super) fn new(
        access: Access,
        id: CommandId,
        reader: Result<Reader, Broken>,
        delivery: Delivery,
    ) -> Self {
        let started = Instant::now();
        Self { access, id, reader, delivery, started, overdue: None, budget: u64::MAX, feeding: None }
    }

    pub(super) fn within(self, timeout_ms: Option<u64>, budget: Option<u64>) -> Self {
        let overdue = timeout_ms.map(|ms| self.started + Duration::from_millis(ms) + ANSWER_PATIENCE);
        Self { overdue, budget: budget.unwrap_or(u64::MAX), ..self }
    }

    pub fn id(&self) -> &CommandId {
        &self.id
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// The output, never more than the budget, and then the ending. [`Delivery::Whole`] has
    /// nothing else.
    pub async fn next(&mut self) -> Result<Progress> {
        let Ok(reader) = &mut self.reader else { return self.lost().await };
        let frame = match self.overdue {
            None => Ok(reader.next::<Reply<Event>>().await),
            Some(overdue) => match timeout_at(overdue, reader.next()).await {
                Ok(frame) => Ok(frame),
                // It may be this process that stood still, with the answer waiting for it.
                Err(_) => timeout(Duration::from_secs(2), reader.next()).await,
            },
        };
        let refusal = match frame {
            Ok(Ok(Some(Frame::Data(pipe, bytes)))) if bytes.len() as u64 <= self.budget => {
                self.budget -= bytes.len() as u64;
                return Ok(Progress::Output(pipe, bytes));
            }
            Ok(Ok(Some(Frame::Message(Ok(event))))) => match (event, self.delivery) {
                (Event::Exit(exit), _) => return Ok(self.ended(exit)),
                (Event::At { offset, stdin_offset }, Delivery::Stream | Delivery::Detached) => {
                    let (command_id, sandbox_id) = (self.id.clone(), self.access.session.sandbox_id.clone());
                    return Ok(Progress::At(Position { command_id, sandbox_id, offset, stdin_offset }));
                }
                (Event::CaughtUp, Delivery::Detached) => return Ok(Progress::CaughtUp),
                _ => Refusal::KillUnconfirmed,
            },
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
