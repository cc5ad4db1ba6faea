//! The three counts, from the engine, the database and the workdirs. None rests on the controller's word.

use std::{
    collections::BTreeMap,
    fmt, fs,
    path::Path,
    thread::sleep,
    time::{Duration, Instant, UNIX_EPOCH},
};

use rustix::time::{ClockId, clock_gettime};

use crate::{site::Site, support::items};

/// A supervisor needs a turn on a processor to act on an expiry. A confirmed removal gets no leeway.
const LEEWAY_SECONDS: f64 = 0.25;

/// Keeps every version of every row, whether or not its writer heard of the commit.
pub const HISTORY: &str = "
    CREATE TABLE history (id text, owner text, written timestamptz, expires timestamptz, confirms boolean);
    CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.history VALUES (NEW.id, NEW.worker_id, clock_timestamp(), NEW.lease_expires_at,
            OLD.runtime_cleanup_pending AND NOT NEW.runtime_cleanup_pending);
        RETURN NULL;
    END $$;
    CREATE TRIGGER record AFTER INSERT OR UPDATE ON agent_runs FOR EACH ROW EXECUTE FUNCTION record()";

const LEASES: &str = "
    SELECT id, owner, extract(epoch FROM min(written)), extract(epoch FROM max(expires)),
           coalesce(extract(epoch FROM min(written) FILTER (WHERE confirms)), 'Infinity')
    FROM history WHERE owner IS NOT NULL GROUP BY id, owner";

/// A script that leaves a line each time that it runs.
pub fn execution(id: &str) -> String {
    format!("echo {id} >>executions")
}

/// A script that writes the time since boot until it is killed.
pub fn writer(owner: &str) -> String {
    format!("trap '' TERM; while :; do read now _ </proc/uptime; echo $now >>writes.{owner}; sleep 0.1; done")
}

#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub leaked: usize,
    pub doubled: usize,
    pub late_writes: usize,
}

#[derive(Default)]
pub struct Evidence {
    leaked: usize,
    /// How often each command ran.
    pub executions: BTreeMap<String, usize>,
    pub writes: usize,
    late_writes: usize,
    /// The furthest that a write came after its lease's expiry, in seconds.
    overrun: f64,
}

impl Evidence {
    /// For when no lease is renewed any more. The containers have `patience` to go.
    pub fn gather(site: &Site, patience: Duration) -> Self {
        let containers = || items(&site.engine.call("GET", "/containers/json?all=true", None).unwrap()).len();
        let began = Instant::now();
        while containers() > 0 && began.elapsed() < patience {
            sleep(Duration::from_millis(200));
        }
        let mut evidence = Self { leaked: containers(), ..Self::default() };

        let workspace = site.server.setup.workspace(&site.server.run().uid);
        for workdir in fs::read_dir(&workspace).unwrap() {
            for id in lines(&workdir.unwrap().path().join("executions")) {
                *evidence.executions.entry(id).or_default() += 1;
            }
        }
        let boot = boot_time();
        for lease in site.database.sql(LEASES).lines() {
            let columns: Vec<_> = lease.split('|').collect();
            let [taken, expired, confirmed] = [2, 3, 4].map(|column| columns[column].parse::<f64>().unwrap());
            for uptime in lines(&workspace.join(columns[0]).join(format!("writes.{}", columns[1]))) {
                let written = boot + uptime.parse::<f64>().unwrap();
                assert!(written > taken - LEEWAY_SECONDS, "the clocks disagree: {written} in {lease}");
                evidence.writes += 1;
                evidence.late_writes += usize::from(written > confirmed.min(expired + LEEWAY_SECONDS));
                evidence.overrun = evidence.overrun.max(written - expired);
            }
        }
        evidence
    }

    pub fn counts(&self) -> Counts {
        let doubled = self.executions.values().filter(|times| **times > 1).count();
        Counts { leaked: self.leaked, doubled, late_writes: self.late_writes }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { leaked, doubled, late_writes } = self.counts();
        writeln!(f, "leaked containers:          {leaked}")?;
        writeln!(f, "double executions:          {doubled} of {}", self.executions.len())?;
        writeln!(f, "writes after a lease's end: {late_writes} of {}", self.writes)?;
        write!(f, "latest write past an expiry: {:.0} ms", self.overrun * 1000.0)
    }
}

/// A command that never ran has left no file.
fn lines(file: &Path) -> Vec<String> {
    let text = if file.exists() { fs::read_to_string(file).unwrap() } else { String::new() };
    text.lines().map(Into::into).collect()
}

/// In Unix seconds.
fn boot_time() -> f64 {
    let (now, uptime) = (UNIX_EPOCH.elapsed().unwrap(), clock_gettime(ClockId::Boottime));
    (now - Duration::try_from(uptime).unwrap()).as_secs_f64()
}
