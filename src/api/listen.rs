//! Accepts connections, within bounds, until told to stop.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: u32 = 16_384;
/// For a request's head, and so for an idle connection. Longer than clients keep one.
const HEAD_PATIENCE: Duration = Duration::from_secs(120);
/// Commands outlive the controller, so a stop need not wait for long ones.
const DRAIN: Duration = Duration::from_secs(2);

pub async fn listen(listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let stopping = CancellationToken::new();
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let connection = serve(stream, router.clone(), stopping.clone());
            tokio::spawn(async move { (connection.await, drop(place)) });
        }
    };
    // Accepting is cancel safe.
    tokio::select! { () = accept => {}, () = stop => {} }
    drop(listener);
    stopping.cancel();
    let _ = timeout(DRAIN, places.acquire_many(MAX_CONNECTIONS)).await;
}

async fn serve(stream: TcpStream, router: Router, stopping: CancellationToken) {
    let _ = stream.set_nodelay(true);
    // Keeps a silent command's connection known to whatever lies between.
    let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
    let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE);
    let mut connection = pin!(
        builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades()
    );
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
