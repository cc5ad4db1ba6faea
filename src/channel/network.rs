//! Calls that carry a TCP connection into a sandbox or out of it.

use serde::{Deserialize, Serialize};

use super::Reply;

/// Open at once from one sandbox. Both ends hold to it.
pub const MAX_EGRESS_CONNECTIONS: usize = 64;

pub type PortReply = Reply<Result<(), PortFault>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortFault {
    Closed,
    /// The sandbox has as many forwarded connections as it may.
    Busy,
}
