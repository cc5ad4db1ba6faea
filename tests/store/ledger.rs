//! The ledger's constraints and races, on SQLite and on PostgreSQL.

use futures::future::join_all;
use leasebox::{
    model::{
        JobId, ProposalId, Reason, Timestamp,
        job::{Admission, Decision, Outcome, Permissions, Proposal, ProposalState, Receipt, Start},
    },
    store::{IdempotencyKey, Ledger, Location, Own, Standing},
};
use serde_json::{from_value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use crate::fixture::Fixture;

type Store = Fixture<Own>;

on_both!(
    no_record_can_be_changed_or_removed,
    no_record_can_be_forged_out_of_order,
    racing_admissions_see_each_others_charges,
    of_racing_starts_and_cancellations_each_job_gets_one_receipt,
);

const TABLES: [(&str, &str); 10] = [
    ("job_proposals", "at"),
    ("job_decisions", "at"),
    ("job_permissions", "at"),
    ("job_admissions", "at"),
    ("job_events", "at"),
    ("job_starts", "record"),
    ("job_launches", "sandbox_id"),
    ("job_cancellations", "at"),
    ("job_endings", "record"),
    ("job_receipts", "record"),
];

fn key(text: impl ToString) -> IdempotencyKey {
    IdempotencyKey::new(&text.to_string()).unwrap()
}

fn admission() -> Admission {
    let now = Timestamp::now();
    let admission = json!({
        "manifest_digest": "", "image_reference": "", "class_revision": "", "permissions_revision": 0,
        "permission_mode": "approval", "budget": {"seconds": 1, "calls": 1}, "timeout_seconds": 1, "epoch_digest": "",
        "readiness": {
            "protocol_version": "", "status": "ready", "detail": "", "reason_code": "", "remediation_code": "",
            "checked_at": now, "expires_at": now,
        },
    });
    from_value(admission).unwrap()
}

fn start(_: &Standing) -> leasebox::model::Result<Start> {
    Ok(Start {
        timeout_seconds: 1,
        readiness: admission().readiness,
        epoch_digest: "".into(),
        site: "".into(),
    })
}

async fn proposed(ledger: &Ledger, decision: Decision) -> Proposal {
    let proposal = json!({
        "proposal_id": ProposalId::random(), "run_id": "run", "uid": "u", "owner": "o", "class": "default",
        "image": "", "manifest_digest": "", "proposed_at": Timestamp::now(),
        "manifest": {
            "protocol_version": "sandbox_manifest.v1", "backend": "docker", "command": {"executable": "true"},
            "resources": {"cpu_quota_millis": 1, "memory_bytes": 1, "pids": 1}, "timeout_seconds": 1,
        },
    });
    let proposal: Proposal = from_value(proposal).unwrap();
    ledger.propose(&proposal).await.unwrap();
    ledger.decide(&proposal.proposal_id, decision).await.unwrap();
    proposal
}

async fn admitted(ledger: &Ledger) -> JobId {
    let proposal = proposed(ledger, Decision::Approve).await;
    let verdict = ledger.admit(&key(&proposal.proposal_id), &proposal, &|_, _| Ok(admission())).await;
    verdict.unwrap().value.outcome.unwrap().0
}

async fn finish(ledger: &Ledger, id: &JobId) {
    ledger.end(id, &Receipt::empty(Outcome::Succeeded), [b"", b""]).await.unwrap();
    ledger.finish(id, &|_| Ok(())).await.unwrap();
}

/// The database's complaint about `sql`, sent as its owner.
async fn refusal(store: &Store, sql: &str) -> String {
    let (url, prelude) = match &store.location {
        Location::Sqlite(path) => (format!("sqlite:{}", path.display()), ""),
        Location::Postgres(url) => (url.clone(), "SET search_path = leasebox; "),
    };
    let mut db = AnyConnection::connect(&url).await.unwrap();
    db.execute(AssertSqlSafe(format!("{prelude}{sql}"))).await.expect_err(sql).to_string().to_lowercase()
}

async fn no_record_can_be_changed_or_removed(store: &Store) {
    let ledger = Ledger::new(&store.store);
    let id = admitted(&ledger).await;
    let permissions: Permissions = from_value(json!({"permission_mode": "debug"})).unwrap();
    ledger.permit(&"run".parse().unwrap(), permissions).await.unwrap();
    ledger.start(&key(1), &id, &start).await.unwrap();
    ledger.launch(&id, "container").await.unwrap();
    ledger.cancel(&key(1), &id).await.unwrap();
    finish(&ledger, &id).await;

    for (table, column) in TABLES {
        let wholesale = match store.location {
            Location::Sqlite(_) => format!("REPLACE INTO {table} SELECT * FROM {table}"),
            Location::Postgres(_) => format!("TRUNCATE {table} CASCADE"),
        };
        for sql in [format!("UPDATE {table} SET {column} = '1'"), format!("DELETE FROM {table}"), wholesale] {
            assert!(refusal(store, &sql).await.contains("append-only"), "{sql}");
        }
    }
}

async fn no_record_can_be_forged_out_of_order(store: &Store) {
    let ledger = Ledger::new(&store.store);
    let denied = proposed(&ledger, Decision::Deny).await.proposal_id;
    let id = admitted(&ledger).await;
    let used = ledger.job(&id).await.unwrap().proposal.proposal_id;
    for (values, rule) in [
        (format!("job_admissions VALUES ('k', '{denied}', 'run', 'j', 'approve', '', 0)"), "foreign key"),
        (format!("job_admissions VALUES ('k', '{denied}', 'run', 'j', 'deny', '', 0)"), "check"),
        (format!("job_admissions VALUES ('k', '{denied}', 'run', 'j', NULL, '', 0)"), "check"),
        (format!("job_admissions VALUES ('k', '{used}', 'run', 'j', 'approve', '', 0)"), "unique"),
        (format!("job_starts VALUES ('{id}', 'k', 'started', 0, '')"), "foreign key"),
        (format!("job_launches VALUES ('{id}', 'started', 'container')"), "foreign key"),
        (format!("job_receipts VALUES ('{id}', 'failed', false, 0, '')"), "check"),
        (
            format!(
                "job_receipts VALUES ('{id}', 'failed', true, 0, ''), ('{id}', 'cancelled', true, 0, '')"
            ),
            "unique",
        ),
    ] {
        let said = refusal(store, &format!("INSERT INTO {values}")).await.replace("append-only", "unique");
        assert!(said.contains(rule), "{values}: {said}");
    }
}

async fn racing_admissions_see_each_others_charges(store: &Store) {
    let ledger = Ledger::new(&store.store);
    let proposals = join_all((0..6).map(|_| proposed(&ledger, Decision::Approve))).await;
    let judge = |state, standing: &Standing| match (state, standing.calls) {
        (ProposalState::Approved, ..3) => Ok(admission()),
        _ => Err(Reason::BudgetExhausted.error("no").into()),
    };
    let admit = async |(n, proposal)| ledger.admit(&key(n), proposal, &judge).await.unwrap().value;
    let verdicts = join_all(proposals.iter().flat_map(|it| [it; 2]).enumerate().map(admit)).await;
    assert_eq!(verdicts.iter().filter(|verdict| verdict.outcome.is_ok()).count(), 3);
}

async fn of_racing_starts_and_cancellations_each_job_gets_one_receipt(store: &Store) {
    let ledger = Ledger::new(&store.store);
    for turn in 0..20 {
        let id = admitted(&ledger).await;
        let run = async |name: &str| {
            let started = ledger.start(&key(format!("{name}{id}")), &id, &start).await.is_ok();
            if started {
                tokio::join!(finish(&ledger, &id), finish(&ledger, &id));
            }
            usize::from(started)
        };
        let cancel = async {
            // Each read lets the starts get a little further.
            for _ in 0..turn {
                ledger.job(&id).await.unwrap();
            }
            ledger.cancel(&key(&id), &id).await.unwrap().value
        };
        let (first, second, at_cancel) = tokio::join!(run("a"), run("b"), cancel);
        assert_eq!(first + second, usize::from(at_cancel.start.is_some()));
        let outcome = ledger.job(&id).await.unwrap().receipt.unwrap().conclusion.outcome;
        assert_eq!(outcome == Outcome::Cancelled, at_cancel.is_cancelled());
    }
    assert!(ledger.open_jobs().await.unwrap().is_empty());
}
