//! The protocol between a controller and a supervisor, over any byte stream.
//!
//! HTTP/2 supplies the multiplexing and the flow control. Only the controller opens streams, one
//! for each [`Call`], so a sandbox can never make it do work that it did not ask for.

mod connection;
mod files;
mod message;
mod network;
mod relay;
mod stream;
pub mod tls;

pub use connection::{Caller, accept, connect};
pub use files::*;
pub use message::*;
pub use network::*;
pub use relay::splice;
pub use stream::{Frame, Pipe, Reader, Writer};

/// Raised only by a change that a running supervisor of an earlier release cannot follow. New
/// calls and new fields with defaults do not need it, so an upgrade keeps live sandboxes.
pub const VERSION: u32 = 1;

/// Where a sandbox sees its supervisor's binary and, on Docker, the controller's socket.
pub const MOUNT: &str = "/.leasebox";
pub const BINARY: &str = "supervisor";
pub const SOCKET: &str = "channel";

/// Holds the secret that a supervisor sends first on each connection that it dials.
pub const SECRET_VARIABLE: &str = "LEASEBOX_CHANNEL_SECRET";
pub const SECRET_LENGTH: usize = 64;
/// Holds the [`Bounds`] of a supervisor, as JSON.
pub const BOUNDS_VARIABLE: &str = "LEASEBOX_BOUNDS";

/// The channel can no longer be used for this call.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("the channel failed: {0}")]
    Transport(#[from] h2::Error),
    #[error("the other end broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the other end left")]
    Closed,
}
