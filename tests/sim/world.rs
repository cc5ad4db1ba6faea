//! Everything outside the controller. It outlives each crash.

use std::{fmt, sync::Arc, time::Duration};

use fastrand::Rng;
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
    stream::BoxStream,
};
use leasebox::model::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    engine::Engine,
    invariants::Breach,
    table::Table,
    weather::{Bug, Deployment, Weather},
};

const EPOCH_SECONDS: i64 = 1_800_000_000;
const MAX_PLANS: u32 = 100_000;

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub rng: Rng,
    pub deployment: Deployment,
    pub weather: Weather,
    pub bug: Option<Bug>,
    pub table: Table,
    pub engine: Engine,
    /// How far the controller's wall clock is off.
    pub wall_skew_seconds: i64,
    pub frozen_until: Instant,
    /// How often a call has left a controller or come back to it.
    pub steps: u32,
    /// How often a controller has looked at the time, as it does for each plan.
    plans: u32,
    pub crash_at_step: Option<u32>,
    /// How many calls were meant to change something.
    pub actions: u32,
    pub breach: Option<Breach>,
    /// `None` unless somebody wants to read it.
    pub trace: Option<Vec<String>>,
    began: Instant,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            deployment: Deployment::draw(&mut rng),
            weather: Weather::draw(&mut rng),
            rng,
            bug: None,
            table: Table::default(),
            engine: Engine::default(),
            wall_skew_seconds: 0,
            frozen_until: Instant::now(),
            steps: 0,
            plans: 0,
            crash_at_step: None,
            actions: 0,
            breach: None,
            trace: None,
            began: Instant::now(),
        }
    }

    pub fn chance(&mut self, of: impl FnOnce(&Weather) -> u8) -> bool {
        self.rng.u8(..100) < of(&self.weather)
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.rng.u64(1..=longest.as_millis() as u64))
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub fn log(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:8.3} {line}", self.began.elapsed().as_secs_f64()));
        }
    }

    pub fn act(&mut self, action: fmt::Arguments<'_>) {
        self.actions += 1;
        self.log(format_args!("controller: {action}"));
    }

    pub fn database_millis(&self) -> i64 {
        EPOCH_SECONDS * 1000 + self.began.elapsed().as_millis() as i64 + self.table.skew_millis
    }

    pub fn wall_clock(&mut self) -> Timestamp {
        self.plans += 1;
        assert!(self.plans < MAX_PLANS, "workers wake each other without end");
        let now = EPOCH_SECONDS + self.began.elapsed().as_secs() as i64 + self.wall_skew_seconds;
        self.forfeit_the_aged(now);
        Timestamp::from_second(now).unwrap()
    }
}

/// The way to the controller that subscribed last.
pub struct Hints<T>(Option<UnboundedSender<T>>);

impl<T> Default for Hints<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Hints<T> {
    pub fn subscribe(&mut self) -> BoxStream<'static, T> {
        let (sender, receiver) = unbounded();
        self.0 = Some(sender);
        receiver.chain(futures::stream::pending()).boxed()
    }

    pub fn send(&self, hint: T) {
        let _ = self.0.as_ref().map(|sender| sender.unbounded_send(hint));
    }
}
