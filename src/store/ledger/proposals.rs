//! What was asked for, and what an approver said.

use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};

use super::{
    Ledger, Space, Work, ensure_room, missing,
    rows::{decode, encode, from_word, now, paged, time, word},
};
use crate::model::{
    ProposalId, Reason, Result, RunId,
    job::{Decision, Page, Permissions, Proposal, ProposalState, ProposalStatus},
};

const PROPOSALS: &str = "
    SELECT p.record, d.decision, d.at, a.id FROM job_proposals p
    LEFT JOIN job_decisions d ON d.proposal_id = p.id
    LEFT JOIN job_admissions a ON a.proposal_id = p.id AND a.decision = 'approve'";

impl Ledger {
    pub async fn propose(&self, proposal: &Proposal) -> Result<ProposalStatus> {
        let (id, run) = (&proposal.proposal_id, &*proposal.run_id);
        let write = self.database.write(|mut db| async move {
            self.lock(&mut db, Space::Run, run).await?;
            // This may be the second try of a write that did commit.
            if let Some(known) = find(&mut db, id).await? {
                return Ok(known);
            }
            let count = "SELECT count(*) FROM job_proposals WHERE run_id = $1";
            ensure_room(&mut db, count, run, "proposals of this run").await?;
            let append =
                sqlx::query("INSERT INTO job_proposals (id, run_id, record, at) VALUES ($1, $2, $3, $4)");
            append.bind(&**id).bind(run).bind(encode(proposal)).bind(now()).execute(&mut *db).await?;
            get(&mut db, id).await
        });
        write.await
    }

    pub async fn proposal(&self, id: &ProposalId) -> Result<ProposalStatus> {
        self.database.read(|mut db| async move { get(&mut db, id).await }).await
    }

    pub async fn proposals(&self, page: &Page) -> Result<Vec<ProposalStatus>> {
        let read = self.database.read(|mut db| async move {
            let query = paged(&format!("{PROPOSALS} WHERE true"), "p", "d.decision IS NULL", page)?;
            query.fetch_all(&mut *db).await?.iter().map(read).collect()
        });
        read.await
    }

    /// The first decision stands. Repeating it changes nothing.
    pub async fn decide(&self, id: &ProposalId, decision: Decision) -> Result<ProposalStatus> {
        let write = self.database.write(|mut db| async move {
            let run = get(&mut db, id).await?.proposal.run_id;
            self.lock(&mut db, Space::Run, &run).await?;
            match get(&mut db, id).await? {
                known if known.state == ProposalState::Pending => {}
                known if (known.state == ProposalState::Denied) == (decision == Decision::Deny) => {
                    return Ok(known);
                }
                _ => {
                    return Err(Reason::AlreadyDecided
                        .error("the proposal has the opposite decision")
                        .into());
                }
            }
            let append =
                sqlx::query("INSERT INTO job_decisions (proposal_id, decision, at) VALUES ($1, $2, $3)");
            append.bind(&**id).bind(word(decision)).bind(now()).execute(&mut *db).await?;
            get(&mut db, id).await
        });
        write.await
    }

    /// Lays `change` over the run's permissions, and gives the result.
    pub async fn permit(&self, run: &RunId, change: Permissions) -> Result<Permissions> {
        let write = self.database.write(|mut db| async move {
            self.lock(&mut db, Space::Run, run).await?;
            let (revision, old) = permissions(&mut db, run).await?;
            let new = change.over(old);
            if new != old {
                sqlx::query(
                    "INSERT INTO job_permissions (run_id, revision, record, at) VALUES ($1, $2, $3, $4)",
                )
                .bind(&**run)
                .bind(revision + 1)
                .bind(encode(&new))
                .bind(now())
                .execute(&mut *db)
                .await?;
            }
            Ok(new)
        });
        write.await
    }
}

/// The run's latest, and their revision.
pub async fn permissions(db: &mut AnyConnection, run: &RunId) -> Work<(i64, Permissions)> {
    let latest =
        "SELECT revision, record FROM job_permissions WHERE run_id = $1 ORDER BY revision DESC LIMIT 1";
    match sqlx::query_as(latest).bind(&**run).fetch_optional(db).await? {
        Some((revision, record)) => Ok((revision, decode(record)?)),
        None => Ok(Default::default()),
    }
}

pub async fn get(db: &mut AnyConnection, id: &ProposalId) -> Work<ProposalStatus> {
    Ok(find(db, id).await?.ok_or_else(|| missing("proposal", id))?)
}

async fn find(db: &mut AnyConnection, id: &ProposalId) -> Work<Option<ProposalStatus>> {
    let query = sqlx::query(AssertSqlSafe(format!("{PROPOSALS} WHERE p.id = $1"))).bind(&**id);
    query.fetch_optional(db).await?.as_ref().map(read).transpose()
}

fn read(row: &AnyRow) -> Work<ProposalStatus> {
    let text = |column: usize| row.try_get::<Option<String>, _>(column);
    let admission_id = text(3)?.as_deref().map(from_word).transpose()?;
    let state = match text(1)?.as_deref().map(from_word).transpose()? {
        None => ProposalState::Pending,
        Some(Decision::Deny) => ProposalState::Denied,
        Some(Decision::Approve) if admission_id.is_none() => ProposalState::Approved,
        Some(Decision::Approve) => ProposalState::Admitted,
    };
    let decided_at = row.try_get::<Option<i64>, _>(2)?.map(time).transpose()?;
    Ok(ProposalStatus { proposal: decode(row.try_get(0)?)?, state, decided_at, admission_id })
}
