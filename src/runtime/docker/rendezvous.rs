//! Where a supervisor finds its controller: a directory for each sandbox, mounted read-only, with
//! the supervisor's binary and a socket. They lie in `<data root>/.leasebox`, which the engine can
//! see and which outlasts the controller.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

use crate::{
    channel::{BINARY, FileId, SECRET_LENGTH, SOCKET},
    model::{Check, Error, Reason, Result, random_hex, sha256_hex},
    runtime::SUPERVISOR,
};

pub const HOSTNAME: &str = "sandbox";
pub const HOSTS: &str = "hosts";
const CLAIM: &str = "claim.json";
const OURS: &str = ".leasebox";
const BINARY_PREFIX: &str = "supervisor-";
/// Longer than any start takes, so a directory this old with no container will never get one.
const ABANDONED: Duration = Duration::from_secs(600);
const MAX_CANDIDATES: usize = 16;

static BINARY_NAME: LazyLock<String> = LazyLock::new(|| format!("{BINARY_PREFIX}{}", sha256_hex(SUPERVISOR)));

/// The hash of the secret that only a sandbox's PID 1 holds. It names the directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(String);

impl Ticket {
    pub const LABEL: &str = "channel";

    /// A ticket and its secret.
    pub fn issue() -> (Self, String) {
        let secret = random_hex::<{ SECRET_LENGTH / 2 }>();
        (Self(sha256_hex(&secret)), secret)
    }

    pub fn from_label(text: &str) -> Option<Self> {
        (text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| Self(text.into()))
    }

    /// Waits for the connection that knows the secret. Commands can dial the socket too.
    pub async fn admit(&self, listener: &UnixListener) -> UnixStream {
        let vet = async |mut connection: UnixStream| {
            let mut secret = [0; SECRET_LENGTH];
            timeout(Duration::from_secs(2), connection.read_exact(&mut secret)).await.ok()?.ok()?;
            (sha256_hex(secret) == self.0).then_some(connection)
        };
        let mut candidates = FuturesUnordered::new();
        loop {
            // Both are cancel safe.
            tokio::select! {
                Some(vetted) = candidates.next() => if let Some(connection) = vetted { return connection },
                accepted = listener.accept(), if candidates.len() < MAX_CANDIDATES => match accepted {
                    Ok((connection, _)) => candidates.push(vet(connection)),
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Rendezvous {
    root: PathBuf,
    host_root: PathBuf,
}

impl Rendezvous {
    pub fn new(data_root: &Path, host_data_root: &Path) -> Self {
        Self { root: data_root.join(OURS), host_root: host_data_root.join(OURS) }
    }

    pub fn host_directory(&self, ticket: &Ticket) -> PathBuf {
        self.host_root.join(&ticket.0)
    }

    /// Takes the lock that one controller of a scope holds, and clears away earlier releases'
    /// binaries. Live sandboxes have their own links to those. `None` while another holds it.
    pub fn lock(&self) -> Result<Option<File>> {
        self.make_root().map_err(unusable)?;
        let lock = File::create(self.root.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.map_err(|error| unusable(error.into()))?,
        }
        for name in self.names().filter(|name| name.starts_with(BINARY_PREFIX) && *name != *BINARY_NAME) {
            let _ = fs::remove_file(self.root.join(name));
        }
        Ok(Some(lock))
    }

    /// A random name, made once, that tells this data root from one of the same path on another host.
    pub fn site(&self) -> Result<String> {
        let file = self.root.join("site");
        fs::read_to_string(&file).or_else(|_| {
            let site = random_hex::<12>();
            fs::write(&file, &site).map(|()| site).map_err(unusable)
        })
    }

    pub fn create(&self, ticket: &Ticket) -> Result<UnixListener> {
        let directory = self.root.join(&ticket.0);
        let furnish = || {
            let binary = self.binary()?;
            fs::create_dir(&directory)?;
            fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
            fs::hard_link(binary, directory.join(BINARY))?;
            let hosts =
                format!("127.0.0.1\tlocalhost {HOSTNAME}\n::1\tlocalhost ip6-localhost ip6-loopback\n");
            write(&directory.join(HOSTS), hosts.as_bytes(), 0o444)
        };
        furnish().map_err(unusable)?;
        self.listen(ticket)
    }

    pub fn identify(&self, ticket: &Ticket) -> Result<FileId> {
        let found = fs::metadata(self.root.join(&ticket.0)).map_err(unusable)?;
        Ok(FileId { device: found.dev(), inode: found.ino() })
    }

    pub fn listen(&self, ticket: &Ticket) -> Result<UnixListener> {
        let directory = File::open(self.root.join(&ticket.0)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Reason::SandboxUnverified.error("its channel's directory is gone"),
            _ => unusable(error),
        })?;
        // A socket's path holds 107 bytes, so go through the open directory.
        let socket = format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd());
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).map_err(unusable)?;
        fs::set_permissions(&socket, Permissions::from_mode(0o666)).map_err(unusable)?;
        Ok(listener)
    }

    /// Fails if the sandbox was claimed before, even by a claim that came to nothing.
    pub fn record_claim(&self, ticket: &Ticket, labels: &BTreeMap<String, String>) -> Result<()> {
        let record = || {
            File::create_new(self.root.join(&ticket.0).join(CLAIM))?.write_all(&serde_json::to_vec(labels)?)
        };
        record().map_err(unusable)
    }

    pub fn claim(&self, ticket: &Ticket) -> Option<BTreeMap<String, String>> {
        serde_json::from_slice(&fs::read(self.root.join(&ticket.0).join(CLAIM)).ok()?).ok()
    }

    pub fn remove(&self, ticket: &Ticket) {
        // What is left is found again by `stale`.
        let _ = fs::remove_dir_all(self.root.join(&ticket.0));
    }

    /// Directories that a crash, or somebody else's removal of a container, left behind.
    pub fn stale(&self, live: &HashSet<Ticket>) -> Vec<Ticket> {
        let age =
            |ticket: &Ticket| fs::metadata(self.root.join(&ticket.0)).ok()?.modified().ok()?.elapsed().ok();
        let tickets = self.names().filter_map(|name| Ticket::from_label(&name));
        tickets.filter(|ticket| !live.contains(ticket) && age(ticket) > Some(ABANDONED)).collect()
    }

    pub fn check(&self) -> Check {
        // Before the first start there is no directory, and the one above it decides.
        let nearest = self.root.ancestors().find(|path| path.exists()).unwrap_or(&self.root);
        let probe = || {
            if !nearest.is_dir() {
                return Err(io::ErrorKind::NotADirectory.into());
            }
            access(nearest, Access::WRITE_OK | Access::EXEC_OK)?;
            match statvfs(nearest)? {
                disk if disk.f_flag.contains(StatVfsMountFlags::NOEXEC) => {
                    Err(io::Error::other("it is mounted noexec"))
                }
                disk if disk.f_bavail == 0 && disk.f_blocks > 0 => Err(io::Error::other("its disk is full")),
                disk => Ok(format!("writable, {} MiB free", (disk.f_bavail * disk.f_frsize) >> 20)),
            }
        };
        Check { name: "data root".into(), outcome: probe().map_err(unusable) }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        fs::read_dir(&self.root)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok())
    }

    fn make_root(&self) -> io::Result<()> {
        self.root.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.root)
    }

    /// Installs the supervisor, unless it is there.
    fn binary(&self) -> io::Result<PathBuf> {
        let binary = self.root.join(&*BINARY_NAME);
        if !binary.exists() {
            self.make_root()?;
            let draft = self.root.join(format!("{BINARY_PREFIX}{}", random_hex::<8>()));
            let written = write(&draft, SUPERVISOR, 0o555).and_then(|()| File::open(&draft)?.sync_all());
            written
                .and_then(|()| fs::rename(&draft, &binary))
                .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        }
        Ok(binary)
    }
}

/// Sets the mode whatever the umask.
fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn unusable(error: io::Error) -> Error {
    Reason::DataRootUnusable.error(format!("the data root cannot be used: {error}"))
}
