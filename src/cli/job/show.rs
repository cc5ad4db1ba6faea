//! Proposals and jobs for people: as descriptions, and as rows of `get`.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

use super::super::{
    columns::{Column, age},
    object::Object,
    output::{print, visible},
    printer::{Format, document},
    table::Table,
};
use crate::{
    client::{self, Client},
    model::{
        ByteSize, Millicores, Problem, Reason,
        job::{AdmissionReply, JobStatus, Logs, Proposal, ProposalStatus, Readiness, ReadinessStatus},
    },
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Json,
    Yaml,
    /// The id alone
    Name,
}

type Lines = Vec<(&'static str, String)>;

pub trait Shown: Serialize {
    /// The first is what `-o name` prints.
    fn lines(&self) -> Lines;
}

pub fn print_as(output: Option<Output>, value: &impl Shown) -> Result<()> {
    let lines = value.lines();
    Ok(print(match output {
        Some(Output::Json) => document(Format::Json, value)?,
        Some(Output::Yaml) => document(Format::Yaml, value)?,
        Some(Output::Name) => lines.iter().take(1).map(|(_, name)| visible(name) + "\n").collect(),
        None => Table::default().render(lines.into_iter().map(|(label, text)| [format!("{label}:"), text])),
    })?)
}

/// A job's text may not act on a terminal; a file or pipe gets it as it is.
pub fn print_logs(Logs { stdout, stderr, .. }: &Logs) -> io::Result<()> {
    fn write(mut stream: impl Write + IsTerminal, log: &str) -> io::Result<()> {
        let line = |line: &str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t") + "\n";
        let text: String = if stream.is_terminal() { log.lines().map(line).collect() } else { log.into() };
        stream.write_all(text.as_bytes()).and_then(|()| stream.flush())
    }
    write(io::stdout(), stdout).and_then(|()| write(io::stderr(), stderr))
}

impl Shown for Readiness {
    fn lines(&self) -> Lines {
        let why = (self.status != ReadinessStatus::Ready).then(|| explain("Reason", &self.why));
        [("Status", word(&self.status))].into_iter().chain(why.into_iter().flatten()).collect()
    }
}

impl Shown for ProposalStatus {
    fn lines(&self) -> Lines {
        let mut lines =
            vec![("Proposal", self.proposal.proposal_id.to_string()), ("State", word(&self.state))];
        lines.extend(self.admission_id.as_ref().map(|id| ("Job", id.to_string())));
        lines.extend(terms(&self.proposal, self.proposal.manifest.timeout_seconds));
        lines
    }
}

impl Shown for AdmissionReply {
    fn lines(&self) -> Lines {
        let job = self.admission_id.as_ref().map(|id| ("Job", id.to_string()));
        job.into_iter()
            .chain(self.timeout_seconds.map(|seconds| ("Timeout", format!("{seconds}s"))))
            .collect()
    }
}

impl Shown for JobStatus {
    fn lines(&self) -> Lines {
        let mut lines = vec![("Job", self.admission_id.to_string()), ("State", word(&self.state))];
        lines.extend(self.refusal.iter().flat_map(|why| explain("Refused", why)));
        if let Some(conclusion) = &self.conclusion {
            lines.push(("Outcome", word(&conclusion.outcome)));
            lines.extend(conclusion.exit_code.map(|code| ("Exit code", code.to_string())));
            lines.extend(conclusion.output_withheld.iter().flat_map(|why| explain("No artifacts", why)));
        }
        let artifacts = self.artifacts.iter();
        lines.extend(
            artifacts.map(|it| ("Artifact", format!("{} ({} bytes, {})", it.path, it.size, it.sha256))),
        );
        lines.push(("Proposal", self.proposal.proposal_id.to_string()));
        lines.extend(terms(&self.proposal, self.timeout_seconds));
        lines
    }
}

/// Exactly what runs.
fn terms(proposal: &Proposal, timeout_seconds: u32) -> Lines {
    let (Proposal { run_id, holder, class, image, manifest, .. }, asked) =
        (proposal, proposal.manifest.resources);
    let mut lines = vec![
        ("Run", format!("{run_id} (uid {:?}, owner {:?})", &*holder.uid, &*holder.owner)),
        ("Image", format!("{image} (class {class})")),
        ("Command", command(proposal)),
    ];
    lines.extend(manifest.command.working_directory.as_ref().map(|path| ("Directory", format!("{path:?}"))));
    let mounts = proposal.mounts().unwrap_or_default().into_iter();
    lines
        .extend(mounts.map(|(source, target)| ("Mount", format!("{:?} at {target:?}, read only", &*source))));
    lines.push(("Network", word(&manifest.network.mode)));
    lines.extend(manifest.network.allow.iter().map(|target| ("Target", target.to_string())));
    let (cpu, memory, output) =
        (Millicores(asked.cpu_quota_millis), ByteSize(asked.memory_bytes), ByteSize(manifest.max_output()));
    lines.push((
        "Limits",
        format!("{timeout_seconds}s, cpu {cpu}, memory {memory}, pids {}, output {output}", asked.pids),
    ));
    lines.push(("Digest", proposal.manifest_digest.clone()));
    lines
}

/// Quoted, so that it shows where each argument ends, and whatever is not printable.
fn command(proposal: &Proposal) -> String {
    format!("{:?}", proposal.manifest.command.argv())
}

fn explain(label: &'static str, why: &Problem) -> Lines {
    let remedy = Reason::from_code(&why.reason_code).map(|reason| ("Remedy", reason.remedy().into()));
    [(label, format!("{}: {}", why.reason_code, why.detail))].into_iter().chain(remedy).collect()
}

fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|it| it.as_str().map(Into::into)).unwrap_or_default()
}

fn abridged(proposal: &Proposal) -> Option<String> {
    let mut command = command(proposal);
    if let Some((cut, _)) = command.char_indices().nth(60) {
        command.replace_range(cut.., "…");
    }
    Some(command)
}

impl Object for JobStatus {
    fn name(&self) -> &str {
        &self.admission_id
    }
    fn columns() -> Vec<Column<Self>> {
        type C = Column<JobStatus>;
        vec![
            C::new("RUN", |it| Some(it.proposal.run_id.to_string())),
            C::new("STATE", |it| Some(word(&it.state))),
            C::new("OUTCOME", |it| Some(word(&it.conclusion.as_ref()?.outcome))),
            C::new("EXIT", |it| Some(it.conclusion.as_ref()?.exit_code?.to_string())),
            C::new("ARTIFACTS", |it| Some(it.artifacts.len().to_string())),
            C::ticking("AGE", |it| Some(age(&Time(it.events.first()?.at)))),
            C::wide("PROPOSAL", |it| Some(it.proposal.proposal_id.to_string())),
            C::wide("COMMAND", |it| abridged(&it.proposal)),
        ]
    }
    async fn all(client: &Client) -> client::Result<Vec<Self>> {
        client.jobs().await
    }
    async fn named(client: &Client, name: &str) -> Result<Self> {
        Ok(client.job(&name.parse()?, 0).await?)
    }
}

impl Object for ProposalStatus {
    fn name(&self) -> &str {
        &self.proposal.proposal_id
    }
    fn columns() -> Vec<Column<Self>> {
        type C = Column<ProposalStatus>;
        vec![
            C::new("RUN", |it| Some(it.proposal.run_id.to_string())),
            C::new("STATE", |it| Some(word(&it.state))),
            C::new("NETWORK", |it| Some(word(&it.proposal.manifest.network.mode))),
            C::ticking("AGE", |it| Some(age(&Time(it.proposal.proposed_at)))),
            C::wide("JOB", |it| Some(it.admission_id.as_ref()?.to_string())),
            C::new("COMMAND", |it| abridged(&it.proposal)),
        ]
    }
    async fn all(client: &Client) -> client::Result<Vec<Self>> {
        client.proposals().await
    }
    async fn named(client: &Client, name: &str) -> Result<Self> {
        Ok(client.proposal(&name.parse()?).await?)
    }
}
