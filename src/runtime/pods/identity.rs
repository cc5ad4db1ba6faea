//! What the replicas of a release know, and nobody else.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::channel::tls::PrivateKey;

pub const SEAL_ANNOTATION: &str = "leasebox.dev/seal";

#[derive(Clone)]
pub struct Identity {
    pub key: PrivateKey,
    sealing: [u8; 32],
}

impl Identity {
    pub fn new(secret: &str) -> Self {
        let derive = |purpose| blake3::derive_key(purpose, secret.as_bytes());
        Self { key: PrivateKey(derive("leasebox channel key")), sealing: derive("leasebox Pod seal") }
    }

    /// Says that a controller created the Pod with this very UID and found it as asked for.
    pub fn seal(&self, uid: &str) -> String {
        blake3::keyed_hash(&self.sealing, uid.as_bytes()).to_string()
    }

    /// `None` if it has no seal, as for a moment after its creation. A copy has a wrong one.
    pub fn is_sealed(&self, pod: &Pod) -> Option<bool> {
        Some(*pod.annotations().get(SEAL_ANNOTATION)? == self.seal(pod.metadata.uid.as_ref()?))
    }
}
