//! A sandbox's init container: the controller's own image, which brings the supervisor along.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use k8s_openapi::api::core::v1::Pod;

use crate::{
    channel::{
        BINARY, MOUNT,
        tls::{CREDENTIALS, Credentials, PrivateKey},
    },
    runtime::SUPERVISOR,
};

pub const VERB: &str = "install-supervisor";
/// The kubelet mounts a file of the node's disk, without a limit and writable by all, into every
/// container. The sandbox gets it in a directory that nobody can enter.
pub const UNREACHABLE_FILE: &str = "/.leasebox/closed/termination-log";
/// What is written here, the kubelet puts into the Pod's status.
const REPORT: &str = "/dev/termination-log";

/// Leaves the supervisor and a new key in the Pod's volumes, and reports the key's public half.
pub fn install(controller_key: &str) -> io::Result<()> {
    let write = |path: &Path, mode, bytes: &[u8]| {
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(bytes)
    };
    write(&Path::new(MOUNT).join(BINARY), 0o555, SUPERVISOR)?;
    let closed = Path::new(UNREACHABLE_FILE).parent().expect("it has one");
    fs::create_dir(closed)?;
    write(Path::new(UNREACHABLE_FILE), 0, b"")?;
    fs::set_permissions(closed, Permissions::from_mode(0o0))?;

    let mut own = PrivateKey([0; 32]);
    getrandom::fill(&mut own.0).map_err(io::Error::other)?;
    let credentials = Credentials { own, peer: hex::decode(controller_key).map_err(io::Error::other)? };
    write(Path::new(CREDENTIALS), 0o400, &serde_json::to_vec(&credentials)?)?;
    fs::write(REPORT, hex::encode(credentials.own.public()))
}

/// The public key that the Pod's init container reported.
pub fn reported_key(pod: &Pod) -> Option<Vec<u8>> {
    let installer = pod.status.as_ref()?.init_container_statuses.as_ref()?.first()?;
    hex::decode(installer.state.as_ref()?.terminated.as_ref()?.message.as_ref()?).ok()
}
