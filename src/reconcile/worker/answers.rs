//! What a worker tells those who wait for it, and those who only look.

use std::{mem::take, sync::Arc};

use super::{
    super::{
        plan::Action,
        report::{Facts, State},
        slot::{Need, Session, View, command_lost},
    },
    Desire, Subject, Tie, Worker,
};
use crate::{
    model::{Error, Phase, Result},
    runtime::Link,
};

impl<L: Link> Worker<L> {
    /// The session, unless the next step ends it.
    fn session(&self, action: Option<Action>) -> Option<&Arc<Session<L>>> {
        self.subject
            .as_ref()
            .and_then(Subject::session)
            .filter(|_| !matches!(action, Some(Action::Revoke(_) | Action::HandOver)))
    }

    /// Answers the asks that the latest look has settled.
    pub(super) fn answer(&mut self, desire: &Desire, action: Option<Action>) {
        for (need, answer) in take(&mut self.asks.sandboxes) {
            match self.sandbox_for(&need, desire, action).transpose() {
                Some(outcome) => drop(answer.send(outcome)),
                None => self.asks.sandboxes.push((need, answer)),
            }
        }
        self.answer_fences();
        // A claim that finds nothing to hand over, or fails, ends once the container is gone.
        if self.subject.is_none() {
            self.asks.claims.clear();
        }
        let present = self.subject.as_ref().map(|subject| &subject.container.id);
        let gone = self.asks.removals.extract_if(.., |(id, ..)| self.is_current && present != Some(&*id));
        gone.for_each(|(.., answer)| drop(answer.send(Ok(()))));
    }

    pub(super) fn answer_fences(&mut self) {
        if matches!(self.tie(), Some(Tie::Still)) {
            self.asks.fences.drain(..).for_each(|answer| drop(answer.send(Ok(()))));
        }
    }

    /// `None` means: not yet.
    fn sandbox_for(
        &self,
        need: &Need,
        desire: &Desire,
        action: Option<Action>,
    ) -> Result<Option<Arc<Session<L>>>> {
        desire.admits(need)?;
        if let Some(session) = self.session(action) {
            session.meets(need)?;
            return Ok(session.take_up(&self.key, &self.shared.places).then(|| session.clone()));
        }
        let container = self.subject.as_ref().map(|subject| &subject.container);
        let is_elsewhere = |id: &String| container.is_none_or(|container| container.id != *id);
        match container.map(|container| &container.phase) {
            _ if self.is_current && need.sandbox_id.as_ref().is_some_and(is_elsewhere) => Err(command_lost()),
            Some(Phase::Starting(Some(obstacle))) if action.is_none() => Err(obstacle.clone()),
            _ => Ok(None),
        }
    }

    pub(super) fn answer_at_rest(&mut self, trouble: Option<Error>) {
        self.asks.claims.clear();
        let outcome = trouble.map_or(Ok(()), Err);
        if let Err(error) = &outcome {
            self.refuse_commands(error);
            self.asks.removals.drain(..).for_each(|(.., answer)| drop(answer.send(outcome.clone())));
        }
        for answer in self.asks.fences.drain(..).chain(self.asks.rests.drain(..)) {
            let _ = answer.send(outcome.clone());
        }
    }

    pub(super) fn refuse_commands(&mut self, error: &Error) {
        self.asks.sandboxes.drain(..).for_each(|(_, answer)| drop(answer.send(Err(error.clone()))));
    }

    pub(super) fn publish(&mut self, desire: &Desire, action: Option<Action>, trouble: Option<&Error>) {
        let session = self.session(action).cloned();
        let container = self.subject.as_ref().map(|subject| &subject.container);
        let obstacle =
            self.subject.as_ref().and_then(|subject| match (&subject.tie, &subject.container.phase) {
                (Tie::Failed(error), _) | (_, Phase::Starting(Some(error))) => Some(error),
                _ => None,
            });
        let unreadable = desire.failed_read();
        let state = match (unreadable.as_ref(), trouble.or(obstacle).or(self.failure.as_ref()), action) {
            (Some(error), ..) => State::Stuck(error),
            _ if session.is_some() => State::Ready,
            (_, _, Some(Action::Revoke(reason) | Action::Remove(reason))) if trouble.is_none() => {
                State::Leaving(reason)
            }
            (_, Some(error), _) => State::Stuck(error),
            _ if container.is_some() || action == Some(Action::Create) => State::Starting,
            _ => State::NotStarted,
        };
        let facts = Facts {
            key: &self.key,
            run: desire.run(),
            class: desire.order().ok().map(|order| &*order.class),
            container,
            restarts: self.next_restart.as_ref().map_or(0, |(_, count)| *count),
            state,
        };
        let sandbox = self.journal.report(self.shared.config.wall_clock.as_ref(), facts);
        let was_there = self.subject.as_ref().map_or(!self.is_current, |it| it.starting_since.is_none());
        let is_out_of_touch = session.is_none() && was_there;
        self.slot.view.send_replace(Some(View {
            session,
            is_out_of_touch,
            sandbox,
            death: self.death.clone(),
        }));
    }
}
