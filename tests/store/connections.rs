//! What may stand between a store and PostgreSQL: URLs, TLS, PgBouncer, latency.

use std::{
    fs,
    process::{Child, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{TryStreamExt, future::try_join_all};
use leasebox::store::{Attached, Change, Location, Own, Runs};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::{
    fixture::{APPLICATION_TABLE, CLUSTER, Fixture, eventually, next},
    postgres::{Postgres, free_port, succeed, unprivileged},
    runs_contract::{Subject, holder, id},
};

async fn check(url: &str) -> Result<String, String> {
    Attached::open(url, "agent_runs").unwrap().check().await.map_err(|error| error.detail)
}

#[tokio::test]
async fn urls_are_read_as_sqlalchemy_and_libpq_write_them() {
    let attached = Fixture::attached(APPLICATION_TABLE);
    let (_, rest) = attached.url().split_once("://").unwrap();
    for scheme in ["postgresql", "postgresql+asyncpg", "postgresql+psycopg", " PostgreSQL"] {
        check(&format!("{scheme}://{rest}\r\n")).await.unwrap();
    }
    let (_, database) = rest.split_once('/').unwrap();
    check(&format!("postgresql://postgres@/{database}?host=127.0.0.1&port={}", CLUSTER.port()))
        .await
        .unwrap();
    let refusal = check(&format!("postgresql+asyncpg://{rest}?ssl=require")).await.unwrap_err();
    assert!(refusal.contains("TLS"), "{refusal}");
}

#[tokio::test]
async fn tls_is_used_and_verified_as_the_url_asks() {
    let cluster = Postgres::start();
    cluster.sql(&cluster.url(), &format!("{APPLICATION_TABLE}; ALTER ROLE postgres PASSWORD 'p@ss/w'"));
    let script = "new='req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        openssl $new -subj /CN=authority -keyout ca.key -out ca.crt
        openssl $new -subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        echo 'hostssl all all 127.0.0.1/32 scram-sha-256' >pg_hba.conf";
    succeed(unprivileged("sh").args(["-ec", script]).current_dir(cluster.data()));
    cluster.configure("ssl = on");
    cluster.restart();

    let url = cluster.url().replace('@', ":p%40ss%2Fw@");
    let verified = format!("{url}?sslmode=verify-full&sslrootcert={}/ca.crt", cluster.data().display());
    for url in [&url, &format!("{url}?ssl=require"), &format!("{url}?ssl=True"), &verified] {
        check(url).await.unwrap();
        Own::open(&Location::Postgres(url.clone())).unwrap().check().await.unwrap();
    }
    for (url, cause) in [
        (format!("{url}?ssl=disable"), "no encryption"),
        (format!("{url}?ssl=verify-full"), "certificate"),
        (verified.replace("ca.crt", "absent.crt"), "No such file"),
        (cluster.url().replace('@', ":hunter2@"), "password authentication failed"),
    ] {
        let detail = check(&url).await.unwrap_err();
        assert!(detail.contains(cause) && !detail.contains('/') && !detail.contains("hunter2"), "{detail}");
    }
}

/// PgBouncer in transaction mode, in front of [`CLUSTER`], with no startup parameter excused.
struct PgBouncer {
    port: u16,
    shell: Child,
}

impl PgBouncer {
    async fn start() -> Self {
        let port = free_port();
        let file = CLUSTER.data().join(format!("pgbouncer-{port}.ini"));
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
             default_pool_size = 3\nserver_round_robin = 1\n",
            CLUSTER.port()
        );
        fs::write(&file, settings).unwrap();
        // The shell stops it when its input closes, however the test ends.
        let script = r#"PATH=$PATH:/usr/sbin; pgbouncer --quiet "$0" & read -r _; kill -KILL $!"#;
        let shell = unprivileged("sh").args(["-c", script]).arg(file).stdin(Stdio::piped()).spawn().unwrap();
        let bouncer = Self { port, shell };
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        bouncer
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}

fn through(port: u16, url: &str) -> String {
    url.replace(&format!(":{}/", CLUSTER.port()), &format!(":{port}/"))
}

#[tokio::test]
async fn clients_that_share_pgbouncers_servers_each_get_their_own_row_and_leave_nothing() {
    let (attached, bouncer) = (Fixture::attached(APPLICATION_TABLE), PgBouncer::start().await);
    let runs: Vec<_> = (0..8).map(|n| id(&format!("run-{n}"))).collect();
    for run in &runs {
        attached.write(run, "running", 600).await;
    }
    let url = through(bouncer.port, attached.url());
    let store = Attached::open(&url, "agent_runs").unwrap();
    store.check().await.unwrap();
    for _ in 0..30 {
        let reads = try_join_all(runs.iter().map(|run| store.get(run))).await.unwrap();
        assert!(reads.into_iter().all(|run| run.unwrap().may_execute(&holder()).is_ok()));
    }
    assert_eq!(next(&mut store.changes(Box::new(|| vec![id("run-0")]))).await, Change::Run(id("run-0")));
    let state = "SELECT current_setting('statement_timeout'), count(*) FROM pg_prepared_statements";
    for _ in 0..3 {
        assert_eq!(CLUSTER.sql(&url, state), "0|0");
    }
}

/// Relays to [`CLUSTER`], and counts how often clients speak.
async fn counting_relay() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let count = relay.1.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (count, (from_client, to_client)) = (count.clone(), client.into_split());
            // With room to spare, so that no message is read in two parts.
            let counted = ReaderStream::with_capacity(from_client, 1 << 20)
                .inspect_ok(move |_| _ = count.fetch_add(1, Ordering::SeqCst));
            let mut client = tokio::io::join(StreamReader::new(counted), to_client);
            let mut server = TcpStream::connect(("127.0.0.1", CLUSTER.port())).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    relay
}

#[tokio::test]
async fn a_lease_check_is_one_round_trip() {
    let own = Fixture::postgres().await;
    own.write(&id("a"), "running", 600).await;
    let (port, count) = counting_relay().await;
    let url = through(port, own.url());
    let stores: [&dyn Runs; 2] = [
        &Own::open(&Location::Postgres(url.clone())).unwrap(),
        &Attached::open(&url, "leasebox.agent_runs").unwrap(),
    ];
    for store in stores {
        store.get(&id("a")).await.unwrap();
        count.store(0, Ordering::SeqCst);
        for _ in 0..10 {
            assert!(store.get(&id("a")).await.unwrap().is_some());
        }
        assert_eq!(count.load(Ordering::SeqCst), 10);
    }
}
