//! The controller's end of the channel, fed whatever a sandbox might send.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use leasebox::{
    channel::{self, Broken, Call, Caller, Exit, Frame, Hello, Pipe, Reply, VERSION},
    model::Term,
    runtime::{Channel, Link},
};
use proptest::{collection::vec, prelude::*, sample::select};
use serde::Serialize;
use tokio::{
    io::{AsyncWriteExt, DuplexStream, copy, duplex, sink, split},
    time::{Instant, sleep, timeout},
};

use crate::{paused::paused, planner::seeded};

const MIB: usize = 1 << 20;
const TICK: Duration = Duration::from_millis(1);
/// The clock is paused, so only what will never end takes this long.
const FOREVER: Duration = Duration::from_hours(1);
const EXIT: &str = r#"{"Ok":{"code":0,"ended_by":"exit","truncated":false,"duration_ms":1}}"#;

/// Runs a test that must end, with no panic in any task.
fn ends<T>(test: impl Future<Output = T>) -> T {
    let (outcome, panicked) = paused(async { timeout(FOREVER, test).await });
    assert!(!panicked, "a task panicked");
    outcome.expect("it hangs")
}

fn frame(kind: u8, length: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &length.to_be_bytes(), payload].concat()
}

fn message(message: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(message).unwrap();
    frame(0, json.len() as u32, &json)
}

fn hello(clock: u64) -> Vec<u8> {
    message(&Reply::Ok(Hello {
        version: VERSION,
        clock,
        granted: false,
        revoked: false,
        used: false,
        mounts: Vec::new(),
    }))
}

fn http2_frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_uint(payload.len() as u64, 3);
    frame.extend([kind, flags].iter().chain(&stream.to_be_bytes()).chain(payload));
    frame
}

fn clock() -> impl Strategy<Value = u64> {
    prop_oneof![any::<u64>(), Just(0), Just(u64::MAX)]
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), 0..3_u8], ..24)
}

/// Frames of the channel's own, sound and unsound.
fn frames() -> impl Strategy<Value = Vec<u8>> {
    let payload =
        prop_oneof![noise(), select(vec![EXIT.into(), r#"{"Err":"IdInUse"}"#.into(), vec![b'['; 999]])];
    let length = prop::option::weighted(0.1, any::<u32>());
    let one = (0..4_u8, length, payload).prop_map(|(kind, length, payload): (_, _, Vec<u8>)| {
        frame(kind, length.unwrap_or(payload.len() as u32), &payload)
    });
    vec(prop_oneof![9 => one, 1 => noise()], ..5).prop_map(|frames| frames.concat())
}

/// Some of what opens a link, so that the rest finds it in each of its states, and then anything.
fn http2_frames() -> impl Strategy<Value = Vec<Vec<u8>>> {
    const STATUS_200: &[u8] = &[0x88];
    let opening =
        [http2_frame(4, 0, 0, &[]), http2_frame(1, 4, 1, STATUS_200), http2_frame(0, 1, 1, &hello(0))];
    let sized = select(vec![0, 4, 5, 6, 8]).prop_flat_map(|length| vec(any::<u8>(), length));
    let payload = prop_oneof![noise(), sized, frames(), Just(STATUS_200.to_vec())];
    let flags = prop_oneof![select(vec![0, 1, 4, 5]), any::<u8>()];
    let one = (0..11_u8, flags, select(vec![0, 1, 2, 3, 5, 7]), payload)
        .prop_map(|(kind, flags, stream, payload)| http2_frame(kind, flags, stream, &payload));
    (0..=opening.len(), vec(one, ..6)).prop_map(move |(sound, rest)| [&opening[..sound], &rest].concat())
}

/// A peer that writes these pieces and hangs up.
fn babbler(pieces: Vec<Vec<u8>>) -> DuplexStream {
    let (ours, theirs) = duplex(MIB);
    let (mut from_us, mut to_us) = split(theirs);
    let babble = async move {
        for piece in pieces {
            sleep(TICK).await;
            let _ = to_us.write_all(&piece).await;
        }
        sleep(TICK).await;
    };
    tokio::spawn(async move {
        let mut sink = sink();
        tokio::select! { biased; () = babble => {}, _ = copy(&mut from_us, &mut sink) => {} }
    });
    ours
}

/// A peer that speaks HTTP/2, and answers each call with the next of these bodies, in pieces.
fn answerer(bodies: Vec<Vec<u8>>, piece: usize) -> DuplexStream {
    let (ours, theirs) = duplex(MIB);
    tokio::spawn(async move {
        let (mut connection, mut calls) = (h2::server::handshake(theirs).await.ok()?, Vec::new());
        for body in bodies {
            let (call, mut respond) = connection.accept().await?.ok()?;
            let mut stream = respond.send_response(http::Response::new(()), false).ok()?;
            for piece in body.chunks(piece) {
                stream.send_data(Bytes::copy_from_slice(piece), false).ok()?;
            }
            stream.send_data(Bytes::new(), true).ok()?;
            calls.push(call);
        }
        connection.accept().await.map(drop)
    });
    ours
}

async fn caller(io: DuplexStream) -> Caller {
    let (caller, connection) = channel::connect(io).await.unwrap();
    tokio::spawn(connection);
    caller
}

/// A command's output, its messages, and whether its stream ended cleanly.
async fn read_all(caller: &Caller) -> (Vec<u8>, Vec<Reply<Exit>>, Result<(), Broken>) {
    let (mut output, mut messages) = (Vec::new(), Vec::new());
    let read = async {
        let mut reader = caller.send(&Call::Revoke).await?;
        while let Some(frame) = reader.next().await? {
            match frame {
                Frame::Data(_, bytes) => output.extend(bytes),
                Frame::Message(message) => messages.push(message),
            }
        }
        Ok(())
    };
    let ending = read.await;
    (output, messages, ending)
}

/// Does all that the controller does with a link, and says whether there was one.
async fn use_link(io: DuplexStream) -> bool {
    let Ok((link, _)) = Channel::open(io, Vec::new()).await else { return false };
    let term = Term { as_of: Instant::now(), until: Instant::now() + FOREVER };
    link.grant(term);
    sleep(TICK).await;
    let grant = link.translate(term);
    assert!(grant.as_of <= grant.until);
    while !link.is_closed() {
        let _ = read_all(link.caller()).await;
        link.revoke().await;
        sleep(TICK).await;
    }
    true
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn arbitrary_bytes_give_no_link(pieces in vec(vec(any::<u8>(), ..200), ..4)) {
        let was_linked = ends(async { use_link(babbler(pieces)).await });
        prop_assert!(!was_linked);
    }

    #[test]
    fn arbitrary_http2_frames_cause_no_panic_and_no_hang(frames in http2_frames()) {
        let greets = frames.get(2) == Some(&http2_frame(0, 1, 1, &hello(0)));
        let was_linked = ends(async { use_link(babbler(frames)).await });
        prop_assert_eq!(was_linked, greets);
    }

    #[test]
    fn any_clock_and_any_answers_cause_no_panic_and_no_hang(
        clocks in [clock(), clock()],
        answers in vec(frames(), ..3),
    ) {
        let bodies = [hello(clocks[0]), message(&Reply::Ok(clocks[1]))].into_iter().chain(answers).collect();
        let was_linked = ends(async { use_link(answerer(bodies, MIB)).await });
        prop_assert!(was_linked);
    }

    #[test]
    fn arbitrary_frames_read_the_same_however_they_are_cut(body in frames(), piece in 3..40_usize) {
        let [whole, cut] = [MIB, piece].map(|piece| {
            let read = async { read_all(&caller(answerer(vec![body.clone()], piece)).await).await };
            let (output, messages, ending) = ends(read);
            (output, messages, ending.is_ok())
        });
        prop_assert!(whole.0.len() <= body.len());
        prop_assert_eq!(whole, cut);
    }
}

#[test]
fn a_message_past_the_limit_is_refused_by_its_header() {
    let body = frame(0, MIB as u32 + 1, &[]);
    let (.., ending) = ends(async { read_all(&caller(answerer(vec![body], MIB)).await).await });
    assert!(matches!(ending, Err(Broken::Protocol("an oversized message"))), "{ending:?}");
}

#[test]
fn a_flood_that_nobody_reads_is_held_back_and_stops_no_other_call() {
    ends(async {
        let (ours, theirs) = duplex(64 << 10);
        let (writers, mut accepted) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(channel::accept(theirs, move |writer, reader| drop(writers.send((writer, reader)))));
        let caller = caller(ours).await;

        let _unread = caller.send(&Call::Revoke).await.unwrap();
        let (mut flood, _call) = accepted.recv().await.unwrap();
        let (piece, mut sent) = (Bytes::from(vec![0; 64 << 10]), 0);
        while sent < 64 * MIB && timeout(TICK, flood.data(Pipe::Main, piece.clone())).await.is_ok() {
            sent += piece.len();
        }
        assert!((MIB / 2..=MIB).contains(&sent), "{sent}");

        let mut other = caller.send(&Call::Revoke).await.unwrap();
        let (mut writer, _call) = accepted.recv().await.unwrap();
        writer.last(&true).await.unwrap();
        assert!(other.message::<bool>().await.unwrap());
    });
}
