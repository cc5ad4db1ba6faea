//! A command's output as it is written, in a body of frames or on a WebSocket.

use std::{convert::Infallible, future::pending, pin::pin, time::Duration};

use axum::{
    body::Body,
    extract::{
        State,
        ws::{
            CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code,
            rejection::WebSocketUpgradeRejection,
        },
    },
    http::{Method, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{
    SinkExt, Stream, StreamExt,
    stream::{self, SplitSink, SplitStream},
};
use tokio::time::{Instant, timeout};

use super::{
    App, Route, Services,
    commands::{read_command, record},
    extract::{self, Path, Query},
};
use crate::{
    channel::Delivery,
    exec::{Live, Running},
    model::{Error, ExecRequest, FRAMES_MEDIA_TYPE, Frame, Progress, Reason, Result, RunId, StreamQuery},
};

/// Room for the longest command and the largest environment.
const MAX_MESSAGE: usize = 8 << 20;
const REQUEST_PATIENCE: Duration = Duration::from_secs(20);
/// Keeps proxies from closing an idle terminal, and finds a client that left behind unread input.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const CLOSE_PATIENCE: Duration = Duration::from_secs(60);

pub fn routes() -> Vec<Route> {
    const PATH: &str = "/v1/runs/{run}/stream";
    vec![
        Route::new(Method::POST, PATH, post, "Run a command and stream its output")
            .query::<StreamQuery>()
            .body::<ExecRequest>()
            .reply_as(FRAMES_MEDIA_TYPE),
        Route::new(Method::GET, PATH, upgrade, "Run a command over a WebSocket, with input and signals")
            .query::<StreamQuery>()
            .reply_as(FRAMES_MEDIA_TYPE),
    ]
}

async fn post(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<StreamQuery>,
    body: Body,
) -> Result<Response> {
    let began = Instant::now();
    let running = async {
        let command = read_command(body, Delivery::Stream).await?.resumed_at(query.offset)?;
        app.commands.start(&run, command).await
    };
    let running = running.await;
    respond(recorded(progress(running), run, began)).await
}

/// Everything up to the last frame, be that an ending or an error.
pub fn progress(running: Result<Running>) -> impl Stream<Item = Result<Progress>> {
    stream::unfold(Some(running), async |running| {
        let mut running = match running? {
            Ok(running) => running,
            Err(error) => return Some((Err(error), None)),
        };
        let progress = running.next().await;
        let goes_on = matches!(progress, Ok(Progress::At(_) | Progress::Output(..)));
        Some((progress, goes_on.then_some(Ok(running))))
    })
}

fn recorded(
    progress: impl Stream<Item = Result<Progress>>,
    run: RunId,
    began: Instant,
) -> impl Stream<Item = Result<Progress>> {
    progress.inspect(move |progress| match progress {
        Ok(Progress::Ended(ending)) => record(&run, Ok(ending), began),
        Err(error) => record(&run, Err(error), began),
        Ok(_) => {}
    })
}

/// Holds the reply's head back until the command has started, so that a refusal has its status.
pub async fn respond(progress: impl Stream<Item = Result<Progress>> + Send + 'static) -> Result<Response> {
    let mut rest = Box::pin(progress);
    let first = rest.next().await.transpose()?;
    let pieces = stream::iter(first.map(Ok)).chain(rest).map(Frame::from).flat_map(|frame| {
        stream::iter([Bytes::copy_from_slice(&frame.head()), frame.payload].map(Ok::<_, Infallible>))
    });
    // The last asks nginx to pass frames on as they come.
    let headers = [(header::CONTENT_TYPE.as_str(), FRAMES_MEDIA_TYPE), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

async fn upgrade(
    State(app): App,
    Path(run): Path<RunId>,
    Query(query): Query<StreamQuery>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let upgrade = upgrade.map_err(|_| invalid("GET opens a WebSocket here; POST streams over plain HTTP"))?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE);
    Ok(upgrade.on_upgrade(async move |socket| converse(&app, run, query, socket).await))
}

type Outgoing = SplitSink<WebSocket, Message>;
type Incoming = SplitStream<WebSocket>;

async fn converse(app: &Services, run: RunId, query: StreamQuery, socket: WebSocket) {
    let began = Instant::now();
    let (mut outgoing, mut incoming) = socket.split();
    let (running, live) = match open(app, &run, query, &mut incoming).await {
        Ok((running, live)) => (Ok(running), Some(live)),
        Err(error) => (Err(error), None),
    };
    let listen = async {
        let Some(live) = live else { return pending().await };
        pass_input(&mut incoming, live).await
    };
    // The loser is dropped, and the command's channel with it. A sink keeps a message whole.
    let complaint = tokio::select! {
        () = pass_output(&mut outgoing, recorded(progress(running), run, began)) => None,
        ended = listen => ended.err(),
    };
    let close = async {
        if let Some(error) = complaint {
            let _ = outgoing.send(Message::Binary(Frame::from(Err(error)).to_bytes())).await;
        }
        let _ = outgoing
            .send(Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() })))
            .await;
    };
    // Closing a socket with input unread would reset it, and lose the output that is on its way.
    let read_to_end = async { while let Some(Ok(_)) = incoming.next().await {} };
    let _ = timeout(CLOSE_PATIENCE, async { tokio::join!(close, read_to_end) }).await;
}

async fn open(
    app: &Services,
    run: &RunId,
    query: StreamQuery,
    incoming: &mut Incoming,
) -> Result<(Running, Live)> {
    let first = timeout(REQUEST_PATIENCE, receive(incoming)).await.unwrap_or(Ok(None))?;
    let first = first.ok_or_else(|| invalid("the first message is the request, within 20 s"))?;
    let command = extract::parse::<ExecRequest>(&first)?.check(Delivery::Stream)?;
    app.commands.start_live(run, command.resumed_at(query.offset)?).await
}

async fn pass_output(outgoing: &mut Outgoing, progress: impl Stream<Item = Result<Progress>>) {
    let mut progress = pin!(progress);
    loop {
        let message = match timeout(PING_INTERVAL, progress.next()).await {
            Ok(Some(progress)) => Message::Binary(Frame::from(progress).to_bytes()),
            Ok(None) => return,
            Err(_) => Message::Ping(Bytes::new()),
        };
        if outgoing.send(message).await.is_err() {
            return;
        }
    }
}

/// Returns when the client leaves, or with what it did wrong.
async fn pass_input(incoming: &mut Incoming, mut live: Live) -> Result<()> {
    while let Some(message) = receive(incoming).await? {
        let frame = Frame::from_bytes(message).ok_or_else(|| invalid("a message holds exactly one frame"))?;
        live.send(frame.into_input()?).await?;
    }
    Ok(())
}

async fn receive(incoming: &mut Incoming) -> Result<Option<Bytes>> {
    loop {
        match incoming.next().await {
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            Some(Ok(Message::Close(_))) | None => return Ok(None),
            Some(Ok(message)) => return Ok(Some(message.into_data())),
            Some(Err(_)) => return Err(invalid("a message is malformed, or larger than 8 MiB")),
        }
    }
}

fn invalid(rule: &str) -> Error {
    Reason::InvalidRequest.error(rule)
}
