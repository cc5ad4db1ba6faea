//! Stands between a server and its engine, so that a test decides the order of a race.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::Arc,
    thread,
};

use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

use super::{Engine, Server, Setup, eventually};

pub struct Proxy {
    shared: Arc<Shared>,
    directory: TempDir,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    lifted: Condvar,
}

#[derive(Default)]
struct State {
    /// Request lines, such as `POST /v1.41/containers/create?name=x HTTP/1.1`.
    requests: Vec<String>,
    rules: Vec<Rule>,
    /// Text in a request's body, and what the engine gets in its place.
    rewrite: Option<(String, String)>,
    /// The same, for replies.
    misreport: Option<(String, String)>,
    connections: Vec<UnixStream>,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The engine gets the request only once the fault is lifted.
    HoldRequest,
    /// The engine acts, and the server hears of it once the fault is lifted.
    HoldReply,
    /// The same, for one request only.
    HoldFirstReply,
    /// The connection ends before the engine gets the request.
    DropRequest,
    /// The engine acts, and the connection ends in place of its reply.
    DropReply,
}

struct Rule {
    fault: Fault,
    pattern: String,
    caught: usize,
    lifted: bool,
}

/// A fault, until this is dropped.
pub struct Injected {
    shared: Arc<Shared>,
    rule: usize,
}

impl Setup {
    /// The test itself still asks the engine directly.
    pub fn start_behind_proxy(self) -> (Server, Proxy) {
        let proxy = Proxy::before(&self.engine);
        (self.set("SANDBOX_CONTAINER_SOCKET", proxy.directory.path().join("socket")).start(), proxy)
    }
}

impl Proxy {
    fn before(engine: &Engine) -> Self {
        let proxy =
            Self { shared: Arc::default(), directory: TempDir::with_prefix("leasebox-proxy-").unwrap() };
        let listener = UnixListener::bind(proxy.directory.path().join("socket")).unwrap();
        let (shared, engine) = (proxy.shared.clone(), engine.socket.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.state.lock().closed) {
                let _ = shared.connect(client, &engine);
            }
        });
        proxy
    }

    /// Applies to each request whose line has every word of `pattern`, such as `POST /start`.
    #[must_use]
    pub fn inject(&self, fault: Fault, pattern: &str) -> Injected {
        let rules = &mut self.shared.state.lock().rules;
        rules.push(Rule { fault, pattern: pattern.into(), caught: 0, lifted: false });
        Injected { shared: self.shared.clone(), rule: rules.len() - 1 }
    }

    /// Changes requests as an engine's plugin might. Their length must stay the same.
    pub fn rewrite(&self, from: &str, to: &str) {
        assert_eq!(from.len(), to.len());
        self.shared.state.lock().rewrite = Some((from.into(), to.into()));
    }

    /// Makes the engine seem to be another. The length of its replies must stay the same.
    pub fn misreport(&self, from: &str, to: &str) {
        assert_eq!(from.len(), to.len());
        self.shared.state.lock().misreport = Some((from.into(), to.into()));
    }

    pub fn requests(&self, pattern: &str) -> Vec<String> {
        self.shared.state.lock().requests.iter().filter(|line| matches(pattern, line)).cloned().collect()
    }

    /// Ends every open connection, the event stream among them.
    pub fn cut(&self) {
        for connection in self.shared.state.lock().connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        // Wakes the listener, which then ends.
        let _ = UnixStream::connect(self.directory.path().join("socket"));
        self.cut();
    }
}

impl Injected {
    #[track_caller]
    pub fn wait_until_caught(&self) {
        eventually("the proxy catches a request", || self.shared.state.lock().rules[self.rule].caught > 0);
    }
}

impl Drop for Injected {
    fn drop(&mut self) {
        self.shared.state.lock().rules[self.rule].lifted = true;
        self.shared.lifted.notify_all();
    }
}

impl Shared {
    fn connect(self: &Arc<Self>, client: UnixStream, engine: &Path) -> io::Result<()> {
        let engine = UnixStream::connect(engine)?;
        self.state.lock().connections.push(client.try_clone()?);
        let connection =
            Arc::new(Connection { client, engine, request: Mutex::default(), shared: self.clone() });
        for direction in [Connection::forward_requests, Connection::forward_replies] {
            let connection = connection.clone();
            thread::spawn(move || {
                let _ = direction(&connection);
                let _ = [&connection.client, &connection.engine].map(|end| end.shutdown(Shutdown::Both));
            });
        }
        Ok(())
    }

    /// Waits while one of `faults` holds this request up, and fails if one drops it.
    fn pass(&self, faults: &[Fault], request: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        let applies = |rule: &Rule| {
            let spent = rule.lifted || (rule.fault == Fault::HoldFirstReply && rule.caught > 0);
            !spent && faults.contains(&rule.fault) && matches(&rule.pattern, request)
        };
        let Some(rule) = state.rules.iter().position(applies) else { return Ok(()) };
        state.rules[rule].caught += 1;
        if matches!(state.rules[rule].fault, Fault::DropRequest | Fault::DropReply) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.lifted.wait_while(&mut state, |state| !state.rules[rule].lifted);
        Ok(())
    }
}

struct Connection {
    client: UnixStream,
    engine: UnixStream,
    /// The line of the request that the engine is answering.
    request: Mutex<String>,
    shared: Arc<Shared>,
}

impl Connection {
    fn forward_requests(&self) -> io::Result<()> {
        let mut client = BufReader::new(&self.client);
        loop {
            let lines = (&mut client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let line = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut request = head.join("\r\n") + "\r\n\r\n";
            (&mut client).take(length.unwrap_or(0)).read_to_string(&mut request)?;
            if let Some((from, to)) = &self.shared.state.lock().rewrite {
                request = request.replace(from, to);
            }

            self.shared.state.lock().requests.push(line.clone());
            self.shared.pass(&[Fault::HoldRequest, Fault::DropRequest], line)?;
            self.request.lock().clone_from(line);
            (&self.engine).write_all(request.as_bytes())?;
        }
    }

    fn forward_replies(&self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let size @ 1.. = (&self.engine).read(&mut buffer)? {
            let request = self.request.lock().clone();
            self.shared.pass(&[Fault::HoldReply, Fault::HoldFirstReply, Fault::DropReply], &request)?;
            if let Some((from, to)) = &self.shared.state.lock().misreport {
                while let Some(at) = buffer[..size].windows(from.len()).position(|it| it == from.as_bytes()) {
                    buffer[at..at + to.len()].copy_from_slice(to.as_bytes());
                }
            }
            (&self.client).write_all(&buffer[..size])?;
        }
        Ok(())
    }
}

fn matches(pattern: &str, request: &str) -> bool {
    pattern.split(' ').all(|word| request.contains(word))
}
