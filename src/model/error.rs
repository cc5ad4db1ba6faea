//! Every way in which leasebox says no, with its stable code and its remedy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal that is safe to show: `detail` holds no host path, command text or variable's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub reason: Reason,
    pub detail: String,
}

/// The body of every HTTP error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// What went wrong, for people.
    pub detail: String,
    pub reason_code: String,
    pub remediation_code: String,
}

impl From<Error> for Problem {
    fn from(Error { reason, detail }: Error) -> Self {
        Self { detail, reason_code: reason.code().into(), remediation_code: reason.remediation_code().into() }
    }
}

macro_rules! reasons {
    ($($name:ident: $status:literal $code:literal $remediation:literal $remedy:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($name),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn http_status(self) -> u16 {
                match self { $(Self::$name => $status),* }
            }
            pub fn code(self) -> &'static str {
                match self { $(Self::$name => $code),* }
            }
            /// The code in the case that Kubernetes uses for a condition's reason.
            pub fn camel_case(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }
            pub fn remediation_code(self) -> &'static str {
                match self { $(Self::$name => $remediation),* }
            }
            /// What to do about it, for people.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$name => $remedy),* }
            }
        }
    };
}

reasons! {
    InvalidRequest: 400 "invalid_request" "correct_sandbox_request" "Correct the request.";
    Unauthorized: 401 "unauthorized" "provide_token" "Send the server's SANDBOX_RUNNER_TOKEN as a bearer token.";
    Forbidden: 403 "forbidden" "use_other_token" "Approve with SANDBOX_APPROVER_TOKEN, and do the rest with SANDBOX_RUNNER_TOKEN.";
    NotFound: 404 "not_found" "correct_sandbox_request" "Check the name.";
    MethodNotAllowed: 405 "method_not_allowed" "correct_sandbox_request" "See /openapi.json for the routes.";
    TooLarge: 413 "request_too_large" "reduce_request" "Send less.";
    ControllerBusy: 429 "controller_busy" "retry_later" "Retry once other large transfers have ended.";
    Internal: 500 "internal_error" "report_bug" "Read the controller's log, and report it.";

    RunMissing: 409 "run_missing" "take_lease" "Take a lease for the run first.";
    RunTerminal: 409 "run_terminal" "start_new_run" "The run is over; start another.";
    NotRunning: 409 "not_running" "take_lease" "Only a run whose status is `running` takes commands.";
    UidMismatch: 409 "uid_mismatch" "correct_sandbox_request" "Send the uid that the run was started with.";
    OwnerChanged: 409 "owner_changed" "stop_work" "Another worker holds the lease; stop working on this run.";
    LeaseExpired: 409 "lease_expired" "stop_work" "Stop working on this run; a new owner may take it. Renew well before expiry.";
    CleanupPending: 409 "cleanup_pending" "retry_later" "Retry once the engine has removed the previous sandbox.";
    LeaseConflict: 409 "lease_conflict" "correct_sandbox_request" "A run keeps the workdir, class and thread that its lease was taken with.";
    Attached: 409 "runs_attached" "update_application_table" "Runs come from the application's own table; change them there.";

    WorkdirMissing: 409 "workdir_missing" "create_workdir" "Create the directory in the user's workspace.";
    WorkdirMismatch: 409 "workdir_mismatch" "correct_sandbox_request" "Use the run's workdir, or start another run.";
    WorkdirUnsafe: 400 "workdir_unsafe" "correct_workdir" "Every segment of a workdir must be a real directory, not a link.";
    ClassUnknown: 400 "class_unknown" "define_class" "Pick one of `leasebox get classes`, or define the class.";

    CommandIdInUse: 409 "command_id_in_use" "use_new_command_id" "Give each command its own id.";
    CommandLost: 409 "command_lost" "check_effects" "The command may have run; check its effects before sending it under a new id.";
    ResultExpired: 409 "result_expired" "check_effects" "The command ran; check its effects before sending it under a new id.";
    TooManyCommands: 429 "too_many_commands" "retry_later" "Wait for a command to end, or raise SANDBOX_CONTAINER_MAX_EXECS.";
    SandboxExhausted: 429 "sandbox_exhausted" "retry_later" "Free processes or memory in the sandbox, or raise its class's limits.";
    KillUnconfirmed: 503 "kill_unconfirmed" "check_effects" "The sandbox is replaced; the next command starts with an empty home.";
    ChannelLost: 503 "channel_lost" "retry_same_command_id" "Send the request again with the same command_id and sandbox_id.";

    FileNotFound: 404 "file_not_found" "correct_path" "Check the path. A relative one starts where commands do.";
    FileForbidden: 403 "file_forbidden" "correct_path" "The sandbox's user may write to its home, its workdir and /tmp.";
    IsDirectory: 400 "is_directory" "correct_path" "Name a file, or list or copy the directory.";
    NotDirectory: 400 "not_directory" "correct_path" "Name a directory, or remove what is in its way.";
    NotRegularFile: 400 "not_regular_file" "correct_path" "Use a command for pipes, sockets and devices.";
    DirectoryNotEmpty: 409 "directory_not_empty" "remove_recursively" "Send recursive=true to remove what it holds too.";
    DiskFull: 507 "disk_full" "free_space" "Remove files, or raise the class's home or tmp.";
    TooManyTransfers: 429 "too_many_transfers" "retry_later" "Wait for other file calls or connections to end.";
    TransferBroken: 503 "transfer_broken" "retry_later" "Send the request again.";
    PortClosed: 409 "port_closed" "start_listener" "Start the server as a detached command, listening on localhost.";

    AtCapacity: 429 "at_capacity" "retry_later" "Wait for a run to end, or raise SANDBOX_CONTAINER_MAX_CONTAINERS.";
    NameConflict: 409 "name_conflict" "remove_conflicting_container" "Remove or rename the container that has this sandbox's name.";
    OutOfScope: 409 "out_of_scope" "correct_sandbox_request" "That container belongs to something else.";
    SandboxFailed: 503 "sandbox_failed" "check_image" "Run `leasebox doctor`, and check the class's image and limits.";
    SandboxDied: 503 "sandbox_died" "retry_later" "It is being replaced. If this repeats, look for what kills it, such as the memory limit.";
    SandboxUnverified: 503 "sandbox_unverified" "check_engine" "The engine did not apply what was asked for. Check its configuration and the host data directory.";

    FeatureDisabled: 403 "feature_disabled" "enable_docker_sandbox" "Start the server with SANDBOX_JOBS=true and a SANDBOX_APPROVER_TOKEN.";
    ManagedEgressUnavailable: 409 "managed_egress_unavailable" "use_network_disabled" "Set network.mode to disabled, or use a class whose network is an Allowlist.";
    ApprovalRequired: 403 "approval_required" "request_approval" "Have an approver approve the proposal, or a new one if it was denied or used; then ask under a new Idempotency-Key.";
    PolicyDenied: 403 "policy_denied" "stay_within_policy" "Propose a job within the class's executables, resources and network.";
    PermissionDenied: 403 "permission_denied" "take_lease" "Only the holder of a running run's lease gets a job admitted.";
    BudgetExhausted: 409 "budget_exhausted" "raise_budget" "Have an approver raise the run's budget, or start another run.";
    AuthorityChanged: 409 "authority_changed" "propose_again" "Propose the job again, and have it approved under today's terms.";
    IdempotencyConflict: 409 "idempotency_conflict" "use_new_idempotency_key" "Give each request its own Idempotency-Key.";
    AlreadyDecided: 409 "already_decided" "propose_again" "A decision stands. Propose the job again, or cancel it if it was admitted.";
    AlreadyStarted: 409 "already_started" "read_job_status" "A job starts once; read its status.";
    TooManyEntries: 409 "too_many_entries" "start_new_run" "Reuse an Idempotency-Key, or start another run.";
    JobCancelled: 409 "job_cancelled" "propose_again" "Propose the job again if it is still wanted.";
    JobInterrupted: 409 "job_interrupted" "propose_again" "The command did not run; propose it again.";
    JobFailed: 409 "job_failed" "read_job_logs" "Read the job's logs.";
    JobTimedOut: 409 "job_timed_out" "raise_timeout" "Raise timeout_seconds, and the run's budget if that narrowed it.";
    OutputRefused: 409 "output_refused" "correct_job_output" "Leave only regular files with clean names in /output: 64, of 4 MiB each and 16 MiB in all.";
    OutputCorrupt: 409 "output_corrupt" "check_database" "Check the database: it gave back other bytes than it was given.";
    OutputExpired: 404 "output_expired" "raise_retention" "Download sooner, or raise SANDBOX_JOBS_RETENTION_SECONDS.";

    DatabaseUnavailable: 503 "database_unavailable" "start_database" "Start the database, or correct its URL and grants.";
    DataRootUnusable: 503 "data_root_unusable" "repair_data_root" "Give the controller a writable data root with free space.";
    DaemonUnreachable: 503 "daemon_unreachable" "start_docker_engine" "Start Docker, or point SANDBOX_CONTAINER_SOCKET at a socket that you may use.";
    ApiUnsupported: 503 "api_unsupported" "upgrade_docker_engine" "Upgrade to Docker 20.10, Podman 4 or later.";
    PlatformUnsupported: 503 "platform_unsupported" "use_linux_containers" "Use an engine that runs Linux containers of the controller's architecture, with seccomp and the class's runtime.";
    PidsLimitUnavailable: 503 "pids_limit_unavailable" "enable_pids_limit" "Enable the pids cgroup controller for the engine.";
    ResourceCapacityInsufficient: 503 "resource_capacity_insufficient" "reduce_resource_limits" "Ask for no more CPU and memory than the engine's machine has and can enforce.";
    ImageUnavailable: 503 "image_unavailable" "provide_compatible_image" "Run `leasebox image build`, or load the configured image; leasebox never pulls.";

    ClusterUnreachable: 503 "cluster_unreachable" "check_api_server" "Check the API server, and that the controller's Pod may reach it.";
    ClusterRefused: 503 "cluster_refused" "check_admission" "Mend what the API server names: the class, the release's Role, or an admission rule.";
    QuotaExceeded: 429 "quota_exceeded" "retry_later" "Wait for a run to end, or raise the namespace's ResourceQuota.";
    Unschedulable: 503 "unschedulable" "add_node_capacity" "Add or free a node, or relax the class's resources, nodeSelector or tolerations.";
    ImagePullFailed: 503 "image_pull_failed" "provide_compatible_image" "Correct the class's image or imagePullSecrets; `kubectl describe pod` has the registry's answer.";
    Evicted: 503 "evicted" "retry_later" "It is being replaced, with an empty home. If this repeats, raise sandbox.requestPercent.";
    NodeLost: 503 "node_lost" "retry_later" "Bring the node back, or wait: the sandbox is replaced once its commands have surely stopped.";
    PodUnreachable: 503 "pod_unreachable" "check_pod_network" "Check the Pod's node, and that the controller may reach port 61090 of its sandboxes.";
    NetworkIsolationUnenforced: 503 "network_isolation_unenforced" "enforce_network_policy" "Use a network plugin that enforces NetworkPolicy, such as Calico or Cilium, or accept an open network with `sandbox.network: Bridge`.";
}

impl Reason {
    pub fn error(self, detail: impl Into<String>) -> Error {
        Error { reason: self, detail: detail.into() }
    }

    pub fn from_code(code: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.code() == code)
    }
}
