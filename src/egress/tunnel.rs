//! A CONNECT tunnel. No byte reaches the server until the client has shown whom it asks for, as
//! one address may serve many names.

use std::io::Cursor;

use bytes::Bytes;
use tokio::io::{
    AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional_with_sizes, copy_buf, join, split,
};

use super::{
    BUFFER,
    denial::Denial,
    dialer::{Dialed, Wire},
    greeting::{Greeting, Listener},
    guard::Guard,
};
use crate::model::{Destination, Host};

/// A fatal `access_denied`.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
/// Where servers are shared among names, so that a protocol which hides the name is refused.
const WEB_PORTS: [u16; 2] = [80, 443];

/// Plain HTTP names a host in each request, so for that it hands back what was read and the server.
pub async fn carry(
    guard: &Guard,
    to: &Destination,
    early: Bytes,
    client: &mut impl Wire,
    Dialed { wire, peer }: Dialed,
) -> Option<(Vec<u8>, Dialed)> {
    let (mut server, mut listener) = (BufReader::new(wire), Listener::default());
    listener.heard.extend(early);
    let (mut from_client, mut to_client) = split(&mut *client);
    let hear = async {
        loop {
            if let Some(greeting) = listener.greeting() {
                return Some(greeting);
            }
            listener.heard.reserve(2048);
            from_client.read_buf(&mut listener.heard).await.ok().filter(|read| *read > 0)?;
        }
    };
    // In some protocols the server speaks first. What it said is in `server` until it is passed on.
    let greeting =
        tokio::select! { greeting = hear => greeting, _ = copy_buf(&mut server, &mut to_client) => None };
    let is_allowed = match (&greeting, &to.host) {
        (Some(Greeting::Http), _) => return Some((listener.heard, Dialed { wire: Box::new(server), peer })),
        (Some(Greeting::Tls(Some(name))), host) => name == host,
        (Some(Greeting::Tls(None) | Greeting::Other), Host::Address(_)) | (None, _) => true,
        (Some(Greeting::Other), Host::Name(_)) => !WEB_PORTS.contains(&to.port),
        (Some(Greeting::Tls(None) | Greeting::Garbled), _) => false,
    };
    guard.record(to, (!is_allowed).then_some(&Denial::NameMismatch));
    if !is_allowed {
        let _ = client.write_all(&TLS_ALERT).await;
    } else if greeting.is_some() {
        let _ =
            copy_bidirectional_with_sizes(&mut replay(listener.heard, client), &mut server, BUFFER, BUFFER)
                .await;
    } else if server.shutdown().await.is_ok() {
        // The client ended without a word, and may still listen.
        let _ = copy_buf(&mut server, client).await;
    }
    None
}

/// The connection as it was before `read` was taken from it.
pub fn replay(read: Vec<u8>, connection: impl Wire) -> impl Wire {
    let (rest, writer) = split(connection);
    join(Cursor::new(read).chain(rest), writer)
}
