//! Every setting of the server, as a flag and a variable. The comments are the help.

use super::{cluster::ClusterArgs, given::Given};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Server")]
pub struct ServeArgs {
    /// The API's bearer token, 32 characters at least [default: generated into <state>/token]
    #[arg(long, env = "SANDBOX_RUNNER_TOKEN", hide_env_values = true)]
    pub(super) token: Option<Given>,
    /// Where the API listens [default: 127.0.0.1:8090]
    #[arg(long, env = "SANDBOX_RUNNER_LISTEN", value_name = "ADDRESS")]
    pub(super) listen: Option<Given>,
    /// Holds the token, SQLite and the data [default: ~/.local/state/leasebox]
    #[arg(long, env = "SANDBOX_STATE_DIR", value_name = "DIR")]
    pub(super) state_dir: Option<Given>,
    /// leasebox's own store, postgres://… or sqlite:PATH [default: SQLite in the state directory]
    #[arg(long, env = "SANDBOX_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub(super) database_url: Option<Given>,
    /// Follow the runs in an application's own database, read only
    #[arg(long, env = "POSTGRES_URL", value_name = "URL", hide_env_values = true)]
    pub(super) postgres_url: Option<Given>,
    /// That application's table or view, with an optional schema [default: agent_runs]
    #[arg(long, env = "SANDBOX_RUNS_TABLE", value_name = "TABLE")]
    pub(super) runs_table: Option<Given>,
    /// The prefix of names, labels and variables [default: leasebox]
    #[arg(long, env = "SANDBOX_PREFIX")]
    pub(super) prefix: Option<Given>,
    /// `production` refuses an image that no digest pins [env: <PREFIX>_ENV]
    #[arg(long, value_name = "NAME")]
    pub(super) environment: Option<Given>,
    /// Remove every sandbox when the server stops [default: false]
    #[arg(long, env = "SANDBOX_REMOVE_ON_STOP", value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(super) remove_on_stop: Option<Given>,
    /// text or json [default: text on a terminal, else json]
    #[arg(long, env = "SANDBOX_LOG_FORMAT", value_name = "FORMAT")]
    pub(super) log_format: Option<Given>,
    /// How long a sandbox without a lease lingers before it exits by itself [default: 300]
    #[arg(long, env = "SANDBOX_GRACE_SECONDS", value_name = "N")]
    pub(super) grace_seconds: Option<Given>,
    /// Admit jobs, which needs an approver token [default: false]
    #[arg(long, env = "SANDBOX_JOBS", value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(super) jobs: Option<Given>,
    /// The bearer token that approves jobs, and runs nothing
    #[arg(long, env = "SANDBOX_APPROVER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub(super) approver_token: Option<Given>,
    /// How long jobs' logs and artifacts are kept [default: 604800, a week]
    #[arg(long, env = "SANDBOX_JOBS_RETENTION_SECONDS", value_name = "N")]
    pub(super) jobs_retention_seconds: Option<Given>,
    /// Sandboxes at once [default: 32]
    #[arg(long, env = "SANDBOX_CONTAINER_MAX_CONTAINERS", value_name = "N")]
    pub(super) max_containers: Option<Given>,
    /// Commands at once in one run [default: 8]
    #[arg(long, env = "SANDBOX_CONTAINER_MAX_EXECS", value_name = "N")]
    pub(super) max_execs: Option<Given>,
    /// Fixed addresses for names on allowlists, in place of DNS
    #[arg(long, env = "SANDBOX_EGRESS_HOSTS", value_name = "NAME=ADDRESS,…")]
    pub(super) egress_hosts: Option<Given>,

    #[command(flatten)]
    pub(super) image: ImageArgs,
    #[command(flatten)]
    pub(super) class: ClassArgs,
    #[command(flatten)]
    pub(super) files: FileArgs,
    #[command(flatten)]
    pub(super) cluster: ClusterArgs,
}

/// What `image build` shares with `serve`, so that it tags the image that the server will use.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Engine and image")]
pub struct ImageArgs {
    /// The Unix socket of Docker or Podman [default: /var/run/docker.sock]
    #[arg(long, env = "SANDBOX_CONTAINER_SOCKET", value_name = "PATH")]
    pub(super) socket: Option<Given>,
    /// The image of the class `default` [default: leasebox-sandbox:dev]
    #[arg(long, env = "SANDBOX_CONTAINER_IMAGE")]
    pub(super) image: Option<Given>,
    /// A YAML file of SandboxClass documents
    #[arg(long, env = "SANDBOX_CLASSES", value_name = "FILE")]
    pub(super) classes: Option<Given>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "The class `default`")]
pub(super) struct ClassArgs {
    /// The ID or repo digest that the image must have
    #[arg(long, env = "SANDBOX_CONTAINER_IMAGE_DIGEST", value_name = "DIGEST")]
    pub image_digest: Option<Given>,
    /// none or bridge [default: none]
    #[arg(long, env = "SANDBOX_CONTAINER_NETWORK", value_name = "MODE")]
    pub network: Option<Given>,
    /// Memory, with no swap [default: 1Gi]
    #[arg(long, env = "SANDBOX_CONTAINER_MEMORY_BYTES", value_name = "SIZE")]
    pub memory_bytes: Option<Given>,
    /// Cores [default: 1]
    #[arg(long, env = "SANDBOX_CONTAINER_CPUS", value_name = "CORES")]
    pub cpus: Option<Given>,
    /// Processes and threads [default: 256]
    #[arg(long, env = "SANDBOX_CONTAINER_PIDS_LIMIT", value_name = "N")]
    pub pids_limit: Option<Given>,
    /// The size of /home/user [default: 256Mi]
    #[arg(long, env = "SANDBOX_CONTAINER_HOME_BYTES", value_name = "SIZE")]
    pub home_bytes: Option<Given>,
    /// The size of /tmp [default: 256Mi]
    #[arg(long, env = "SANDBOX_CONTAINER_TMP_BYTES", value_name = "SIZE")]
    pub tmp_bytes: Option<Given>,
    /// The age at which a sandbox is replaced, whatever its lease [default: 7200]
    #[arg(long, env = "SANDBOX_CONTAINER_MAX_LIFETIME_SECONDS", value_name = "N")]
    pub max_lifetime_seconds: Option<Given>,
    /// The OCI runtime, such as runsc for gVisor [default: the engine's]
    #[arg(long, env = "SANDBOX_CONTAINER_RUNTIME", value_name = "NAME")]
    pub container_runtime: Option<Given>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Users and files")]
pub(super) struct FileArgs {
    /// The user that commands run as, never 0 [default: the server's own, or 1000 for root]
    #[arg(long, env = "SANDBOX_CONTAINER_UID", value_name = "N")]
    pub uid: Option<Given>,
    /// Their group, never 0 [default: the server's own, or 1000 for root]
    #[arg(long, env = "SANDBOX_CONTAINER_GID", value_name = "N")]
    pub gid: Option<Given>,
    /// The root of workspaces, as the server sees it [default: <state>/data]
    #[arg(long, env = "SANDBOX_CONTAINER_DATA_MOUNT", value_name = "DIR")]
    pub data_mount: Option<Given>,
    /// The root of skills, as the server sees it [default: <state>/skills]
    #[arg(long, env = "SANDBOX_CONTAINER_SKILL_MOUNT", value_name = "DIR")]
    pub skill_mount: Option<Given>,
    /// The root of workspaces, as the engine sees it [default: the same, or its mount's source]
    #[arg(long, env = "SANDBOX_CONTAINER_HOST_DATA_DIR", value_name = "DIR")]
    pub host_data_dir: Option<Given>,
    /// The root of skills, as the engine sees it [default: the same, or its mount's source]
    #[arg(long, env = "SANDBOX_CONTAINER_HOST_SKILL_DIR", value_name = "DIR")]
    pub host_skill_dir: Option<Given>,
}
