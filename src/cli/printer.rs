//! The formats of `leasebox get`.

use anyhow::Result;
use serde::Serialize;

use super::{
    columns::{Column, or_none},
    object::Object,
    output::{note, print},
    selection::Kind,
    table::Table,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
    Name,
}

/// Prints objects one after another.
pub struct Printer<T> {
    kind: Kind,
    format: Option<Format>,
    columns: Vec<Column<T>>,
    table: Table,
    header_due: bool,
}

impl<T: Object> Printer<T> {
    pub fn new(kind: Kind, format: Option<Format>, header_due: bool) -> Self {
        let mut columns = T::columns();
        columns.retain(|column| !column.wide || format == Some(Format::Wide));
        Self { kind, format, columns, table: Table::default(), header_due }
    }

    pub fn print<'a>(&mut self, objects: impl Iterator<Item = &'a T>) -> Result<()>
    where
        T: 'a,
    {
        let text = match self.format {
            None | Some(Format::Wide) => self.rows(objects),
            Some(Format::Name) => {
                objects.map(|it| format!("{}/{}\n", self.kind.singular(), it.name())).collect()
            }
            Some(Format::Json) => objects.map(|it| document(Format::Json, it)).collect::<Result<_>>()?,
            Some(Format::Yaml) => objects
                .map(|it| Ok(format!("---\n{}", document(Format::Yaml, it)?)))
                .collect::<Result<_>>()?,
        };
        Ok(print(text)?)
    }

    fn rows<'a>(&mut self, objects: impl Iterator<Item = &'a T>) -> String
    where
        T: 'a,
    {
        let row = |name: &str, cell: &dyn Fn(&Column<T>) -> String| -> Vec<_> {
            [name.into()].into_iter().chain(self.columns.iter().map(cell)).collect()
        };
        let mut rows: Vec<_> =
            objects.map(|it| row(it.name(), &|column| or_none((column.cell)(it)))).collect();
        if !rows.is_empty() && std::mem::take(&mut self.header_due) {
            rows.insert(0, row("NAME", &|column| column.title.into()));
        }
        self.table.render(rows)
    }

    pub fn print_gone(&mut self, name: &str) -> Result<()> {
        match self.format {
            None | Some(Format::Wide) => print(self.table.render([[name, "Gone"]]))?,
            _ => note(format_args!("{} {name:?} is gone", self.kind.singular())),
        }
        Ok(())
    }

    /// What has to change for a watch to print the object again.
    pub fn gist(&self, object: &T) -> Result<String> {
        let steady = self.columns.iter().filter(|column| !column.ticks).map(|column| (column.cell)(object));
        Ok(match self.format {
            Some(Format::Json | Format::Yaml) => serde_json::to_string(object)?,
            _ => serde_json::to_string(&steady.collect::<Vec<_>>())?,
        })
    }
}

pub fn document(format: Format, value: &impl Serialize) -> Result<String> {
    Ok(match format {
        Format::Yaml => serde_saphyr::to_string(value)?,
        _ => serde_json::to_string_pretty(value)? + "\n",
    })
}
