//! Where an ETMv4 or ETE decoder can start.

/// An A-sync packet is this many zeros, then `END`.
const ZEROS: u8 = 11;
const END: u8 = 0x80;

/// Finds the first A-sync packet in one source's bytes, fed in pieces of any size.
#[derive(Clone, Debug, Default)]
pub struct SyncFinder {
    fed: u64,
    zeros: u8,
    found: Option<u64>,
}

impl SyncFinder {
    /// Starts at offset 0. After a gap, start again with a new finder.
    pub const fn new() -> Self {
        Self { fed: 0, zeros: 0, found: None }
    }

    /// Takes the next bytes. Returns the offset of the first A-sync in all that were fed, if any.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<u64> {
        if self.found.is_none() {
            let end = bytes.iter().position(|&byte| self.completes_sync(byte));
            self.found = end.map(|end| self.fed.wrapping_add(end as u64).wrapping_sub(ZEROS.into()));
            self.fed = self.fed.wrapping_add(bytes.len() as u64);
        }
        self.found
    }

    fn completes_sync(&mut self, byte: u8) -> bool {
        let completes = byte == END && self.zeros >= ZEROS;
        self.zeros = if byte == 0 { self.zeros.saturating_add(1) } else { 0 };
        completes
    }
}
