//! Conditions by Kubernetes' conventions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// Stamps each condition with the generation, and keeps the time of each whose status is as before.
pub fn carry_over(conditions: &mut [Condition], before: &[Condition], generation: Option<i64>) {
    for condition in conditions {
        condition.observed_generation = generation;
        if let Some(same) =
            before.iter().find(|it| it.type_ == condition.type_ && it.status == condition.status)
        {
            condition.last_transition_time = same.last_transition_time.clone();
        }
    }
}
