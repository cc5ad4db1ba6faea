//! One sandbox's rules, and the record of what they allowed and refused.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;

use super::{
    denial::Denial,
    dialer::{Dialed, Dialer, Purpose},
};
use crate::{
    model::{Attempts, Destination, EgressStatus, Rule, Timestamp},
    telemetry::METRICS,
};

const MAX_ATTEMPTS: usize = 64;

pub struct Guard {
    rules: Vec<Rule>,
    dialer: Arc<Dialer>,
    attempts: Mutex<Vec<Attempts>>,
}

impl Guard {
    pub fn new(rules: Vec<Rule>, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self { rules, dialer, attempts: Mutex::default() })
    }

    pub async fn dial(&self, to: &Destination, purpose: Purpose) -> Result<Dialed, Denial> {
        self.dialer.dial(&self.rules, to, purpose).await
    }

    /// Once for each request or tunnel, when its fate is known.
    pub fn record(&self, to: &Destination, denial: Option<&Denial>) {
        let (destination, outcome) = (to.to_string(), denial.map_or("allowed", Denial::code));
        METRICS.egress(outcome);
        let mut attempts = self.attempts.lock();
        let same = attempts.iter().position(|it| it.destination == destination && it.outcome == outcome);
        let count = same.map_or(0, |place| attempts.remove(place).count).saturating_add(1);
        if attempts.len() == MAX_ATTEMPTS {
            attempts.remove(0);
        }
        attempts.push(Attempts { destination, outcome: outcome.into(), count, time: Time(Timestamp::now()) });
    }

    pub fn status(&self) -> EgressStatus {
        EgressStatus { allow: self.rules.clone(), attempts: self.attempts.lock().clone() }
    }
}
