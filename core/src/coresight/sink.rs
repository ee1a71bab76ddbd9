//! Draining a stopped sink into a ring.

use core::fmt;

use super::frame::{BARRIER, FRAME_LEN};
use crate::ring::{self, Loss, Mode, Writer};

/// A kind of trace sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SinkKind {
    /// Embedded Trace Buffer. Its size and pointers count 32-bit words.
    Etb,
    /// Embedded Trace FIFO. Its size and pointers count bytes.
    Etf,
    /// Embedded Trace Router. Its size counts bytes, and its pointers are bus addresses.
    Etr,
}

impl SinkKind {
    /// The pages to ask of `perf record -m,N` for a ring that holds the whole sink: a power of two.
    ///
    /// `size` is as sysfs gives it. `None` if it is zero or absurd, or `page_size` is no power of two.
    pub fn pages(self, size: u64, page_size: u64) -> Option<u64> {
        let last_byte = size.checked_mul(self.unit())?.checked_sub(1)?;
        let last_page = last_byte.checked_div(page_size).filter(|_| page_size.is_power_of_two())?;
        (last_page + 1).checked_next_power_of_two()
    }

    const fn unit(self) -> u64 {
        match self {
            Self::Etb => 4,
            Self::Etf | Self::Etr => 1,
        }
    }
}

/// Why a sink cannot be drained. The call changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SinkError {
    /// The size is not a whole, positive number of frames, or the alignment does not suit it.
    BadGeometry,
    /// A pointer is outside the sink, or inside a frame.
    BadPointer,
    /// The memory given is not of the sink's size.
    WrongMemory,
    /// The ring's memory or tail is wrong.
    Ring(ring::Error),
}

impl From<ring::Error> for SinkError {
    fn from(error: ring::Error) -> Self {
        Self::Ring(error)
    }
}

impl fmt::Display for SinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadGeometry => f.write_str("the sink's size or alignment is not a whole number of frames"),
            Self::BadPointer => f.write_str("a pointer is outside the sink or inside a frame"),
            Self::WrongMemory => f.write_str("the memory given is not of the sink's size"),
            Self::Ring(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for SinkError {}

/// A sink's registers, read after it was flushed and stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Registers {
    /// RRP, in the sink's own unit.
    pub read: u64,
    /// RWP, in the sink's own unit.
    pub write: u64,
    /// The status register's Full bit: the write pointer has wrapped.
    pub full: bool,
    /// An ETR's MemErr bit: nothing in its memory can be trusted.
    pub memory_error: bool,
}

impl Registers {
    /// Registers with no memory error.
    pub const fn new(read: u64, write: u64, full: bool) -> Self {
        Self { read, write, full, memory_error: false }
    }
}

/// What one drain takes from a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Drain {
    /// Where the bytes start in the sink's memory. They wrap at its end.
    pub start: usize,
    /// The same place as a value for RRP.
    pub read_pointer: u64,
    /// How many bytes go to the ring.
    pub len: usize,
    /// Whether [`BARRIER`] takes the place of the first frame.
    pub barrier: bool,
    /// The trace that does not reach the ring, with the frame that a barrier replaces.
    pub lost: Loss,
    /// Whether to set PERF_AUX_FLAG_TRUNCATED. Never in snapshot mode, where it would stop tracing.
    pub truncated: bool,
}

/// An ETB, ETF or ETR, from one drain to the next.
#[derive(Clone, Debug)]
pub struct Sink {
    kind: SinkKind,
    mode: Mode,
    capacity: usize,
    alignment: usize,
    base: u64,
    /// Trace was lost after the last frame that reached the ring.
    barrier_owed: bool,
}

impl Sink {
    /// A sink of `size` in its own unit, which feeds a ring in this mode.
    pub fn new(kind: SinkKind, size: u64, mode: Mode) -> Result<Self, SinkError> {
        let capacity = size.checked_mul(kind.unit()).and_then(|bytes| isize::try_from(bytes).ok());
        let capacity = capacity.ok_or(SinkError::BadGeometry)?.unsigned_abs();
        Self { kind, mode, capacity, alignment: FRAME_LEN, base: 0, barrier_owed: false }
            .with_alignment(FRAME_LEN)
    }

    /// Sets the bytes that RRP must be a multiple of: 16 by default, 32 for a 256-bit memory.
    pub fn with_alignment(self, alignment: usize) -> Result<Self, SinkError> {
        let suits = alignment.is_power_of_two()
            && (FRAME_LEN..=self.capacity).contains(&alignment)
            && self.capacity & (alignment - 1) == 0;
        if suits { Ok(Self { alignment, ..self }) } else { Err(SinkError::BadGeometry) }
    }

    /// Sets the pointer value of the first byte: an ETR buffer's bus address.
    #[must_use]
    pub fn with_base(self, base: u64) -> Self {
        Self { base, ..self }
    }

    /// Copies the newest trace from the sink's `memory` to `ring`. Snapshot mode ignores `tail`.
    pub fn drain(
        &mut self,
        registers: Registers,
        memory: &[u8],
        writer: &mut Writer,
        ring: &mut [u8],
        tail: u64,
    ) -> Result<Drain, SinkError> {
        if memory.len() != self.capacity {
            return Err(SinkError::WrongMemory);
        }
        writer.check(ring)?;
        let room = if self.mode == Mode::Normal { writer.room(tail)? } else { 0 };
        let drain = self.plan(registers, room)?;
        let barrier: &[u8] = if drain.barrier { &BARRIER } else { &[] };
        let (newer, older) = memory.split_at_checked(drain.start).ok_or(SinkError::WrongMemory)?;
        let mut left = drain.len;
        for part in [barrier, older.get(barrier.len()..).unwrap_or_default(), newer] {
            let part = part.get(..left).unwrap_or(part);
            writer.write(ring, part)?;
            left -= part.len();
        }
        Ok(drain)
    }

    /// Decides a drain that the caller then carries out, as through an ETB's or ETF's data register.
    ///
    /// `room` is the ring's free space. Snapshot mode ignores it and takes everything.
    pub fn plan(&mut self, registers: Registers, room: usize) -> Result<Drain, SinkError> {
        let (end, held, torn) = if registers.memory_error { (0, 0, 0) } else { self.contents(registers)? };
        let len = match self.mode {
            Mode::Normal if held > room => room & !(self.alignment - 1),
            _ => held,
        };
        let start = self.distance(len, end);
        let uncounted = registers.full || registers.memory_error;
        let dropped = uncounted || torn > 0 || len < held;
        let barrier = len > 0 && (dropped || self.barrier_owed);
        // A torn frame follows the bytes taken, so it is the next drain that starts after a gap.
        self.barrier_owed = torn > 0 || (len == 0 && (dropped || self.barrier_owed));
        let replaced = if barrier { FRAME_LEN } else { 0 };
        let lost = Loss::new((held - len + replaced + torn) as u64, !uncounted);
        Ok(Drain {
            start,
            read_pointer: self.base.wrapping_add((start as u64).checked_div(self.kind.unit()).unwrap_or(0)),
            len,
            barrier,
            lost,
            truncated: self.mode == Mode::Normal && lost.is_gap(),
        })
    }

    /// Where the whole frames end, their length, and the length of an unfinished frame after them.
    fn contents(&self, registers: Registers) -> Result<(usize, usize, usize), SinkError> {
        let write = self.place(registers.write)?;
        let torn = write % FRAME_LEN;
        let end = write - torn;
        if torn > 0 && self.kind != SinkKind::Etb {
            return Err(SinkError::BadPointer);
        }
        if registers.full {
            return Ok((end, self.capacity, torn));
        }
        let read = self.place(registers.read)?;
        if read % FRAME_LEN != 0 {
            return Err(SinkError::BadPointer);
        }
        Ok((end, self.distance(read, end), torn))
    }

    fn place(&self, pointer: u64) -> Result<usize, SinkError> {
        let bytes = pointer.checked_sub(self.base).and_then(|units| units.checked_mul(self.kind.unit()));
        let place = bytes.and_then(|bytes| usize::try_from(bytes).ok());
        place.filter(|&place| place < self.capacity).ok_or(SinkError::BadPointer)
    }

    /// `to - from`, modulo the capacity.
    const fn distance(&self, from: usize, to: usize) -> usize {
        if from <= to { to - from } else { to + self.capacity - from }
    }
}
