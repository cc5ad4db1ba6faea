//! A blocking client of the HTTP API.

use std::{fmt, time::Duration};

use serde_json::Value;
use ureq::{
    Agent, Body,
    http::{HeaderMap, Request, Response},
};

use super::{Run, text, unique};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: Option<String>,
    /// Starts the id of each run made here.
    pub(super) tag: String,
    headers: Vec<(&'static str, String)>,
    agent: Agent,
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        // No connection is kept, so none is left over from a server that was killed.
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(0)
            .timeout_global(Some(Duration::from_secs(90)));
        Self {
            url: url.into(),
            token: Some(token.into()),
            tag: unique("run"),
            headers: Vec::new(),
            agent: config.build().into(),
        }
    }

    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(Into::into), ..self.clone() }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        Self { headers: [&self.headers[..], &[(name, value.into())]].concat(), ..self.clone() }
    }

    /// A new run, with no lease yet.
    pub fn run(&self) -> Run {
        Run { api: self.clone(), id: unique(&self.tag), uid: "alice".into(), owner: "worker-1".into() }
    }

    /// A new run with a lease on these terms, such as `json!({"class": "busybox"})`.
    #[track_caller]
    pub fn leased(&self, terms: Value) -> Run {
        let run = self.run();
        run.lease(terms).ok();
        run
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, b"")
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, b"")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, body.to_string().as_bytes())
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Reply {
        self.send("PUT", path, body.to_string().as_bytes())
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Reply {
        match self.try_send(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    pub fn try_send(&self, method: &str, path: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        Reply::read(self.open(method, path, body)?)
    }

    /// Leaves the reply's body unread.
    pub fn open(&self, method: &str, path: &str, body: &[u8]) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        match body {
            [] => self.agent.run(request.body(())?),
            _ => self.agent.run(request.header("content-type", "application/json").body(body)?),
        }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn read(response: Response<Body>) -> Result<Self, ureq::Error> {
        let (head, mut body) = response.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec()?;
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.header("content-type"), Some("application/json"), "{self:?}");
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }

    /// The body of a 200.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    /// The `detail` of an error that has this status, this reason and the shape of every error.
    #[track_caller]
    pub fn refused(&self, status: u16, reason: &str) -> String {
        assert_eq!(self.status, status, "expected {reason}, got {self:?}");
        let problem = self.json();
        assert_eq!(problem["reason_code"], reason, "{self:?}");
        assert!(!text(&problem["remediation_code"]).is_empty(), "{self:?}");
        assert!(status != 429 || self.header("retry-after").is_some(), "no Retry-After: {self:?}");
        let detail = text(&problem["detail"]);
        assert!(!detail.is_empty(), "{self:?}");
        detail
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.2000}", self.status, self.text())
    }
}
