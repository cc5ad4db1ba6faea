//! The tools that read and write text files.

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use rmcp::{handler::server::wrapper::Parameters, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Failure, Result, Tools};
use crate::{
    client::patiently,
    model::{FileQuery, Holder},
};

const MAX_READ: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    /// A relative one starts where commands do.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// A relative one starts where commands do.
    path: String,
    /// All of the file's text.
    content: String,
}

#[tool_router(router = files, vis = "pub(super)")]
impl Tools {
    /// Read a UTF-8 text file of up to 256 KiB in the sandbox.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(Read { path }): Parameters<Read>) -> Result<String> {
        let download = self.in_sandbox(|sandbox_id| async move {
            let query = self.query(path, sandbox_id);
            patiently(|| self.lease.client.read_file(&self.lease.run, &query)).await
        });
        let (mut content, mut bytes) = (download.await?.content, Vec::new());
        while let Some(piece) = content.try_next().await.map_err(|error| Failure::new(error.to_string()))? {
            bytes.extend_from_slice(&piece);
            if bytes.len() > MAX_READ {
                return Err(Failure::new("the file is larger than 256 KiB. Read a part with run_command."));
            }
        }
        String::from_utf8(bytes).map_err(|_| Failure::new("the file is not UTF-8. Read it with run_command."))
    }

    /// Create or replace a text file in the sandbox, making its directories.
    #[tool(annotations(idempotent_hint = true))]
    async fn write_file(&self, Parameters(Write { path, content }): Parameters<Write>) -> Result<String> {
        let entry = self.in_sandbox(|sandbox_id| async move {
            let (query, content) = (self.query(path, sandbox_id), Bytes::from(content));
            let body = || stream::iter([Ok(content.clone())]);
            patiently(|| self.lease.client.write_file(&self.lease.run, &query, body())).await
        });
        Ok(format!("Wrote {} bytes.", entry.await?.size))
    }

    fn query(&self, path: String, sandbox_id: String) -> FileQuery {
        let (Holder { uid, owner }, sandbox_id) = (self.lease.holder(), Some(sandbox_id));
        FileQuery { uid, owner, path, sandbox_id, workdir: None, mode: None, recursive: None, after: None }
    }
}
