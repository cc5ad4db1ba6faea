CREATE TABLE leasebox.agent_runs (
    id                      text PRIMARY KEY,
    uid                     text NOT NULL,
    status                  text NOT NULL,
    worker_id               text,
    lease_expires_at        timestamptz,
    runtime_cleanup_pending boolean NOT NULL DEFAULT false,
    thread_id               text,
    workdir                 text,
    class                   text,

    -- The rest is leasebox's book-keeping, which workers leave alone.
    -- The value of lease_expires_at whose lapse was already dealt with.
    recorded_lapse          timestamptz,
    ended_at                timestamptz,
    -- Has a live lease or a chore.
    is_open                 boolean NOT NULL GENERATED ALWAYS AS (
        runtime_cleanup_pending
        OR status IN ('running', 'cancel_requested')
            AND lease_expires_at IS NOT NULL
            AND lease_expires_at IS DISTINCT FROM recorded_lapse
    ) STORED
);

CREATE INDEX agent_runs_open ON leasebox.agent_runs (thread_id) WHERE is_open;
CREATE INDEX agent_runs_ended ON leasebox.agent_runs (ended_at DESC NULLS LAST) WHERE NOT is_open;

CREATE FUNCTION leasebox.end_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.ended_at := clock_timestamp();
    IF OLD.status IN ('running', 'cancel_requested') THEN
        NEW.runtime_cleanup_pending := true;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER end_run BEFORE UPDATE ON leasebox.agent_runs FOR EACH ROW
    WHEN (NEW.status <> OLD.status AND NEW.status NOT IN ('running', 'cancel_requested'))
    EXECUTE FUNCTION leasebox.end_run();

-- The payload is a run's id, or empty for "all of them".
CREATE FUNCTION leasebox.announce_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        PERFORM pg_notify('leasebox_runs', '');
    ELSE
        PERFORM pg_notify('leasebox_runs', id)
        FROM (VALUES (OLD.id), (NEW.id)) AS ids (id)
        WHERE length(id) BETWEEN 1 AND 64;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER announce_run AFTER INSERT OR UPDATE OR DELETE ON leasebox.agent_runs
    FOR EACH ROW EXECUTE FUNCTION leasebox.announce_run();
CREATE TRIGGER announce_truncate AFTER TRUNCATE ON leasebox.agent_runs
    EXECUTE FUNCTION leasebox.announce_run();
