-- The tables of ../postgres.

CREATE TABLE job_proposals (
    id     TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    record TEXT NOT NULL,
    at     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX job_proposals_of_run ON job_proposals (run_id, at);
CREATE INDEX job_proposals_by_time ON job_proposals (at);

CREATE TABLE job_decisions (
    proposal_id TEXT PRIMARY KEY REFERENCES job_proposals (id),
    decision    TEXT NOT NULL CHECK (decision IN ('approve', 'deny')),
    at          INTEGER NOT NULL,
    UNIQUE (proposal_id, decision)
) STRICT, WITHOUT ROWID;

CREATE TABLE job_permissions (
    run_id   TEXT NOT NULL,
    revision INTEGER NOT NULL,
    record   TEXT NOT NULL,
    at       INTEGER NOT NULL,
    PRIMARY KEY (run_id, revision)
) STRICT, WITHOUT ROWID;

-- A row with an id is an admission, and needs an approval. One without is a denial.
CREATE TABLE job_admissions (
    key_digest  TEXT PRIMARY KEY,
    proposal_id TEXT NOT NULL REFERENCES job_proposals (id),
    run_id      TEXT NOT NULL,
    id          TEXT UNIQUE,
    decision    TEXT CHECK (decision = 'approve'),
    record      TEXT NOT NULL,
    at          INTEGER NOT NULL,
    CHECK ((id IS NULL) = (decision IS NULL)),
    UNIQUE (proposal_id, decision),
    FOREIGN KEY (proposal_id, decision) REFERENCES job_decisions (proposal_id, decision)
) STRICT, WITHOUT ROWID;
CREATE INDEX job_admissions_of_run ON job_admissions (run_id, at) WHERE id IS NOT NULL;
CREATE INDEX job_admissions_by_time ON job_admissions (at) WHERE id IS NOT NULL;

CREATE TABLE job_events (
    admission_id TEXT NOT NULL REFERENCES job_admissions (id),
    step         TEXT NOT NULL,
    at           INTEGER NOT NULL,
    PRIMARY KEY (admission_id, step)
) STRICT, WITHOUT ROWID;

CREATE TABLE job_starts (
    admission_id TEXT PRIMARY KEY,
    key_digest   TEXT NOT NULL UNIQUE,
    step         TEXT NOT NULL CHECK (step IN ('started', 'start_refused')),
    reserved_ms  INTEGER NOT NULL,
    record       TEXT NOT NULL,
    UNIQUE (admission_id, step),
    FOREIGN KEY (admission_id, step) REFERENCES job_events (admission_id, step)
) STRICT, WITHOUT ROWID;

CREATE TABLE job_launches (
    admission_id TEXT PRIMARY KEY,
    start_step   TEXT NOT NULL DEFAULT 'started' CHECK (start_step = 'started'),
    sandbox_id   TEXT NOT NULL,
    FOREIGN KEY (admission_id, start_step) REFERENCES job_starts (admission_id, step)
) STRICT, WITHOUT ROWID;

CREATE TABLE job_cancellations (
    key_digest   TEXT PRIMARY KEY,
    admission_id TEXT NOT NULL REFERENCES job_admissions (id),
    at           INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX job_cancellations_of_job ON job_cancellations (admission_id);

CREATE TABLE job_endings (
    admission_id TEXT PRIMARY KEY REFERENCES job_starts (admission_id),
    record       TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE job_receipts (
    admission_id     TEXT PRIMARY KEY REFERENCES job_admissions (id),
    outcome          TEXT NOT NULL CHECK (outcome IN ('succeeded', 'timed_out', 'cancelled', 'failed')),
    cleanup_complete INTEGER NOT NULL CHECK (cleanup_complete),
    charged_ms       INTEGER NOT NULL,
    record           TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- These two are no part of the ledger, and lose their rows: the jobs that were started and have no
-- receipt, and the bytes of logs and artifacts.
CREATE TABLE open_jobs (
    admission_id TEXT PRIMARY KEY REFERENCES job_starts (admission_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE output_blobs (
    admission_id TEXT NOT NULL REFERENCES job_starts (admission_id),
    name         TEXT NOT NULL,
    at           INTEGER NOT NULL,
    content      BLOB NOT NULL,
    PRIMARY KEY (admission_id, name)
) STRICT;
CREATE INDEX output_blobs_by_time ON output_blobs (at);

-- REPLACE deletes without firing a trigger, so an insert that would collide is stopped too.
CREATE TRIGGER job_proposals_update BEFORE UPDATE ON job_proposals
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_proposals_delete BEFORE DELETE ON job_proposals
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_proposals_replace BEFORE INSERT ON job_proposals
    WHEN EXISTS (SELECT 1 FROM job_proposals WHERE id = NEW.id)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_decisions_update BEFORE UPDATE ON job_decisions
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_decisions_delete BEFORE DELETE ON job_decisions
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_decisions_replace BEFORE INSERT ON job_decisions
    WHEN EXISTS (SELECT 1 FROM job_decisions WHERE proposal_id = NEW.proposal_id)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_permissions_update BEFORE UPDATE ON job_permissions
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_permissions_delete BEFORE DELETE ON job_permissions
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_permissions_replace BEFORE INSERT ON job_permissions
    WHEN EXISTS (SELECT 1 FROM job_permissions WHERE run_id = NEW.run_id AND revision = NEW.revision)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_admissions_update BEFORE UPDATE ON job_admissions
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_admissions_delete BEFORE DELETE ON job_admissions
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_admissions_replace BEFORE INSERT ON job_admissions
    WHEN EXISTS (SELECT 1 FROM job_admissions WHERE key_digest = NEW.key_digest
        OR id = NEW.id
        OR proposal_id = NEW.proposal_id AND decision = NEW.decision)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_events_update BEFORE UPDATE ON job_events
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_events_delete BEFORE DELETE ON job_events
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_events_replace BEFORE INSERT ON job_events
    WHEN EXISTS (SELECT 1 FROM job_events WHERE admission_id = NEW.admission_id AND step = NEW.step)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_starts_update BEFORE UPDATE ON job_starts
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_starts_delete BEFORE DELETE ON job_starts
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_starts_replace BEFORE INSERT ON job_starts
    WHEN EXISTS (SELECT 1 FROM job_starts WHERE admission_id = NEW.admission_id
        OR key_digest = NEW.key_digest)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_launches_update BEFORE UPDATE ON job_launches
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_launches_delete BEFORE DELETE ON job_launches
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_launches_replace BEFORE INSERT ON job_launches
    WHEN EXISTS (SELECT 1 FROM job_launches WHERE admission_id = NEW.admission_id)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_cancellations_update BEFORE UPDATE ON job_cancellations
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_cancellations_delete BEFORE DELETE ON job_cancellations
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_cancellations_replace BEFORE INSERT ON job_cancellations
    WHEN EXISTS (SELECT 1 FROM job_cancellations WHERE key_digest = NEW.key_digest)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_endings_update BEFORE UPDATE ON job_endings
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_endings_delete BEFORE DELETE ON job_endings
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_endings_replace BEFORE INSERT ON job_endings
    WHEN EXISTS (SELECT 1 FROM job_endings WHERE admission_id = NEW.admission_id)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;

CREATE TRIGGER job_receipts_update BEFORE UPDATE ON job_receipts
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_receipts_delete BEFORE DELETE ON job_receipts
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER job_receipts_replace BEFORE INSERT ON job_receipts
    WHEN EXISTS (SELECT 1 FROM job_receipts WHERE admission_id = NEW.admission_id)
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
