//! `leasebox describe`.

use anyhow::Result;

use super::{
    columns::{age, left, or_none},
    connect,
    output::{note, print},
    selection::Selection,
    table::Table,
};
use crate::{
    model::{Attempts, EgressStatus, Event, Resources, Sandbox},
    settings::ClientArgs,
};

#[derive(clap::Args)]
pub struct Describe {
    /// `sandbox` and the runs to describe, by default all; or sandbox/RUN
    #[arg(required = true, value_name = "sandbox [RUN]")]
    words: Vec<String>,
    #[command(flatten)]
    connection: ClientArgs,
}

impl Describe {
    pub async fn perform(self) -> Result<()> {
        let runs = Selection::sandboxes(&self.words, "describe")?;
        let client = connect(&self.connection)?;
        let mut sandboxes = if runs.is_empty() { client.sandboxes().await? } else { Vec::new() };
        for run in &runs {
            sandboxes.push(client.sandbox(run).await?);
        }
        if sandboxes.is_empty() {
            note("No resources found");
        }
        Ok(print(sandboxes.into_iter().map(describe).collect::<Vec<_>>().join("\n"))?)
    }
}

fn describe(Sandbox { metadata, spec, status }: Sandbox) -> String {
    let status = status.unwrap_or_default();
    let created = metadata.creation_timestamp.map(|time| format!("{:.0} ({} ago)", time.0, age(&time)));
    let lease = status.lease_expires_at.map(|time| format!("{} (until {:.0})", left(time.0), time.0));
    let limits = status.limits.map(|Resources { memory, cpu, pids, home, tmp }| {
        format!("cpu {cpu}, memory {memory}, pids {pids}, home {home}, tmp {tmp}")
    });
    let fields = [
        ("Name:", spec.run_id.to_string()),
        ("Uid:", spec.uid),
        ("Owner:", spec.owner),
        ("Class:", spec.class.to_string()),
        ("Workdir:", or_none(spec.workdir)),
        ("Created:", or_none(created)),
        ("Lease:", or_none(lease)),
        ("Container:", or_none(status.sandbox_id)),
        ("Restarts:", status.restarts.to_string()),
        ("Image:", or_none(status.image)),
        ("Network:", or_none(status.network.map(|mode| format!("{mode:?}")))),
        ("Limits:", or_none(limits)),
    ];
    let fields = fields.into_iter().chain(status.remedy.map(|remedy| ("Remedy:", remedy)));
    let conditions = status.conditions.into_iter().map(|it| {
        let age = age(&it.last_transition_time);
        [it.type_, it.status, it.reason, age, it.message]
    });
    let events = status.events.into_iter().map(|Event { time, kind, reason, message, count }| {
        let age = if count > 1 { format!("{} (x{count})", age(&time)) } else { age(&time) };
        [format!("{kind:?}"), reason, age, message]
    });
    Table::default().render(fields.map(|(name, value)| [name.into(), value]))
        + &section("Conditions", ["Type", "Status", "Reason", "Age", "Message"], conditions.collect())
        + &status.egress.map(egress).unwrap_or_default()
        + &section("Events", ["Type", "Reason", "Age", "Message"], events.collect())
}

fn egress(EgressStatus { allow, attempts }: EgressStatus) -> String {
    let rules = allow.iter().map(|rule| [rule.to_string()]);
    let attempts = attempts.into_iter().map(|Attempts { destination, outcome, count, time }| {
        [destination, outcome, count.to_string(), age(&time)]
    });
    section("Allowlist", ["Rule"], rules.collect())
        + &section("Egress", ["Destination", "Outcome", "Count", "Age"], attempts.collect())
}

fn section<const N: usize>(title: &str, header: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return format!("{title}: <none>\n");
    }
    let table = Table::default().render([header.map(String::from)].into_iter().chain(rows));
    table.lines().fold(format!("{title}:\n"), |text, line| text + "  " + line + "\n")
}
