//! Tells from a client's first bytes which protocol it speaks, and whom it asks for.

use rustls::server::Acceptor;

use crate::model::Host;

/// Several times the largest hello that clients send.
const MAX_GREETING: usize = 64 << 10;
const MAX_METHOD: usize = 32;

#[derive(Debug, PartialEq)]
pub enum Greeting {
    /// With its server name.
    Tls(Option<Host>),
    /// It began as TLS or HTTP, and its name cannot be read.
    Garbled,
    Http,
    Other,
}

#[derive(Default)]
pub struct Listener {
    pub heard: Vec<u8>,
    tls: Acceptor,
    given_to_tls: usize,
}

impl Listener {
    /// `None` until enough was heard.
    pub fn greeting(&mut self) -> Option<Greeting> {
        let greeting = match self.heard[..] {
            [] | [20..=24] => None,
            // Any kind of record: some servers skip others that come before a hello.
            [20..=24, 3, ..] => self.hello(),
            _ => request_line(&self.heard),
        };
        greeting.or((self.heard.len() > MAX_GREETING).then_some(Greeting::Garbled))
    }

    fn hello(&mut self) -> Option<Greeting> {
        while self.given_to_tls < self.heard.len() {
            let Ok(taken @ 1..) = self.tls.read_tls(&mut &self.heard[self.given_to_tls..]) else {
                return Some(Greeting::Garbled);
            };
            self.given_to_tls += taken;
            let Some(accepted) = self.tls.accept().transpose() else { continue };
            let name =
                accepted.ok().and_then(|it| it.client_hello().server_name().map(str::parse).transpose().ok());
            return Some(name.map_or(Greeting::Garbled, Greeting::Tls));
        }
        None
    }
}

/// A method, blanks and the start of a target, as leniently as servers read them.
fn request_line(heard: &[u8]) -> Option<Greeting> {
    let line = Some(heard.trim_ascii_start()).filter(|line| !line.is_empty())?;
    let is_letter = |byte: &&u8| byte.is_ascii_alphabetic() || b"-_".contains(byte);
    let (method, rest) = line.split_at(line.iter().take(MAX_METHOD).take_while(is_letter).count());
    let blanks = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
    let target = rest[blanks..rest.len().min(blanks + 8)].to_ascii_lowercase();
    let starts = [&b"/"[..], b"* ", b"http://", b"https://"];
    if method.is_empty() || (blanks == 0 && !rest.is_empty()) {
        Some(Greeting::Other)
    } else if starts.iter().any(|start| target.starts_with(start)) {
        Some(Greeting::Http)
    } else {
        starts.iter().all(|start| !start.starts_with(&target)).then_some(Greeting::Other)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn hello(name: &'static str) -> Vec<u8> {
        #[expect(deprecated, reason = "ring is the one provider built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let mut bytes = Vec::new();
        ClientConnection::new(config.into(), name.try_into().unwrap())
            .unwrap()
            .write_tls(&mut bytes)
            .unwrap();
        bytes
    }

    #[test]
    fn a_greeting_reads_the_same_however_it_is_cut() {
        for (bytes, expected) in [
            (hello("A.test"), Greeting::Tls("a.test".parse().ok())),
            (hello("127.0.0.1"), Greeting::Tls(None)),
            ([&[21, 3, 3, 0, 2, 1, 90][..], &hello("a.test")].concat(), Greeting::Garbled),
            (b"GET / HTTP/1.1\r\n".into(), Greeting::Http),
            (b"\r\nGET / HTTP/1.1\r\n".into(), Greeting::Http),
            (b"get  HTTP://b.test/ HTTP/1.1\r\n".into(), Greeting::Http),
            (b"M-SEARCH * HTTP/1.1\r\n".into(), Greeting::Http),
            (b"SSH-2.0-x\r\n".into(), Greeting::Other),
            (b"PING\r\n".into(), Greeting::Other),
        ] {
            for size in [1, 7, bytes.len()] {
                let mut listener = Listener::default();
                let greeting = bytes.chunks(size).find_map(|piece| {
                    listener.heard.extend(piece);
                    listener.greeting()
                });
                assert_eq!(greeting.as_ref(), Some(&expected), "in pieces of {size}");
            }
        }
    }
}
