//! `leasebox get`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{
    connect,
    object::Object,
    output::{note, print},
    printer::{Format, Printer, document},
    selection::{Kind, Selection},
};
use crate::{
    client::{Client, patiently},
    model::{
        Lease, Sandbox, SandboxClass,
        job::{JobStatus, ProposalStatus},
    },
    settings::ClientArgs,
};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Get {
    /// sandboxes (sbx), runs, classes, jobs or proposals, then any names; or TYPE/NAME
    #[arg(required = true, value_name = "TYPE [NAME]")]
    words: Vec<String>,
    /// The format, in place of a table
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    /// After listing, print each change
    #[arg(short, long)]
    watch: bool,
    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    connection: ClientArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    items: &'a [T],
}

impl Get {
    pub async fn perform(self) -> Result<()> {
        let selection = Selection::parse(&self.words)?;
        match selection.kind {
            Kind::Sandboxes => self.show::<Sandbox>(selection).await,
            Kind::Runs => self.show::<Lease>(selection).await,
            Kind::Classes => self.show::<SandboxClass>(selection).await,
            Kind::Jobs => self.show::<JobStatus>(selection).await,
            Kind::Proposals => self.show::<ProposalStatus>(selection).await,
        }
    }

    async fn show<T: Object>(self, Selection { kind, names }: Selection) -> Result<()> {
        let client = connect(&self.connection)?;
        let mut objects = if names.is_empty() { T::all(&client).await? } else { Vec::new() };
        for name in &names {
            objects.push(T::named(&client, name).await?);
        }
        let mut printer = Printer::new(kind, self.output, !self.no_headers);
        match self.output {
            _ if self.watch => return watch(&client, printer, objects, &names).await,
            Some(format @ (Format::Json | Format::Yaml)) => match &objects[..] {
                [object] if !names.is_empty() => print(document(format, object)?)?,
                items => print(document(format, &Listing { api_version: "v1", kind: "List", items })?)?,
            },
            Some(Format::Name) if objects.is_empty() => {}
            _ if objects.is_empty() => note("No resources found"),
            _ => printer.print(objects.iter())?,
        }
        Ok(())
    }
}

async fn watch<T: Object>(
    client: &Client,
    mut printer: Printer<T>,
    mut objects: Vec<T>,
    names: &[String],
) -> Result<()> {
    let mut before = BTreeMap::<String, _>::new();
    loop {
        let gist = |object: &T| Ok((object.name().to_string(), printer.gist(object)?));
        let now: BTreeMap<_, _> = objects.iter().map(gist).collect::<Result<_>>()?;
        printer.print(objects.iter().filter(|it| before.get(it.name()) != now.get(it.name())))?;
        for name in before.keys().filter(|name| !now.contains_key(*name)) {
            printer.print_gone(name)?;
        }
        before = now;

        tokio::time::sleep(POLL).await;
        objects = patiently(|| T::all(client)).await?;
        objects.retain(|object| names.is_empty() || names.iter().any(|name| name == object.name()));
    }
}
