-- The ledger of admitted jobs. Times are microseconds since 1970, a `record` is JSON, and a
-- `key_digest` is the SHA-256 of an Idempotency-Key.

CREATE TABLE leasebox.job_proposals (
    id     text PRIMARY KEY,
    run_id text NOT NULL,
    record text NOT NULL,
    at     bigint NOT NULL
);
CREATE INDEX job_proposals_of_run ON job_proposals (run_id, at);
CREATE INDEX job_proposals_by_time ON job_proposals (at);

CREATE TABLE leasebox.job_decisions (
    proposal_id text PRIMARY KEY REFERENCES job_proposals (id),
    decision    text NOT NULL CHECK (decision IN ('approve', 'deny')),
    at          bigint NOT NULL,
    UNIQUE (proposal_id, decision)
);

CREATE TABLE leasebox.job_permissions (
    run_id   text NOT NULL,
    revision bigint NOT NULL,
    record   text NOT NULL,
    at       bigint NOT NULL,
    PRIMARY KEY (run_id, revision)
);

-- A row with an id is an admission, and needs an approval. One without is a denial.
CREATE TABLE leasebox.job_admissions (
    key_digest  text PRIMARY KEY,
    proposal_id text NOT NULL REFERENCES job_proposals (id),
    run_id      text NOT NULL,
    id          text UNIQUE,
    decision    text CHECK (decision = 'approve'),
    record      text NOT NULL,
    at          bigint NOT NULL,
    CHECK ((id IS NULL) = (decision IS NULL)),
    UNIQUE (proposal_id, decision),
    FOREIGN KEY (proposal_id, decision) REFERENCES job_decisions (proposal_id, decision)
);
CREATE INDEX job_admissions_of_run ON job_admissions (run_id, at) WHERE id IS NOT NULL;
CREATE INDEX job_admissions_by_time ON job_admissions (at) WHERE id IS NOT NULL;

CREATE TABLE leasebox.job_events (
    admission_id text NOT NULL REFERENCES job_admissions (id),
    step         text NOT NULL,
    at           bigint NOT NULL,
    PRIMARY KEY (admission_id, step)
);

CREATE TABLE leasebox.job_starts (
    admission_id text PRIMARY KEY,
    key_digest   text NOT NULL UNIQUE,
    step         text NOT NULL CHECK (step IN ('started', 'start_refused')),
    reserved_ms  bigint NOT NULL,
    record       text NOT NULL,
    UNIQUE (admission_id, step),
    FOREIGN KEY (admission_id, step) REFERENCES job_events (admission_id, step)
);

CREATE TABLE leasebox.job_launches (
    admission_id text PRIMARY KEY,
    start_step   text NOT NULL DEFAULT 'started' CHECK (start_step = 'started'),
    sandbox_id   text NOT NULL,
    FOREIGN KEY (admission_id, start_step) REFERENCES job_starts (admission_id, step)
);

CREATE TABLE leasebox.job_cancellations (
    key_digest   text PRIMARY KEY,
    admission_id text NOT NULL REFERENCES job_admissions (id),
    at           bigint NOT NULL
);
CREATE INDEX job_cancellations_of_job ON job_cancellations (admission_id);

CREATE TABLE leasebox.job_endings (
    admission_id text PRIMARY KEY REFERENCES job_starts (admission_id),
    record       text NOT NULL
);

CREATE TABLE leasebox.job_receipts (
    admission_id     text PRIMARY KEY REFERENCES job_admissions (id),
    outcome          text NOT NULL CHECK (outcome IN ('succeeded', 'timed_out', 'cancelled', 'failed')),
    cleanup_complete boolean NOT NULL CHECK (cleanup_complete),
    charged_ms       bigint NOT NULL,
    record           text NOT NULL
);

-- These two are no part of the ledger, and lose their rows: the jobs that were started and have no
-- receipt, and the bytes of logs and artifacts.
CREATE TABLE leasebox.open_jobs (
    admission_id text PRIMARY KEY REFERENCES job_starts (admission_id)
);

CREATE TABLE leasebox.output_blobs (
    admission_id text NOT NULL REFERENCES job_starts (admission_id),
    name         text NOT NULL,
    at           bigint NOT NULL,
    content      bytea NOT NULL,
    PRIMARY KEY (admission_id, name)
);
CREATE INDEX output_blobs_by_time ON output_blobs (at);

CREATE FUNCTION leasebox.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the ledger is append-only';
END $$;

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'job_proposals', 'job_decisions', 'job_permissions', 'job_admissions', 'job_events',
        'job_starts', 'job_launches', 'job_cancellations', 'job_endings', 'job_receipts'
    ] LOOP
        EXECUTE format('CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON leasebox.%I '
                       'EXECUTE FUNCTION leasebox.refuse_change()', name);
    END LOOP;
END $$;
