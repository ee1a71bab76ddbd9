//! The single forward pass, for collectors that see each chunk once.
//!
//! It cannot look ahead, so it solves less than [`solve`](super::solve) does. It writes no time
//! that the trace so far contradicts; what it cannot solve yet, it leaves and counts.
//!
//! ```
//! use ptcorr_core::correlate::Config;
//! use ptcorr_core::correlate::live::{HOLD_BACK, Stream, VmcsEntry};
//!
//! # let chunks = [[0_u8; 64]; 3];
//! # let send = |_: &[u8]| {};
//! let mut table = [VmcsEntry::EMPTY; 8];
//! let mut stream = Stream::new(&Config::default());
//! let (mut window, mut held) = ([0; HOLD_BACK + 64], 0);
//! for chunk in chunks {
//!     let len = held + chunk.len();
//!     window[held..len].copy_from_slice(&chunk);
//!     let done = stream.rewrite(&mut table, &mut window[..len], false);
//!     send(&window[..done]);
//!     window.copy_within(done..len, 0);
//!     held = len - done;
//! }
//! stream.rewrite(&mut table, &mut window[..held], true);
//! send(&window[..held]);
//! ```

#[cfg(feature = "vmx")]
mod arbiter;
mod judge;
mod table;

#[cfg(feature = "vmx")]
pub(crate) use arbiter::Arbiter;
pub use table::{TableFull, VmcsEntry, forget, give};

use super::evidence::Evidence;
use super::scanner::Scanner;
use super::{Config, Patch};
use crate::packet::Damage;
use crate::stream::starts_with_time;
use judge::Judge;

/// The most bytes by which [`Stream::settled`] trails the input.
pub const HOLD_BACK: usize = 256;

/// One packet yields at most two: it may end a stamp, and be another or be damage.
type Finds = heapless::Vec<Result<Evidence, Damage>, 2>;

/// Something that the pass found. Offsets count the bytes fed to the stream.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// A change to make. It may reach back into earlier chunks, but not before [`Stream::settled`].
    Patch(Patch),
    /// The offset of the payload of a TSC packet that may be in guest time, and is left so.
    Unsolved(u64),
    /// The same for a PEBS timestamp, which no decoder's clock follows.
    UnsolvedPebs(u64),
    /// A bad packet.
    Damage(Damage),
}

impl Event {
    fn apply(self, window: &mut [u8], start: u64) {
        if let Self::Patch(patch) = self {
            patch.apply(window, start);
        }
    }
}

/// What a stream has seen so far.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[repr(C)]
pub struct Counts {
    /// Stamps that are the host's.
    pub host: u64,
    /// Guest stamps that got a new value.
    pub rewritten: u64,
    /// Guest stamps that held host time already.
    pub unchanged: u64,
    /// Stamps that were left alone although they may be in guest time.
    pub unsolved: u64,
    /// Guest stamps that rest on a given offset, with no TMA to confirm it.
    pub unchecked: u64,
    /// Times that the trace contradicted a given offset, which is then no longer used.
    pub contradictions: u64,
    /// Offsets that were learned but found no room in the table.
    pub table_full: u64,
    /// TMA packets that erratum SKZ84 spoiled, and that were replaced.
    pub mended_tmas: u64,
    /// Bad packets.
    pub damage: u64,
}

/// The state of one CPU's stream. Streams may share a table, taking turns.
#[derive(Clone, Debug)]
pub struct Stream {
    scanner: Scanner,
    judge: Judge,
}

impl Stream {
    /// A stream at offset 0. It always walks every packet.
    pub fn new(config: &Config) -> Self {
        let scanner = Scanner::new(&Config { verify: true, ..*config }, 0);
        Self { scanner, judge: Judge::new(config) }
    }

    /// Gives a host TSC from after all the trace that is fed until the next call.
    ///
    /// Without one, a stamp that no MTCs lead up to is solved only if it falls within 2^32 ticks
    /// of the last known time.
    pub fn set_reference(&mut self, tsc: u64) {
        self.judge.reference = Some(tsc);
    }

    /// Takes the next chunk, cut at any byte.
    pub fn feed(&mut self, table: &mut [VmcsEntry], mut chunk: &[u8], mut each: impl FnMut(Event)) {
        let mut finds = Finds::new();
        while !chunk.is_empty() {
            self.scan_to_a_find(&mut chunk, &mut finds);
            self.judge_finds(table, &mut finds, &mut each);
        }
    }

    /// Settles all that was fed. Call it at the end of the trace, and where data was lost.
    ///
    /// The pass goes on from the next PSB, or at once if the next chunk starts as a CPU's trace does when it is
    /// switched on again.
    pub fn flush(&mut self, table: &mut [VmcsEntry], mut each: impl FnMut(Event)) {
        let mut finds = Finds::new();
        self.break_off(&mut finds);
        self.judge_finds(table, &mut finds, &mut each);
    }

    /// Patches a window in place and returns how many of its bytes are final: all, if `flush` is set.
    ///
    /// The window holds the bytes that the last call did not return as final, then new ones.
    pub fn rewrite(&mut self, table: &mut [VmcsEntry], window: &mut [u8], flush: bool) -> usize {
        let start = self.settled();
        let (mut at, mut finds) = (self.held(), Finds::new());
        while let Some(mut rest) = window.get(at..).filter(|rest| !rest.is_empty()) {
            self.scan_to_a_find(&mut rest, &mut finds);
            at = window.len() - rest.len();
            self.judge_finds(table, &mut finds, &mut |event| event.apply(window, start));
        }
        if flush {
            self.break_off(&mut finds);
            self.judge_finds(table, &mut finds, &mut |event| event.apply(window, start));
        }
        window.len().saturating_sub(self.held())
    }

    /// The offset before which no patch will come.
    pub fn settled(&self) -> u64 {
        self.scanner.settled()
    }

    /// How many of the bytes that were fed lie from [`settled`](Self::settled) on.
    pub fn held(&self) -> usize {
        self.scanner.held()
    }

    /// The counts so far.
    pub const fn counts(&self) -> Counts {
        self.judge.counts
    }

    fn break_off(&mut self, finds: &mut Finds) {
        self.scanner.restart(&mut |found| _ = finds.push(found));
        self.judge.is_resuming = true;
    }

    /// The scan returns before each find is judged: a window cannot be patched while it is being
    /// read, and firmware has stack for only one of the two at a time.
    #[inline(never)]
    fn scan_to_a_find(&mut self, input: &mut &[u8], finds: &mut Finds) {
        if core::mem::take(&mut self.judge.is_resuming) && starts_with_time(input) {
            self.scanner.start_without_psb();
            self.judge.may_have_lost_vmcs = true;
        }
        while finds.is_empty() && !input.is_empty() {
            self.scanner.walk_one(input, &mut |found| _ = finds.push(found));
        }
    }

    fn judge_finds(&mut self, table: &mut [VmcsEntry], finds: &mut Finds, each: &mut dyn FnMut(Event)) {
        finds.iter().for_each(|found| _ = self.judge.on_found(table, *found, each));
        finds.clear();
    }
}
