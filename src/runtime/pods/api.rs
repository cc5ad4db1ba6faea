//! Calls to the API server, bounded in time and with errors in the model's terms.

use std::time::Duration;

use tokio::time::timeout;

use crate::model::{Error, Reason, Result, sha256_hex};

const PATIENCE: Duration = Duration::from_secs(10);

/// Names the release that an object belongs to, for the chart's selectors and for people.
pub const RELEASE_LABEL: &str = "leasebox.dev/release";

/// `step` completes "cannot …".
pub async fn call<T>(step: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let silent = |_| Reason::ClusterUnreachable.error(format!("cannot {step}: the API server is silent"));
    timeout(PATIENCE, request).await.map_err(silent)?.map_err(|error| explain(step, error))
}

/// As [`call`], with `None` if somebody else's write came first or the object is gone.
pub async fn race<T>(step: &str, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    let request = async {
        match request.await {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(None),
            outcome => outcome.map(Some),
        }
    };
    call(step, request).await
}

fn explain(step: &str, error: kube::Error) -> Error {
    let kube::Error::Api(status) = error else {
        return Reason::ClusterUnreachable.error(format!("cannot {step}: {error}"));
    };
    let reason = match status.code {
        403 if status.message.contains("exceeded quota") => Reason::QuotaExceeded,
        400..429 => Reason::ClusterRefused,
        _ => Reason::ClusterUnreachable,
    };
    reason.error(format!("cannot {step}: {}", status.message))
}

/// `text` itself if it can name an object, or else a likeness of it that no other text has.
pub fn object_name(text: &str) -> String {
    let plain: String = text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    match plain.trim_matches('-') {
        same if same == text => plain,
        likeness => format!("{likeness}.{:.20}", sha256_hex(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_look_alike_get_names_of_their_own() {
        let hashed = object_name("Run_1");
        let names = ["run-1", "Run-1", "run_1", "run.1", "run-1-", "Run_1", &hashed].map(object_name);
        assert_eq!(names[0], "run-1");
        assert_eq!(std::collections::BTreeSet::from(names.clone()).len(), names.len());
        let is_label = |it: &str| !it.is_empty() && it == object_name(it);
        assert!(names.iter().all(|name| name.split('.').all(is_label)), "{names:?}");
    }
}
