//! Streams, logs and WebSockets, decoded from the documentation and not with leasebox's own code.

use std::{io::Read, net::TcpStream, time::Duration};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};

use super::{Reply, Run};

#[derive(Debug, PartialEq)]
pub enum Frame {
    Position(Value),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Ending(Value),
    Problem(Value),
    CaughtUp,
}

impl Frame {
    fn read(mut source: impl Read) -> Self {
        let mut head = [0; 5];
        source.read_exact(&mut head).expect("a frame's head");
        let [kind, length @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes(length) as usize];
        source.read_exact(&mut payload).expect("a frame's payload");
        let json = || serde_json::from_slice(&payload).expect("JSON");
        match kind {
            0 => Self::Position(json()),
            1 => Self::Stdout(payload),
            2 => Self::Stderr(payload),
            3 => Self::Ending(json()),
            4 => Self::Problem(json()),
            5 => Self::CaughtUp,
            _ => panic!("a frame of kind {kind}"),
        }
    }
}

/// All that came up to a last frame.
#[derive(Default)]
pub struct Transcript {
    pub offsets: Vec<u64>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// The ending or the problem; null after `CaughtUp`.
    pub last: Value,
}

impl Transcript {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    #[track_caller]
    pub fn ending(&self) -> (i64, &str) {
        let ending = self.last["exit_code"].as_i64().zip(self.last["ended_by"].as_str());
        ending.unwrap_or_else(|| panic!("no ending: {}", self.last))
    }
}

pub trait Frames {
    fn frame(&mut self) -> Frame;

    #[track_caller]
    fn position(&mut self) -> Value {
        match self.frame() {
            Frame::Position(position) => position,
            other => panic!("no position: {other:?}"),
        }
    }

    /// Reads stdout until it holds `text`, and gives all that was read.
    #[track_caller]
    fn shows(&mut self, text: &str) -> String {
        let mut seen = String::new();
        while !seen.contains(text) {
            match self.frame() {
                Frame::Position(_) => {}
                Frame::Stdout(bytes) => seen += &String::from_utf8_lossy(&bytes),
                other => panic!("{other:?} after {seen:?}, in place of {text:?}"),
            }
        }
        seen
    }

    fn rest(&mut self) -> Transcript {
        let mut all = Transcript::default();
        loop {
            match self.frame() {
                Frame::Position(position) => all.offsets.extend(position["offset"].as_u64()),
                Frame::Stdout(bytes) => all.stdout.extend_from_slice(&bytes),
                Frame::Stderr(bytes) => all.stderr.extend_from_slice(&bytes),
                Frame::Ending(last) | Frame::Problem(last) => return Transcript { last, ..all },
                Frame::CaughtUp => return all,
            }
        }
    }
}

/// A body of frames, which is read no faster than the test asks.
pub struct Stream(ureq::BodyReader<'static>);

impl Frames for Stream {
    fn frame(&mut self) -> Frame {
        Frame::read(&mut self.0)
    }
}

pub struct Socket(pub WebSocket<TcpStream>);

impl Frames for Socket {
    fn frame(&mut self) -> Frame {
        // The server pings after each 15 s of silence.
        for _ in 0..3 {
            if let Message::Binary(bytes) = self.0.read().expect("a message") {
                return Frame::read(&bytes[..]);
            }
        }
        Frame::Problem(json!("no frame for 45 s"))
    }
}

impl Socket {
    pub fn send(&mut self, kind: u8, payload: &[u8]) {
        let frame = [&[kind][..], &(payload.len() as u32).to_be_bytes(), payload].concat();
        self.0.send(Message::binary(frame)).expect("the socket is open");
    }

    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        self.send(16, input.as_ref());
    }

    pub fn end_input(&mut self) {
        self.send(17, b"");
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.send(18, json!({"rows": rows, "columns": columns}).to_string().as_bytes());
    }

    pub fn signal(&mut self, name: &str) {
        self.send(19, json!(name).to_string().as_bytes());
    }
}

impl Run {
    #[track_caller]
    pub fn stream(&self, fields: Value) -> Stream {
        self.stream_from(0, fields).unwrap_or_else(|refusal| panic!("{refusal:?}"))
    }

    pub fn stream_from(&self, offset: usize, fields: Value) -> Result<Stream, Box<Reply>> {
        self.frames("POST", &format!("/stream?offset={offset}"), self.body(fields).to_string().as_bytes())
    }

    /// `options` are like `follow=true&offset=7`.
    pub fn logs(&self, command_id: &str, options: &str) -> Result<Stream, Box<Reply>> {
        self.frames("GET", &format!("/commands/{command_id}/logs?{}&{options}", self.query()), b"")
    }

    #[track_caller]
    pub fn detach(&self, fields: Value) -> Reply {
        self.api.post(&self.path("/commands"), &self.body(fields))
    }

    #[track_caller]
    pub fn socket(&self, fields: Value) -> Socket {
        self.socket_from(0, fields)
    }

    #[track_caller]
    pub fn socket_from(&self, offset: usize, fields: Value) -> Socket {
        let address = self.api.url.strip_prefix("http://").expect("a URL of plain HTTP");
        let url = format!("ws://{address}{}?offset={offset}", self.path("/stream"));
        let mut request = url.into_client_request().unwrap();
        let token = self.api.token.as_deref().unwrap_or_default();
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        let connection = TcpStream::connect(address).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(45))).unwrap();
        let (mut socket, _) = tungstenite::client(request, connection).expect("the upgrade is accepted");
        socket.send(Message::text(self.body(fields).to_string())).unwrap();
        Socket(socket)
    }

    /// Whether a process in the sandbox has this command line.
    #[track_caller]
    pub fn runs(&self, command_line: &str) -> bool {
        self.processes().iter().any(|process| process == command_line)
    }

    fn frames(&self, method: &str, rest: &str, body: &[u8]) -> Result<Stream, Box<Reply>> {
        let response = self.api.open(method, &self.path(rest), body).expect("the server answers");
        if response.status() != 200 {
            return Err(Reply::read(response).expect("a whole body").into());
        }
        assert_eq!(response.headers()["content-type"], "application/vnd.leasebox.frames");
        Ok(Stream(response.into_body().into_reader()))
    }
}

/// The refusal that came in place of a stream.
#[track_caller]
pub fn refusal(stream: Result<Stream, Box<Reply>>) -> Reply {
    *stream.err().expect("a refusal")
}
