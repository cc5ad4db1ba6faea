//! Connections to listeners in a sandbox, through the HTTP API and the command line alone.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpStream},
    process::Stdio,
};

use crate::{
    files::{begin, head, noise},
    support::*,
};

/// Reads each connection to its end, and only then sends it all back.
const ECHO: &str = "import socket, threading
def echo(c): c.sendall(c.makefile('rb').read()); c.close()
s = socket.create_server(('127.0.0.1', 8000), backlog=128); open('/tmp/listening', 'w')
while True: threading.Thread(target=echo, args=s.accept()[:1]).start()";

fn with_listener(service: &Service) -> Run {
    let run = service.leased(json!({}));
    run.send(json!({"command": ECHO, "python": true, "timeout_seconds": 600}));
    run.wait_for_file("/tmp/listening");
    run
}

fn upgrade(run: &Run, port: u16) -> (String, TcpStream) {
    let route = run.path(&format!("/ports/{port}?{}", run.query()));
    let mut connection = begin(&run.api, "GET", &route, "connection: upgrade\r\nupgrade: tcp\r\n");
    (head(&mut connection)[9..12].into(), connection)
}

fn echoes(mut connection: TcpStream, length: usize) -> bool {
    let (sent, mut received) = (noise(length), Vec::new());
    connection.write_all(&sent).unwrap();
    connection.shutdown(Shutdown::Write).unwrap();
    connection.read_to_end(&mut received).unwrap();
    received == sent
}

#[test]
fn connections_are_bounded_checked_and_end_with_the_lease() {
    let service = Service::start();
    let run = with_listener(&service);
    assert_eq!(upgrade(&run, 8001).0, "409");
    assert_eq!(upgrade(&run, 0).0, "400");
    assert_eq!(upgrade(&run.with_owner("other"), 8000).0, "409");
    service.get(&run.path(&format!("/ports/8000?{}", run.query()))).refused(400, "invalid_request");

    let mut open = Vec::from_iter((0..64).map(|_| upgrade(&run, 8000)));
    assert!(open.iter().all(|(status, _)| status == "101"));
    assert_eq!(upgrade(&run, 8000).0, "429");
    assert_eq!(run.output("echo still"), "still\n");
    assert!(echoes(open.pop().unwrap().1, 10));
    eventually("its place is free", || upgrade(&run, 8000).0 == "101");

    run.release().ok();
    assert_eq!(open[0].1.read(&mut [0]).unwrap(), 0);
}

#[test]
fn port_forward_carries_exact_bytes_until_the_lease_ends() {
    let service = Service::start();
    let run = with_listener(&service);
    let mut command = crate::cp::leasebox(&service, &["port-forward", &run.id, ":8001", ":8000"]);
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut address = || lines.next().unwrap().split(' ').nth(2).unwrap().to_owned();
    let (closed, open) = (address(), address());

    assert_eq!(TcpStream::connect(closed).unwrap().read(&mut [0]).unwrap(), 0);
    let _idle = TcpStream::connect(&open).unwrap();
    assert!(echoes(TcpStream::connect(&open).unwrap(), 8 << 20));

    run.release().ok();
    eventually("port-forward exits", || process.try_wait().unwrap().is_some());
    let complaints = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
    assert!(complaints.contains("on port 8001") && complaints.contains("has ended"), "{complaints}");
}
