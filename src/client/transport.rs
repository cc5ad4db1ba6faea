//! How requests get to the server.

use std::{io, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header::AUTHORIZATION, uri::Scheme};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{
        Client as Pool,
        connect::{Connect, HttpConnector},
    },
    rt::TokioExecutor,
};

use super::{Cause, Error, Result};

pub type RequestBody = UnsyncBoxBody<Bytes, Cause>;
pub type ReplyBody = UnsyncBoxBody<Bytes, Cause>;

/// Addresses and authenticates requests. Their URIs are paths of the API, such as `/v1/stats`.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: Request<RequestBody>) -> Result<Response<ReplyBody>>;
}

/// Kept-alive connections straight to `url`, through no proxy. Only https loads certificates.
pub fn direct(url: &Uri, token: Option<&str>) -> io::Result<Box<dyn Transport>> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    // A long command is silent on the wire, and a firewall forgets a silent connection.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    if url.scheme() != Some(&Scheme::HTTPS) {
        return Direct::over(tcp, url, token);
    }
    tcp.enforce_http(false);
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the one provider built in"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = HttpsConnectorBuilder::new().with_provider_and_native_roots(provider)?;
    Direct::over(tls.https_only().enable_http1().wrap_connector(tcp), url, token)
}

struct Direct<C> {
    pool: Pool<C, RequestBody>,
    base: String,
    authorization: Option<HeaderValue>,
}

impl<C: Connect + Clone + Send + Sync + 'static> Direct<C> {
    fn over(connector: C, url: &Uri, token: Option<&str>) -> io::Result<Box<dyn Transport>> {
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        Ok(Box::new(Self {
            pool: Pool::builder(TokioExecutor::new()).build(connector),
            base: url.to_string().trim_end_matches('/').into(),
            authorization: authorization.transpose().map_err(io::Error::other)?,
        }))
    }
}

#[async_trait]
impl<C: Connect + Clone + Send + Sync + 'static> Transport for Direct<C> {
    async fn send(&self, mut request: Request<RequestBody>) -> Result<Response<ReplyBody>> {
        let unreachable = |cause: Cause| Error::Unreachable { server: self.base.clone(), cause };
        let uri = Uri::try_from(format!("{}{}", self.base, request.uri()));
        *request.uri_mut() = uri.map_err(|error| unreachable(error.into()))?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        match self.pool.request(request).await {
            Ok(response) => Ok(response.map(|body| body.map_err(Cause::from).boxed_unsync())),
            Err(error) if error.is_connect() => Err(unreachable(error.into())),
            Err(error) => Err(Error::Dropped(error.into())),
        }
    }
}
