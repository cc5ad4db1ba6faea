//! The one place where a connection is made on a sandbox's behalf.

use std::{net::SocketAddr, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, uri::Scheme};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    addresses::{Resolve, is_public},
    denial::Denial,
    upstream::{Upstream, Upstreams},
};
use crate::model::{Destination, Host, Rule};

const PATIENCE: Duration = Duration::from_secs(20);
/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

pub trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Tunnel,
    Requests,
}

pub struct Dialed {
    pub wire: Box<dyn Wire>,
    pub peer: Peer,
}

pub enum Peer {
    Origin,
    /// It takes requests by their whole URL, with this authorization.
    Proxy(Option<HeaderValue>),
}

pub struct Dialer {
    pub resolver: Box<dyn Resolve>,
    pub upstreams: Upstreams,
}

impl Dialer {
    pub(super) async fn dial(
        &self,
        rules: &[Rule],
        to: &Destination,
        purpose: Purpose,
    ) -> Result<Dialed, Denial> {
        let dial = async {
            let vetted = self.vet(rules, to).await;
            let scheme = if purpose == Purpose::Tunnel { Scheme::HTTPS } else { Scheme::HTTP };
            let upstream = match vetted {
                Ok(_) => self.upstreams.choose(scheme, to)?,
                // It may be that only the proxy can resolve the name, and then to anything.
                Err(Denial::Unreachable(_)) if rules.iter().any(|it| it.covers(to) && it.allow_private) => {
                    self.upstreams.choose(scheme, to)?
                }
                Err(refused) => return Err(refused),
            };
            let Some(upstream) = upstream else {
                return Ok(Dialed { wire: Box::new(connect(vetted?).await?), peer: Peer::Origin });
            };
            Ok(match (upstream.connect().await?, purpose) {
                (upstream, Purpose::Tunnel) => {
                    Dialed { wire: upstream.tunnel(to).await?, peer: Peer::Origin }
                }
                (Upstream { connection, authorization }, Purpose::Requests) => {
                    Dialed { wire: Box::new(connection), peer: Peer::Proxy(authorization) }
                }
            })
        };
        timeout(PATIENCE, dial).await.unwrap_or_else(|_| Err(Denial::unreachable("no answer within 20 s")))
    }

    /// The addresses that may be dialled. A name is resolved once, and only if a rule covers it:
    /// the question alone would carry data out.
    async fn vet(&self, rules: &[Rule], to: &Destination) -> Result<Vec<SocketAddr>, Denial> {
        let covering = rules.iter().filter(|rule| rule.covers(to));
        let allow_private = covering.map(|rule| rule.allow_private).max().ok_or(Denial::NotListed)?;
        let name = match &to.host {
            Host::Address(address) => return Ok(vec![(*address, to.port).into()]),
            Host::Name(name) => name,
        };
        let addresses = self.resolver.resolve(name).await.unwrap_or_default();
        if addresses.is_empty() {
            return Err(Denial::unreachable("the name does not resolve"));
        }
        if !allow_private && !addresses.iter().copied().all(is_public) {
            return Err(Denial::PrivateAddress);
        }
        Ok(addresses.into_iter().take(MAX_ADDRESSES).map(|address| (address, to.port).into()).collect())
    }
}

/// The first address to answer, so that a silent one costs little.
async fn connect(addresses: Vec<SocketAddr>) -> Result<TcpStream, Denial> {
    let attempt = async |(place, address): (u32, SocketAddr)| {
        if place > 0 {
            sleep(HEAD_START * place).await;
        }
        TcpStream::connect(address).await
    };
    let mut attempts: FuturesUnordered<_> = (0..).zip(addresses).map(attempt).collect();
    let mut cause = std::io::ErrorKind::NotFound;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(connection) => {
                let _ = connection.set_nodelay(true);
                return Ok(connection);
            }
            Err(error) => cause = error.kind(),
        }
    }
    Err(Denial::unreachable(cause))
}

#[cfg(test)]
mod tests {
    use std::{io, net::IpAddr};

    use parking_lot::Mutex;
    use tokio::net::TcpListener;

    use super::*;

    /// Gives its one answer once.
    struct Once(Mutex<Option<Vec<IpAddr>>>);

    #[async_trait::async_trait]
    impl Resolve for Once {
        async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
            Ok(self.0.lock().take().expect("one question is asked"))
        }
    }

    fn dialer(answer: Option<&[&str]>) -> Dialer {
        let answer = answer.map(|addresses| addresses.iter().map(|it| it.parse().unwrap()).collect());
        Dialer { resolver: Box::new(Once(answer.into())), upstreams: Upstreams::new(|_| None) }
    }

    fn rule(port: u16, allow_private: bool) -> [Rule; 1] {
        [Rule {
            host: "*.a.test".to_owned().try_into().unwrap(),
            port: port.try_into().unwrap(),
            allow_private,
        }]
    }

    fn to(host: &str, port: u16) -> Destination {
        Destination { host: host.parse().unwrap(), port }
    }

    #[tokio::test]
    async fn a_name_is_resolved_once_and_that_address_is_dialled() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let dialer = dialer(Some(&["127.0.0.1"]));
        assert!(dialer.dial(&rule(port, true), &to("b.a.test", port), Purpose::Tunnel).await.is_ok());
        listener.accept().await.unwrap();
    }

    #[tokio::test]
    async fn a_name_that_no_rule_covers_is_never_resolved() {
        assert_eq!(dialer(None).vet(&rule(1, true), &to("b.test", 1)).await, Err(Denial::NotListed));
    }

    #[tokio::test]
    async fn one_private_address_among_public_ones_refuses_the_name() {
        let vet = async |answer| dialer(Some(answer)).vet(&rule(1, false), &to("b.a.test", 1)).await;
        assert_eq!(vet(&["11.0.0.1"]).await, Ok(vec!["11.0.0.1:1".parse().unwrap()]));
        assert_eq!(vet(&["11.0.0.1", "127.0.0.1"]).await, Err(Denial::PrivateAddress));
    }
}
