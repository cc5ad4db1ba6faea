//! The beginning of one of a job's streams.

const MAX_BYTES: usize = 256 << 10;
const MAX_LINES: usize = 4096;

pub struct Log {
    bytes: Vec<u8>,
    lines: usize,
    is_captured: bool,
    is_truncated: bool,
}

impl Log {
    /// What the supervisor keeps of a stream. The one byte more shows that there was more.
    pub const BUDGET: u64 = MAX_BYTES as u64 + 1;

    pub fn new(is_captured: bool) -> Self {
        Self { bytes: Vec::new(), lines: 0, is_captured, is_truncated: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|_| self.is_captured) {
            let room = if self.lines < MAX_LINES { MAX_BYTES - self.bytes.len() } else { 0 };
            self.bytes.extend_from_slice(&line[..line.len().min(room)]);
            self.lines += usize::from(line.ends_with(b"\n"));
            self.is_truncated |= line.len() > room;
        }
    }

    /// Some of the stream was lost on its way.
    pub fn mark_gap(&mut self) {
        self.is_truncated |= self.is_captured;
    }

    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// Without the half of a character that the limit cut.
    pub fn bytes(&self) -> &[u8] {
        let last = self.bytes.utf8_chunks().last().filter(|_| self.is_truncated);
        &self.bytes[..self.bytes.len() - last.map_or(0, |chunk| chunk.invalid().len())]
    }
}
