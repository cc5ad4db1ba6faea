//! The counts, from the engine, the database and what commands wrote. None rests on the controller's word.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant, UNIX_EPOCH},
};

use rustix::time::{ClockId, clock_gettime};

use crate::{
    site::{POOL, Site},
    support::{Engine, Run, Value, items, text},
};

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

/// A sandbox's home. It is a tmpfs, which outlasts its container for as long as it is open.
pub struct Home {
    run: String,
    sandbox: String,
    directory: File,
    pub was_pooled: bool,
}

impl Home {
    /// `None` if the sandbox is gone, or the engine is away.
    pub fn keep(engine: &Engine, run: &Run, sandbox: &Value) -> Option<Self> {
        let sandbox = text(sandbox);
        let (_, found) = engine.send("GET", &format!("/containers/{sandbox}/json"), b"").ok()?;
        let found: Value = serde_json::from_slice(&found).ok()?;
        let directory = File::open(format!("/proc/{}/root/home/user", found["State"]["Pid"])).ok()?;
        let was_pooled = text(&found["Config"]["Labels"]["leasebox.run_id"]).starts_with("pool/");
        Some(Self { run: run.id.clone(), sandbox, directory, was_pooled })
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.directory.as_raw_fd()).into()
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub leaked: usize,
    pub doubled: usize,
    pub late_writes: usize,
    /// Sandboxes that served more than one run.
    pub handed_on: usize,
}

#[derive(Default)]
pub struct Evidence {
    leaked: usize,
    /// How often each command ran.
    pub executions: BTreeMap<String, usize>,
    pub writes: usize,
    late_writes: usize,
    handed_on: usize,
    /// The furthest that a write came after its lease's expiry, in seconds.
    overrun: f64,
}

impl Evidence {
    /// For when no lease is renewed any more. The containers have `patience` to go.
    pub fn gather(site: &Site, homes: &[&Home], patience: Duration) -> Self {
        let containers = || {
            let all = items(&site.engine.call("GET", "/containers/json?all=true", None).unwrap());
            let waits = |it: &&Value| text(&it["Names"][0]).contains("-pool-") && it["State"] == "running";
            all.len() - all.iter().filter(waits).count().min(POOL)
        };
        let began = Instant::now();
        while containers() > 0 && began.elapsed() < patience {
            sleep(Duration::from_millis(200));
        }
        let uses: BTreeMap<_, _> = homes.iter().map(|home| ((&home.sandbox, &home.run), home)).collect();
        let handed_on = uses.len() - uses.keys().map(|(sandbox, _)| sandbox).collect::<BTreeSet<_>>().len();
        let mut evidence = Self { leaked: containers(), handed_on, ..Self::default() };

        // Where the commands of each run wrote.
        let workdirs = fs::read_dir(site.server.setup.workspace(&site.server.run().uid)).unwrap().flatten();
        let workdirs = workdirs.map(|it| (it.file_name().into_string().unwrap(), it.path()));
        let places: Vec<_> =
            workdirs.chain(uses.values().map(|home| (home.run.clone(), home.path()))).collect();
        for id in places.iter().flat_map(|(_, place)| lines(&place.join("executions"))) {
            *evidence.executions.entry(id).or_default() += 1;
        }
        let boot = boot_time();
        for lease in site.database.sql(LEASES).lines() {
            let columns: Vec<_> = lease.split('|').collect();
            let [taken, expired, confirmed] = [2, 3, 4].map(|column| columns[column].parse::<f64>().unwrap());
            let of_run = places.iter().filter(|(run, _)| run == columns[0]);
            for uptime in of_run.flat_map(|(_, place)| lines(&place.join(format!("writes.{}", columns[1])))) {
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
        Counts { leaked: self.leaked, doubled, late_writes: self.late_writes, handed_on: self.handed_on }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { leaked, doubled, late_writes, handed_on } = self.counts();
        writeln!(f, "leaked containers:          {leaked}")?;
        writeln!(f, "double executions:          {doubled} of {}", self.executions.len())?;
        writeln!(f, "writes after a lease's end: {late_writes} of {}", self.writes)?;
        writeln!(f, "sandboxes handed on:        {handed_on}")?;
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
