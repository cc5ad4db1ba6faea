//! Reaches a release as kubectl would: by a kubeconfig, through the API server's port forwarding.
//!
//! The Service's proxy would do without a Pod, but it keeps the `Authorization` header for itself.

use async_trait::async_trait;
use http::{
    HeaderValue, Request, Response,
    header::{AUTHORIZATION, HOST},
};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::{
    Api, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Cause, Error, ReplyBody, RequestBody, Result, Transport};

const PORT: u16 = 8090;
const CONTROLLERS: &str = "app.kubernetes.io/name=leasebox,app.kubernetes.io/component=controller";
const RELEASE_LABEL: &str = "app.kubernetes.io/instance";
const TOKEN_ANNOTATION: &str = "leasebox.dev/token-secret";

/// What is left out comes from the current kubeconfig, and from the one release in its namespace.
#[derive(Default)]
pub struct Target {
    pub kubeconfig: Option<std::path::PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub release: Option<String>,
    pub token: Option<String>,
}

pub fn kubectl(target: Target) -> Box<dyn Transport> {
    Box::new(Forwarded { target, release: OnceCell::new(), connections: Mutex::default() })
}

struct Forwarded {
    target: Target,
    release: OnceCell<Release>,
    connections: Mutex<Vec<SendRequest<RequestBody>>>,
}

struct Release {
    pods: Api<Pod>,
    replicas: ListParams,
    authorization: HeaderValue,
}

impl Target {
    async fn find(&self) -> Result<Release, Cause> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = Config::from_custom_kubeconfig(file, &options).await?;
        let namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.default_namespace = namespace.clone();
        let client = kube::Client::try_from(config)?;

        let services = Api::<Service>::default_namespaced(client.clone());
        let mut services = services.list(&ListParams::default().labels(CONTROLLERS)).await?.items;
        let release = |service: &Service| service.labels().get(RELEASE_LABEL).cloned().unwrap_or_default();
        services.retain(|service| self.release.as_ref().is_none_or(|name| *name == release(service)));
        let service = match &services[..] {
            [service] => service,
            [] => Err(format!("the namespace {namespace} has no such release of leasebox"))?,
            several => {
                let names: Vec<_> = several.iter().map(release).collect();
                Err(format!("the namespace {namespace} has several releases: {}", names.join(", ")))?
            }
        };
        let token = match &self.token {
            Some(token) => token.clone(),
            None => {
                let name = service.annotations().get(TOKEN_ANNOTATION).ok_or("its Service names no token")?;
                let data = Api::<Secret>::default_namespaced(client.clone()).get(name).await?.data;
                String::from_utf8(
                    data.and_then(|mut it| it.remove("token")).ok_or("its Secret has no token")?.0,
                )?
            }
        };
        Ok(Release {
            pods: Api::default_namespaced(client),
            replicas: ListParams::default()
                .labels(&format!("{CONTROLLERS},{RELEASE_LABEL}={}", release(service))),
            authorization: format!("Bearer {}", token.trim()).try_into()?,
        })
    }
}

impl Release {
    /// One that is not ready can still say why, so it will do if there is no other.
    async fn connect(&self) -> Result<SendRequest<RequestBody>, Cause> {
        let fitness = |pod: &Pod| {
            let status = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
            Some((pod.metadata.deletion_timestamp.is_none(), status.ready))
                .filter(|_| status.started == Some(true))
        };
        let replicas = self.pods.list(&self.replicas).await?.into_iter().filter(|pod| fitness(pod).is_some());
        let replica = replicas.max_by_key(fitness).ok_or("no replica is running")?;
        let mut forwarder = self.pods.portforward(&replica.name_any(), &[PORT]).await?;
        let stream = forwarder.take_stream(PORT).ok_or("the port was not forwarded")?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }
}

impl Forwarded {
    fn idle_connection(&self) -> Option<SendRequest<RequestBody>> {
        let mut connections = self.connections.lock();
        connections.retain(|it| !it.is_closed());
        let idle = connections.iter().position(SendRequest::is_ready)?;
        Some(connections.swap_remove(idle))
    }
}

#[async_trait]
impl Transport for Forwarded {
    async fn send(&self, mut request: Request<RequestBody>) -> Result<Response<ReplyBody>> {
        let release = self.release.get_or_try_init(|| self.target.find()).await.map_err(Error::NoRelease)?;
        let mut connection = match self.idle_connection() {
            Some(connection) => connection,
            None => release.connect().await.map_err(|cause| match cause.downcast_ref() {
                Some(kube::Error::Api(status)) if status.is_forbidden() => Error::NoRelease(cause),
                _ => Error::Unreachable { server: "the release".into(), cause },
            })?,
        };
        let headers =
            [(HOST, HeaderValue::from_static("leasebox")), (AUTHORIZATION, release.authorization.clone())];
        request.headers_mut().extend(headers);
        let response =
            connection.send_request(request).await.map_err(|error| Error::Dropped(error.into()))?;
        self.connections.lock().push(connection);
        Ok(response.map(|body| body.map_err(Cause::from).boxed_unsync()))
    }
}
