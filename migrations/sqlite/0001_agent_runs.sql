-- The columns of ../postgres, with times as microseconds since 1970.
CREATE TABLE agent_runs (
    id                      TEXT PRIMARY KEY,
    uid                     TEXT NOT NULL,
    status                  TEXT NOT NULL,
    worker_id               TEXT,
    lease_expires_at        INTEGER,
    runtime_cleanup_pending INTEGER NOT NULL DEFAULT false,
    thread_id               TEXT,
    workdir                 TEXT,
    class                   TEXT,
    recorded_lapse          INTEGER,
    ended_at                INTEGER,
    is_open                 INTEGER NOT NULL GENERATED ALWAYS AS (
        runtime_cleanup_pending
        OR status IN ('running', 'cancel_requested')
            AND lease_expires_at IS NOT NULL
            AND lease_expires_at IS DISTINCT FROM recorded_lapse
    ) STORED
) STRICT;

CREATE INDEX agent_runs_open ON agent_runs (thread_id) WHERE is_open;
CREATE INDEX agent_runs_ended ON agent_runs (ended_at DESC) WHERE NOT is_open;
