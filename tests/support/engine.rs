//! The container engine, asked directly.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use serde_json::{Value, json};

use super::{BUSYBOX_IMAGE, choice, items, text};

#[derive(Clone)]
pub struct Engine {
    pub socket: PathBuf,
}

impl Engine {
    /// The engine that tests share, and so never stop.
    pub fn shared() -> Self {
        Self { socket: choice("SOCKET").unwrap_or("/var/run/docker.sock".into()).into() }
    }

    /// The status and body of the reply. HTTP/1.0 gets a plain body that ends with the connection.
    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> io::Result<(u16, Vec<u8>)> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(90)))?;
        let headers =
            format!("Host: engine\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(
            &[format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes(), body].concat(),
        )?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        let head =
            reply.windows(4).position(|four| four == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let status = String::from_utf8_lossy(&reply[9..12]).parse().map_err(io::Error::other)?;
        Ok((status, reply.split_off(head + 4)))
    }

    /// The reply to a request that must succeed; `None` for a 404.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<Value>) -> Option<Value> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let (status, reply) = self.send(method, path, body.as_bytes()).expect("the engine answers");
        // Podman says it with a 500 when the container goes while it looks.
        let is_absent =
            status == 404 || String::from_utf8_lossy(&reply).contains("in database: no such container");
        assert!(status < 300 || is_absent, "{method} {path}: {}", String::from_utf8_lossy(&reply));
        (status < 300).then(|| serde_json::from_slice(&reply).unwrap_or_default())
    }

    pub fn is_podman(&self) -> bool {
        self.send("GET", "/libpod/_ping", b"").is_ok_and(|(status, _)| status == 200)
    }

    #[track_caller]
    pub fn inspect(&self, container: &str) -> Option<Value> {
        self.call("GET", &format!("/containers/{container}/json"), None)
    }

    #[track_caller]
    pub fn exists(&self, container: &str) -> bool {
        self.inspect(container).is_some()
    }

    #[track_caller]
    pub fn is_running(&self, container: &str) -> bool {
        self.inspect(container).is_some_and(|found| found["State"]["Running"] == true)
    }

    #[track_caller]
    pub fn image_id(&self, image: &str) -> String {
        let found = self.call("GET", &format!("/images/{image}/json"), None);
        text(&found.unwrap_or_else(|| panic!("{image} is missing: `make test` builds it"))["Id"])
    }

    /// The ids of the containers that have a label, given as `name=value`.
    #[track_caller]
    pub fn labelled(&self, label: &str) -> Vec<String> {
        let query =
            serde_urlencoded::to_string([("filters", json!({"label": [label]}).to_string())]).unwrap();
        let list = self.call("GET", &format!("/containers/json?all=true&{query}"), None).unwrap();
        items(&list).iter().map(|container| text(&container["Id"])).collect()
    }

    #[track_caller]
    pub fn kill(&self, container: &str) {
        self.call("POST", &format!("/containers/{container}/kill"), None).expect("the container exists");
    }

    /// Never fails, because it runs while a failed test unwinds.
    pub fn remove(&self, container: &str) {
        let _ = self.send("DELETE", &format!("/containers/{container}?force=true&v=true"), b"");
    }

    /// Starts a container that leasebox did not make.
    #[track_caller]
    pub fn plant(&self, name: &str, labels: Value) -> Planted {
        let config = json!({
            "Image": BUSYBOX_IMAGE,
            "Cmd": ["sleep", "300"],
            "StopSignal": "SIGKILL",
            "Labels": labels,
            "NetworkDisabled": true,
            "HostConfig": {"NetworkMode": "none"},
        });
        let created = self.call("POST", &format!("/containers/create?name={name}"), Some(config));
        let planted = Planted { engine: self.clone(), id: text(&created.expect("the image exists")["Id"]) };
        // A controller may have removed it already.
        let _ = self.send("POST", &format!("/containers/{}/start", planted.id), b"");
        planted
    }
}

pub struct Planted {
    engine: Engine,
    pub id: String,
}

impl Drop for Planted {
    fn drop(&mut self) {
        self.engine.remove(&self.id);
    }
}
