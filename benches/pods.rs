//! A warm command in a Pod, beside the API server's own exec; and a pooled start, beside a cold one.
//!
//! The two sides take turns, each with one library client that it keeps. Every command is `bash -c true`.
//! `make bench-cluster` runs it; `scripts/cluster/with` supplies its variables.

use std::{
    env,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Config, ResourceExt,
    api::{AttachParams, ListParams, Patch, PatchParams},
    config::Kubeconfig,
};
use leasebox::{
    client::{self, Client, Execution},
    model::{CommandId, SandboxClass},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const WARM_UP: usize = 10;
const COMMANDS: usize = 100;
const STARTS: usize = 10;
const TRUE: [&str; 3] = ["bash", "-c", "true"];
const GOAL: f64 = 10.0;
const SETTLE: Duration = Duration::from_secs(5);
const NAMESPACE: &str = "leasebox-test";

fn given(name: &str) -> Result<String> {
    env::var(format!("LEASEBOX_TEST_{name}")).context("run this through scripts/cluster/with")
}

async fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|()| began.elapsed())
}

fn compare(names: [&str; 2], rounds: Vec<[Duration; 2]>) {
    let [fast, slow] = [0, 1].map(|side| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[side]).collect();
        times.sort();
        let [median, tail] = [50, 99].map(|share| times[times.len() * share / 100]);
        println!("{:<32}{median:>10.2?} median{tail:>10.2?} at the 99th percentile", names[side]);
        median
    });
    let ratio = slow.div_duration_f64(fast);
    let verdict = if ratio >= GOAL { "met" } else { "missed" };
    println!("{ratio:.1} times as fast, over {} rounds; the goal of {GOAL} is {verdict}\n", rounds.len());
}

/// A request of the benchmark's one worker.
fn request<T: DeserializeOwned>(mut fields: Value) -> Result<T> {
    (fields["uid"], fields["owner"]) = ("bench".into(), "bench".into());
    Ok(serde_json::from_value(fields)?)
}

/// Takes a lease, and waits for its sandbox.
async fn start(leasebox: &Client, class: &str) -> Result<Execution> {
    let (run, command_id) = (format!("bench-{}", CommandId::random()).parse()?, CommandId::random());
    leasebox.hold(&run, &request(json!({"class": class, "ttl_seconds": 900}))?).await?;
    let sandbox_id = leasebox.start(&run, &request(json!({}))?).await?.sandbox_id;
    Ok(Execution { run, sandbox_id, command_id })
}

async fn command(leasebox: &Client, sandbox: &Execution) -> Result<()> {
    let execution = Execution { command_id: CommandId::random(), ..sandbox.clone() };
    let reply = leasebox.exec(&execution, request(json!({"argv": TRUE}))?).await?;
    ensure!(json!(reply)["exit_code"] == 0, "the command failed");
    Ok(())
}

async fn warm(leasebox: &Client, pods: Api<Pod>) -> Result<()> {
    let sandbox = start(leasebox, "default").await?;
    let listed = pods.list(&ListParams::default()).await?;
    let pod = listed.iter().find(|pod| pod.uid().as_ref() == Some(&sandbox.sandbox_id)).context("no Pod")?;
    let exec = async || {
        let mut process =
            pods.exec(&pod.name_any(), TRUE, &AttachParams::default().container("sandbox")).await?;
        let status = process.take_status().context("no status")?.await;
        ensure!(status.and_then(|it| it.status).as_deref() == Some("Success"), "the exec failed");
        Ok(())
    };
    let mut rounds = Vec::new();
    for _ in 0..WARM_UP + COMMANDS {
        rounds.push([timed(command(leasebox, &sandbox)).await?, timed(exec()).await?]);
    }
    compare(["a warm command", "the API server's exec"], rounds.split_off(WARM_UP));
    Ok(leasebox.release(&sandbox.run, &request(json!({}))?).await.map(drop)?)
}

async fn starts(leasebox: &Client, classes: Api<SandboxClass>) -> Result<()> {
    let pooled = SandboxClass::new("bench", serde_json::from_value(json!({"pool": {"size": 2}}))?);
    classes.patch("bench", &PatchParams::apply("bench"), &Patch::Apply(pooled)).await?;
    let first_command = async |class| {
        let began = Instant::now();
        let sandbox = start(leasebox, class).await?;
        command(leasebox, &sandbox).await?;
        let took = began.elapsed();
        leasebox.release(&sandbox.run, &request(json!({}))?).await?;
        // Neither side pays for the other's removal or refill.
        tokio::time::sleep(SETTLE).await;
        anyhow::Ok(took)
    };
    let mut rounds = Vec::new();
    for _ in 0..STARTS {
        let cold = first_command("default").await?;
        rounds.push([first_command("bench").await?, cold]);
    }
    compare(["lease and first command, pooled", "the same, cold"], rounds);
    Ok(classes.delete("bench", &Default::default()).await.map(drop)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let leasebox = Client::new(client::direct(&given("URL")?.parse()?, Some(&given("TOKEN")?))?);
    let file = Kubeconfig::read_from(given("KUBECONFIG")?)?;
    let cluster = kube::Client::try_from(Config::from_custom_kubeconfig(file, &Default::default()).await?)?;
    warm(&leasebox, Api::namespaced(cluster.clone(), NAMESPACE)).await?;
    starts(&leasebox, Api::namespaced(cluster, NAMESPACE)).await
}
