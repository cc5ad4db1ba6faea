//! Puts the controller together from its settings.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use futures::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{self, Services, Tokens},
    cluster::Cluster,
    egress::{Dialer, Egress, Guarded, SystemResolver, Upstreams},
    exec::{Commands, Gate},
    jobs::{self, Jobs},
    leases::Leases,
    model::{Check, Classes, Error, Naming, Reason, Result, Timestamp},
    reconcile::{self, Reconciler},
    runtime::{
        Common, Inspect,
        docker::{Docker, Engine, HostPaths},
        pods::{Pods, Release},
    },
    sandboxes::Sandboxes,
    settings::Settings,
    store::{Attached, Ledger, Location, Own, Stores},
    telemetry,
    workspace::{SandboxUser, Workspace},
};

/// Serves until TERM or INT. Sandboxes outlive it, unless the settings say otherwise.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let _traces = telemetry::init(settings.json_logs)?;
    // Each sandbox and each client holds a descriptor, and the usual soft limit is 1024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let approver_token = settings.jobs.as_ref().map(|jobs| &*jobs.approver_token);
    let tokens = Tokens::new(&settings.ensure_token()?, approver_token);
    let stores = stores(&settings)?;
    let Site { runtime, naming, release, docker } = Site::find(&settings).await?;
    let _scope = match &docker {
        Some(docker) => Some(docker.take_scope().await?.context(
            "another controller is already serving this scope; stop it, or give this one its own data root",
        )?),
        None => None,
    };
    let site = docker.filter(|_| settings.jobs.is_some()).map(|docker| docker.site()).transpose()?;
    let listener = TcpListener::bind(settings.listen).await;
    let listener =
        listener.with_context(|| format!("SANDBOX_RUNNER_LISTEN: cannot listen on {}", settings.listen))?;

    // This pins each image. What fails now may come right later, so it stops nothing.
    for Check { name, outcome } in checks(&*runtime, &stores, &settings.classes).await {
        if let Err(error) = outcome {
            tracing::warn!(check = name, reason = error.reason.code(), %error, remedy = error.reason.remedy(), "not ready");
        }
    }

    let (classes, max_containers) = (settings.classes.clone(), settings.max_containers);
    let config = reconcile::Config {
        classes: classes.clone(),
        max_containers,
        attached: settings.attached.is_some(),
        wall_clock: Box::new(Timestamp::now),
    };
    let runs = stores.runs();
    let egress = Egress::new(Dialer {
        resolver: Box::new(SystemResolver { fixed: settings.egress_hosts.clone() }),
        upstreams: Upstreams::new(|name| std::env::var(name).ok()),
    });
    let guarded = Guarded { runtime: runtime.clone(), egress: egress.clone(), naming: naming.clone() };
    let reconciler = Reconciler::new(config, runs.clone(), Arc::new(guarded));
    let join = |release| {
        Cluster::join(release, reconciler.clone(), runtime.clone(), classes.clone(), settings.production)
    };
    let mut cluster = OptionFuture::from(release.map(join)).await;
    let gate = Gate { runs: runs.clone(), reconciler: reconciler.clone() };
    let jobs = ledger(&settings, &stores)?.zip(settings.jobs.as_ref()).map(|(ledger, enabled)| {
        reconciler.follow_jobs(Arc::new(ledger.clone()));
        Jobs::new(jobs::Config {
            ledger,
            gate: gate.clone(),
            runtime: runtime.clone(),
            classes: classes.clone(),
            site: site.unwrap_or_else(|| naming.scope().into()),
            workspace: workspace(&settings),
            retention: enabled.retention,
        })
    });
    tracing::info!(address = %listener.local_addr()?, scope = naming.scope(), "serving");
    let services = Services {
        commands: Commands::new(gate.clone(), naming.clone()),
        jobs: jobs.clone(),
        leases: Leases {
            own: stores.leases(),
            runs,
            reconciler: reconciler.clone(),
            classes: classes.clone(),
            workspace: workspace(&settings),
        },
        sandboxes: Sandboxes {
            runtime,
            reconciler: reconciler.clone(),
            stores,
            classes,
            naming,
            max_containers,
        },
        gate,
        egress,
    };

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
    };
    // The loop may be dropped at any point, as it may crash at any.
    tokio::select! {
        () = api::listen(listener, api::router(services, tokens), stop) => {}
        never = reconciler.clone().run() => match never {},
        Some(never) = OptionFuture::from(jobs.map(Jobs::run)) => match never {},
        Some(never) = OptionFuture::from(cluster.as_mut().map(Cluster::run)) => match never {},
    }
    OptionFuture::from(cluster.map(Cluster::leave)).await;
    if settings.remove_on_stop {
        reconciler.remove_all().await.context("cannot remove the scope's sandboxes")?;
    }
    Ok(())
}

/// Every readiness check, for `doctor`.
pub async fn diagnose(settings: &Settings) -> Vec<Check> {
    match (Site::find(settings).await, stores(settings)) {
        (Ok(site), Ok(stores)) => {
            let mut checks = checks(&*site.runtime, &stores, &settings.classes).await;
            if settings.jobs.is_some() && settings.attached.is_some() {
                let outcome = async { own_store(settings)?.check().await }.await;
                checks.push(Check { name: "ledger".into(), outcome });
            }
            checks
        }
        (Err(error), _) | (_, Err(error)) => vec![Check { name: "settings".into(), outcome: Err(error) }],
    }
}

/// The checks of the class `default`, and of the others those that come out differently.
async fn checks(runtime: &dyn Inspect, stores: &Stores, classes: &Classes) -> Vec<Check> {
    let default = classes.default_class();
    let mut checks = runtime.readiness(&default).await.checks;
    for class in classes.all().iter().filter(|class| class.name != default.name) {
        for Check { name, outcome } in runtime.readiness(class).await.checks {
            if !checks
                .iter()
                .any(|known| known.name == name && (known.outcome == outcome || name == "data root"))
            {
                checks.push(Check { name: format!("{name} of class {}", class.name), outcome });
            }
        }
    }
    checks.extend(stores.checks().await);
    checks
}

fn stores(settings: &Settings) -> Result<Stores> {
    if let Some(attached) = &settings.attached {
        let opened = Attached::open(&attached.url, &attached.table);
        return opened.map(Stores::Attached).map_err(of("POSTGRES_URL or SANDBOX_RUNS_TABLE"));
    }
    own_store(settings).map(Stores::Own)
}

/// If jobs are enabled. Beside attached runs, it is all that leasebox's own store is used for.
fn ledger(settings: &Settings, stores: &Stores) -> Result<Option<Ledger>> {
    let own = settings.jobs.as_ref().map(|_| stores.leases().map_or_else(|| own_store(settings), Ok));
    Ok(own.transpose()?.as_ref().map(Ledger::new))
}

fn own_store(settings: &Settings) -> Result<Own> {
    let location = match settings.database_url.as_deref() {
        None => Location::Sqlite(settings.state_dir.join("leasebox.db")),
        Some(url) => match url.strip_prefix("sqlite:") {
            Some(path) => Location::Sqlite(Path::new(path).into()),
            None => Location::Postgres(url.into()),
        },
    };
    Own::open(&location).map_err(of("SANDBOX_DATABASE_URL"))
}

fn of(setting: &str) -> impl Fn(Error) -> Error {
    move |error| Reason::InvalidRequest.error(format!("{setting}: {error}"))
}

fn workspace(settings: &Settings) -> Workspace {
    Workspace {
        data_root: settings.data_root.clone(),
        skill_root: settings.skill_root.clone(),
        user: SandboxUser { uid: settings.uid, gid: settings.gid },
        creates_workdirs: settings.attached.is_none(),
    }
}

/// Where sandboxes run, and the release that the controller is part of, if any.
struct Site {
    runtime: Arc<dyn Inspect>,
    naming: Naming,
    release: Option<Release>,
    docker: Option<Arc<Docker>>,
}

impl Site {
    async fn find(settings: &Settings) -> Result<Self> {
        let common =
            Common { workspace: workspace(settings), max_execs: settings.max_execs, grace: settings.grace };
        let cluster = settings.cluster.as_ref();
        let release = OptionFuture::from(cluster.map(|it| Release::join(&it.release, &it.pod_name)));
        let release = release.await.transpose()?;
        if let Some((own, options)) = release.clone().zip(cluster.and_then(|it| it.pods.clone())) {
            let pods = Arc::new(Pods::start(own, &settings.prefix, options, common).await?);
            return Ok(Self { naming: pods.naming().clone(), runtime: pods, release, docker: None });
        }
        let engine = Engine::at(&settings.engine_socket);
        let (data_root, skill_root) = (settings.host_data_root.clone(), settings.host_skill_root.clone());
        let host = HostPaths::find(&engine, &common.workspace, data_root, skill_root).await?;
        let docker = Arc::new(Docker::new(engine, &settings.prefix, host, common));
        Ok(Self { naming: docker.naming().clone(), runtime: docker.clone(), release, docker: Some(docker) })
    }
}
