//! Tells a death by the OOM killer from any other SIGKILL.

use std::{fs::File, os::unix::fs::FileExt};

/// The sandbox's own cgroup, in version 2 and version 1.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

pub struct OomCounter(Option<File>);

impl OomCounter {
    pub fn open() -> Self {
        Self(COUNTERS.iter().find_map(|path| File::open(path).ok()))
    }

    /// How many processes the kernel has killed for memory, if it says.
    pub fn kills(&self) -> Option<u64> {
        let mut text = [0; 256];
        let length = self.0.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length])
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("oom_kill "))?
            .parse()
            .ok()
    }
}
