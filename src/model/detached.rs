//! Commands that run with nobody waiting for them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommandId, EndedBy, Owner, Uid, Workdir};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandStatus {
    pub command_id: CommandId,
    pub sandbox_id: String,
    /// Its first 100 characters.
    pub command: String,
    pub running: bool,
    /// So far, if it is running.
    pub duration_ms: u64,
    /// All that it has written, and so the offset of its next byte.
    pub output_bytes: u64,
    pub exit_code: Option<i32>,
    pub ended_by: Option<EndedBy>,
}

/// Who asks about a run's detached commands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandsQuery {
    pub uid: Uid,
    pub owner: Owner,
    /// Ask only this sandbox.
    pub sandbox_id: Option<String>,
    /// By default the run's.
    pub workdir: Option<Workdir>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogsQuery {
    /// Start at this byte of the output, or at the oldest that is kept if it is gone.
    pub offset: u64,
    /// Go on until the command ends.
    pub follow: bool,
}
