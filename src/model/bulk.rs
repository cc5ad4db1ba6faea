//! Memory for many megabytes that are written once.

use std::{io, ops::Deref};

use memmap2::{Advice, MmapMut};

/// What such memory may grow by at a time.
pub const HUGE_PAGE: usize = 2 << 20;

/// Zeroes, which are only address space until they are written to. It asks for huge pages, as
/// faulting in small ones costs several times the copy that fills them.
pub(super) fn map(length: usize) -> io::Result<MmapMut> {
    // The kernel aligns only a whole number of them.
    let memory =
        MmapMut::map_anon(if length < HUGE_PAGE { length } else { length.next_multiple_of(HUGE_PAGE) })?;
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Bytes that are usually few.
pub enum Buffer {
    Small(Vec<u8>),
    Bulk { memory: MmapMut, length: usize },
}

impl Buffer {
    /// Makes room for `capacity` bytes in all. It cannot grow again.
    pub fn enlarge(&mut self, capacity: usize) -> io::Result<()> {
        if let Self::Small(start) = self {
            let mut bulk = Self::Bulk { memory: map(capacity)?, length: 0 };
            bulk.push(start);
            *self = bulk;
        }
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) {
        match self {
            Self::Small(all) => all.extend_from_slice(bytes),
            Self::Bulk { memory, length } => {
                memory[*length..][..bytes.len()].copy_from_slice(bytes);
                *length += bytes.len();
            }
        }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::Small(Vec::new())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Small(all) => all,
            Self::Bulk { memory, length } => &memory[..*length],
        }
    }
}
