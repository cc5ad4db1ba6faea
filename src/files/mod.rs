//! Files in sandboxes, for those who hold the lease. Nothing here touches the host's.

mod fault;
mod transfer;

use bytes::Bytes;
use futures::Stream;

pub use self::transfer::Transfer;
use crate::{
    channel::{Call, FileAction, FileCall},
    exec::{Access, Gate},
    model::{FileEntry, FileQuery, Holder, Listing, Result, RunId, Unpacked, absolute},
    reconcile::Need,
};

/// A path in a sandbox, with leave to make one call on it.
pub struct Place {
    access: Access,
    path: String,
}

impl Place {
    pub async fn of_run(gate: &Gate, run: &RunId, query: &FileQuery) -> Result<Self> {
        Ok(Self::new(gate.enter(run, need(query)?).await?, &query.path))
    }

    /// For reading only, which a class that runs nothing but admitted jobs allows too.
    pub async fn to_read(gate: &Gate, run: &RunId, query: &FileQuery) -> Result<Self> {
        Ok(Self::new(gate.enter_to_read(run, need(query)?).await?, &query.path))
    }

    /// A relative path starts where commands do.
    pub fn new(access: Access, path: &str) -> Self {
        Self { path: absolute(access.session.binding.workdir.as_deref(), Some(path)), access }
    }

    pub async fn read(self) -> Result<Transfer> {
        self.begin(FileAction::Read).await
    }

    /// Replaces the file in one step, and only if `content` ends without an error.
    pub async fn write(
        self,
        mode: Option<u32>,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<FileEntry> {
        self.begin(FileAction::Write { mode }).await?.send(content).await
    }

    pub async fn stat(self) -> Result<FileEntry> {
        self.begin(FileAction::Stat).await?.result().await
    }

    pub async fn list(self, after: Option<String>) -> Result<Listing> {
        self.begin(FileAction::List { after }).await?.result().await
    }

    pub async fn remove(self, recursive: bool) -> Result<()> {
        self.begin(FileAction::Remove { recursive }).await?.next().await.map(drop)
    }

    /// What the directory holds, as a tar archive.
    pub async fn pack(self) -> Result<Transfer> {
        self.begin(FileAction::Pack).await
    }

    pub async fn unpack(self, archive: impl Stream<Item = Result<Bytes>>) -> Result<Unpacked> {
        self.begin(FileAction::Unpack).await?.send(archive).await
    }

    async fn begin(self, action: FileAction) -> Result<Transfer> {
        let call = Call::File(Box::new(FileCall { grant: self.access.grant(), path: self.path, action }));
        Transfer::begin(self.access, &call).await
    }
}

fn need(query: &FileQuery) -> Result<Need> {
    query.check()?;
    let FileQuery { uid, owner, workdir, sandbox_id, .. } = query.clone();
    Ok(Need { holder: Holder { uid, owner }, workdir, sandbox_id })
}
