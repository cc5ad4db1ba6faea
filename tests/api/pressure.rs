//! Large bodies and stalled peers get back-pressure or a refusal, and small commands go on.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    time::Duration,
};

use crate::support::*;

const MIB: usize = 1 << 20;
/// One allowance of 640 MiB, and the process itself. Each test offers about twice as much or more.
const MEMORY_BOUND_MIB: u64 = 800;

fn leased(server: &Server) -> Run {
    server.leased(json!({"class": "busybox", "ttl_seconds": 600}))
}

/// A request for a command, of which only the head has been sent.
fn announce(run: &Run, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(run.api.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let headers = format!("Host: test\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}");
    write!(stream, "POST {} HTTP/1.1\r\n{headers}\r\n\r\n", run.path("/exec")).unwrap();
    stream
}

fn status(mut stream: &TcpStream) -> u16 {
    let mut line = *b"HTTP/1.1 000";
    stream.read_exact(&mut line).expect("the server answers");
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

#[track_caller]
fn serves_small_commands_within_its_memory(server: &Server, run: &Run) {
    assert_eq!(run.output("echo small"), "small\n");
    assert!(server.peak_memory() < MEMORY_BOUND_MIB, "{} MiB", server.peak_memory());
}

#[test]
fn many_100_mib_bodies_at_once_are_served_or_refused_in_bounded_memory() {
    let server = Server::start();
    let (run, bystander) = (leased(&server), leased(&server));
    let request = run.body(json!({"command": "head -c 1", "stdin_b64": "<>"})).to_string();
    let body: Arc<str> = request.replace("<>", &"AAAA".repeat(25 * MIB)).into();
    let upload = |_| {
        let (mut stream, body) = (announce(&run, body.len()), body.clone());
        background(move || {
            // A refusal closes the connection, and can still be read.
            let _ = stream.write_all(body.as_bytes());
            status(&stream)
        })
    };
    let uploads: Vec<_> = (0..12).map(upload).collect();

    within(Duration::from_secs(120), "every upload is answered", || {
        let are_done = uploads.iter().all(Background::is_done);
        serves_small_commands_within_its_memory(&server, &bystander);
        are_done.then_some(())
    });
    let statuses: Vec<_> = uploads.into_iter().map(Background::join).collect();
    assert!(statuses.contains(&200) && statuses.iter().all(|it| [200, 429].contains(it)), "{statuses:?}");
}

#[test]
fn uploads_that_stall_are_dropped_and_those_behind_them_are_refused() {
    let server = Server::start();
    let run = leased(&server);
    let stalled: Vec<_> = (0..12).map(|_| announce(&run, 100 * MIB)).collect();
    serves_small_commands_within_its_memory(&server, &run);

    // Each counts twice against the allowance, which so has room for three.
    let statuses: Vec<_> = stalled.iter().map(status).collect();
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((count(400), count(429)), (3, 9), "{statuses:?}");
    assert_eq!(
        run.exec(json!({"command": "wc -c", "stdin_b64": "AAAA".repeat(MIB)})).outcome().output,
        "3145728\n"
    );
}

#[test]
fn readers_that_stall_hold_their_commands_back_in_bounded_memory() {
    let server = Server::start();
    let (runs, bystander) = ([leased(&server), leased(&server)], leased(&server));
    let flood = |size: usize| json!({"command": format!("yes | head -c {size}"), "output_budget": 150 * MIB});
    let request = |run: &Run| {
        let body =
            run.body(json!({"command": "dd if=/dev/zero bs=1M count=150", "output_budget": 150 * MIB}));
        let mut stream = announce(run, body.to_string().len());
        write!(stream, "{body}").unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    };
    let stalled: Vec<_> = runs.iter().cycle().take(12).map(request).collect();

    // The allowance has room for four.
    within(Duration::from_secs(120), "replies wait for their readers", || {
        (stalled.iter().filter(|stream| stream.peek(&mut [0]).is_ok()).count() >= 4).then_some(())
    });
    throughout(3.0, "the others are held back", || server.peak_memory() < MEMORY_BOUND_MIB);
    serves_small_commands_within_its_memory(&server, &bystander);
    assert!(server.peak_memory() >= 150, "the floods never came");

    drop(stalled);
    assert_eq!(bystander.exec(flood(MIB)).outcome().output.len(), MIB);
}
