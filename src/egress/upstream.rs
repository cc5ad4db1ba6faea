//! The operator's own proxy, through which allowed connections then go.

use axum::body::Body;
use http::{HeaderValue, Request, Uri, header, uri::Scheme};
use hyper_util::{client::proxy::matcher::Matcher, rt::TokioIo};
use tokio::net::TcpStream;

use super::{denial::Denial, dialer::Wire};
use crate::model::Destination;

/// `None` if a variable cannot be read: then nothing is reached, least of all directly.
pub struct Upstreams(Option<Matcher>);

pub struct Upstream {
    pub connection: TcpStream,
    pub authorization: Option<HeaderValue>,
}

impl Upstreams {
    /// From the usual variables, which `variable` reads.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let given =
            |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|it| !it.is_empty());
        let either = |name: &str| given(name).or_else(|| given(&name.to_uppercase())).unwrap_or_default();
        let builder = Matcher::builder().all(either("all_proxy")).no(either("no_proxy"));
        Self(builder.http(either("http_proxy")).https(either("https_proxy")).build_strict().ok())
    }

    /// The proxy for a destination, if it has one.
    pub(super) fn choose(&self, scheme: Scheme, to: &Destination) -> Result<Option<Choice>, Denial> {
        let unusable = || Denial::unreachable("the controller's proxy variables must be http:// URLs");
        let url = Uri::try_from(format!("{scheme}://{to}/")).map_err(Denial::unreachable)?;
        let Some(proxy) = self.0.as_ref().ok_or_else(unusable)?.intercept(&url) else { return Ok(None) };
        let host = proxy.uri().host().filter(|_| proxy.uri().scheme() == Some(&Scheme::HTTP));
        let address = format!("{}:{}", host.ok_or_else(unusable)?, proxy.uri().port_u16().unwrap_or(80));
        Ok(Some(Choice { address, authorization: proxy.basic_auth().cloned() }))
    }
}

pub struct Choice {
    address: String,
    authorization: Option<HeaderValue>,
}

impl Choice {
    pub async fn connect(self) -> Result<Upstream, Denial> {
        let connection = TcpStream::connect(&self.address).await.map_err(failed)?;
        let _ = connection.set_nodelay(true);
        Ok(Upstream { connection, authorization: self.authorization })
    }
}

impl Upstream {
    pub async fn tunnel(self, to: &Destination) -> Result<Box<dyn Wire>, Denial> {
        let request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
        let mut request = request.body(Body::empty()).map_err(failed)?;
        request.headers_mut().extend(self.authorization.map(|value| (header::PROXY_AUTHORIZATION, value)));
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(self.connection));
        let (mut sender, connection) = handshake.await.map_err(failed)?;
        let exchange = async {
            let response = sender.send_request(request).await.map_err(failed)?;
            if !response.status().is_success() {
                return Err(failed(format_args!("it answered {}", response.status())));
            }
            hyper::upgrade::on(response).await.map_err(failed)
        };
        // What goes wrong with the connection also fails the exchange.
        let (wire, ()) = tokio::try_join!(exchange, async { connection.with_upgrades().await.or(Ok(())) })?;
        Ok(Box::new(TokioIo::new(wire)))
    }
}

fn failed(cause: impl std::fmt::Display) -> Denial {
    Denial::Unreachable(format!("the upstream proxy failed: {cause}"))
}
