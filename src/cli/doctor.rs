//! `leasebox doctor`.

use anyhow::{Result, ensure};

use super::{output::print, table::Table};
use crate::model::Check;

pub fn report(checks: &[Check]) -> Result<()> {
    let mut rows = vec![["CHECK", "STATUS", "DETAIL"].map(String::from)];
    for Check { name, outcome } in checks {
        match outcome {
            Ok(found) => rows.push([name.clone(), "ok".into(), found.clone()]),
            Err(error) => rows.extend([
                [name.clone(), "FAILED".into(), format!("{error} ({})", error.reason.code())],
                [String::new(), String::new(), error.reason.remedy().into()],
            ]),
        }
    }
    let printed = print(Table::default().render(rows));
    let failed = checks.iter().filter(|check| check.outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
    Ok(printed?)
}
