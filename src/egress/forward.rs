//! The HTTP proxy. Each request is parsed and written anew, so what was checked is what is sent.

use std::{convert::Infallible, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, Uri, Version, header, uri::Authority};
use hyper::{body::Incoming, client::conn::http1::SendRequest, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    BUFFER,
    denial::{Denial, refusal},
    dialer::{Dialed, Peer, Purpose, Wire},
    guard::Guard,
    tunnel::{self, replay},
};
use crate::model::Destination;

/// For a request's head, and so for an idle connection, which holds one of the sandbox's places.
const HEAD_PATIENCE: Duration = Duration::from_secs(30);
/// For a client that reads no refusal until it has sent its whole body.
const LINGER: Duration = Duration::from_secs(5);
/// They are about one connection, not about the message.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

/// The requests on one connection from a command.
struct Requests<'a> {
    guard: &'a Guard,
    /// Inside a tunnel, the one place that they may name.
    confined_to: Option<Destination>,
    /// Kept from one request to the next.
    origin: Mutex<Option<Origin>>,
    /// Set by a CONNECT that was granted, which is the last request.
    tunnel: Mutex<Option<(Destination, Dialed)>>,
}

struct Origin {
    to: Destination,
    peer: Peer,
    sender: SendRequest<Incoming>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

pub async fn serve(guard: &Guard, mut client: impl Wire) {
    let requests = Requests::new(guard, None);
    if let Some(early) = requests.serve(&mut client).await
        && let Some((to, server)) = requests.tunnel.into_inner()
        && let Some((sent, server)) = tunnel::carry(guard, &to, early, &mut client, server).await
        && let Ok(origin) = Origin::over(to.clone(), server).await
    {
        Requests::new(guard, Some(origin)).serve(replay(sent, &mut client)).await;
    }
    let _ = client.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut client, &mut tokio::io::sink())).await;
}

impl<'a> Requests<'a> {
    fn new(guard: &'a Guard, tunnelled: Option<Origin>) -> Self {
        let confined_to = tunnelled.as_ref().map(|origin| origin.to.clone());
        Self { guard, confined_to, origin: tunnelled.into(), tunnel: Mutex::default() }
    }

    /// Returns what the client sent after its last request.
    async fn serve(&self, client: impl Wire) -> Option<Bytes> {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_buf_size(BUFFER);
        builder.preserve_header_case(true).auto_date_header(false);
        let service =
            service_fn(|request| Box::pin(async { Ok::<_, Infallible>(self.answer(request).await) }));
        let parts = builder.serve_connection(TokioIo::new(client), service).without_shutdown().await;
        parts.ok().map(|parts| parts.read_buf)
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let Some(to) = self.destination(&request) else {
            return refusal(
                StatusCode::BAD_REQUEST,
                "this proxy takes http:// URLs, and CONNECT to a host and port",
            );
        };
        let answer = match request.method() {
            &Method::CONNECT => self.guard.dial(&to, Purpose::Tunnel).await.map(|server| {
                *self.tunnel.lock() = Some((to.clone(), server));
                Response::default()
            }),
            _ => self.forward(&to, request).await.inspect(|_| self.guard.record(&to, None)),
        };
        answer.unwrap_or_else(|denial| {
            self.guard.record(&to, Some(&denial));
            denial.response(&to)
        })
    }

    fn destination(&self, request: &Request<Incoming>) -> Option<Destination> {
        let (uri, is_connect) = (request.uri(), request.method() == Method::CONNECT);
        match (&self.confined_to, uri.scheme_str()) {
            (Some(to), _) => Some(to.clone()).filter(|_| !is_connect),
            (None, None) if is_connect => {
                Some(Destination { host: uri.host()?.parse().ok()?, port: uri.port_u16()? })
            }
            (None, Some("http")) if !is_connect => named(uri.authority()?, 80),
            (None, _) => None,
        }
    }

    async fn forward(&self, to: &Destination, mut request: Request<Incoming>) -> Result<Response, Denial> {
        let is_same =
            |host: &[u8]| Authority::try_from(host).is_ok_and(|it| named(&it, to.port).as_ref() == Some(to));
        if !request.headers().get_all(header::HOST).iter().all(|host| is_same(host.as_bytes())) {
            return Err(Denial::NameMismatch);
        }
        let mut kept = self.origin.lock().take().filter(|origin| origin.to == *to);
        if let Some(origin) = &mut kept
            && origin.sender.ready().await.is_err()
        {
            kept = None;
        }
        let mut origin = match kept {
            Some(origin) => origin,
            None => Origin::over(to.clone(), self.guard.dial(to, Purpose::Requests).await?).await?,
        };
        origin.address(&mut request)?;
        let mut response = origin.sender.send_request(request).await.map_err(Denial::unreachable)?;
        *self.origin.lock() = Some(origin);
        strip(response.headers_mut());
        Ok(response.map(Body::new))
    }
}

impl Origin {
    async fn over(to: Destination, Dialed { wire, peer }: Dialed) -> Result<Self, Denial> {
        let mut builder = hyper::client::conn::http1::Builder::new();
        builder.preserve_header_case(true).title_case_headers(true).max_buf_size(BUFFER);
        let (sender, connection) =
            builder.handshake(TokioIo::new(wire)).await.map_err(Denial::unreachable)?;
        Ok(Self { to, peer, sender, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    /// Leaves the request with no name in it but the one that was checked.
    fn address(&self, request: &mut Request<Incoming>) -> Result<(), Denial> {
        let host = if self.to.port == 80 { self.to.host.to_string() } else { self.to.to_string() };
        let path = request.uri().path_and_query().map_or("", |it| it.as_str());
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        strip(request.headers_mut());
        request.headers_mut().insert(header::HOST, host.parse().map_err(Denial::unreachable)?);
        let target = match &self.peer {
            Peer::Origin => path,
            Peer::Proxy(authorization) => {
                request
                    .headers_mut()
                    .extend(authorization.clone().map(|it| (header::PROXY_AUTHORIZATION, it)));
                format!("http://{host}{path}")
            }
        };
        *request.uri_mut() = Uri::try_from(target).map_err(Denial::unreachable)?;
        *request.version_mut() = Version::HTTP_11;
        Ok(())
    }
}

fn named(authority: &Authority, default_port: u16) -> Option<Destination> {
    // A port that is no number must not be taken for none.
    let port =
        if authority.as_str().ends_with(authority.host()) { default_port } else { authority.port_u16()? };
    Some(Destination { host: authority.host().parse().ok()?, port })
}

fn strip(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
