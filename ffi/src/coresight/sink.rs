//! Draining a sink.

use ptcorr_core::coresight::{Drain, Registers, Sink, SinkError, SinkKind};
use ptcorr_core::ring::Loss;

use crate::args::{Growable, Out, SizedOut, array, array_mut, read_sized};
use crate::ring::{growing_mode, ptcorr_ring_writer, ring_status};
use crate::state::{self, Storage};
use crate::status::{PTCORR_E_RANGE, PTCORR_E_SIZE, ptcorr_status, status_of};

/// Embedded Trace Buffer. Its size and pointers count 32-bit words.
pub const PTCORR_SINK_ETB: u32 = 1;
/// Embedded Trace FIFO. Its size and pointers count bytes.
pub const PTCORR_SINK_ETF: u32 = 2;
/// Embedded Trace Router. Its size counts bytes, and its pointers are bus addresses.
pub const PTCORR_SINK_ETR: u32 = 3;

/// The status register's Full bit is set.
pub const PTCORR_SINK_FULL: u32 = 1;
/// An ETR's MemErr bit is set.
pub const PTCORR_SINK_MEMORY_ERROR: u32 = 2;

/// A barrier takes the place of the first 16 bytes.
pub const PTCORR_DRAIN_BARRIER: u32 = 1;
/// Set PERF_AUX_FLAG_TRUNCATED. Never in snapshot mode, where it would stop tracing.
pub const PTCORR_DRAIN_TRUNCATED: u32 = 2;
/// `lost` is only a lower bound.
pub const PTCORR_DRAIN_LOST_AT_LEAST: u32 = 4;

/// A barrier is this word four times, little-endian.
pub const PTCORR_BARRIER_WORD: u32 = 0x7fff_ffff;

/// What a sink is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_sink_config {
    /// The size of this struct.
    pub size: u32,
    /// `PTCORR_SINK_ETB`, `PTCORR_SINK_ETF` or `PTCORR_SINK_ETR`.
    pub kind: u32,
    /// The ring's mode: `PTCORR_RING_NORMAL` or `PTCORR_RING_SNAPSHOT`.
    pub mode: u32,
    /// The bytes that RRP must be a multiple of: 0 for 16, or 32 for a 256-bit memory.
    pub alignment: u32,
    /// The sink's size in its own unit.
    pub capacity: u64,
    /// The pointer value of the first byte: an ETR buffer's bus address, else 0.
    pub base: u64,
}

// SAFETY: integers with no padding.
unsafe impl Growable for ptcorr_sink_config {
    const FIRST_SIZE: usize = 32;
}

/// A sink's registers, read after it was flushed and stopped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_sink_registers {
    /// The size of this struct.
    pub size: u32,
    /// `PTCORR_SINK_FULL` and `PTCORR_SINK_MEMORY_ERROR` bits; not the raw status register.
    pub flags: u32,
    /// RRP, in the sink's own unit.
    pub read: u64,
    /// RWP, in the sink's own unit.
    pub write: u64,
}

// SAFETY: integers with no padding.
unsafe impl Growable for ptcorr_sink_registers {
    const FIRST_SIZE: usize = 24;
}

/// What one drain takes from a sink.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_drain {
    /// Where the bytes start, as a value for RRP.
    pub read_pointer: u64,
    /// The bytes of trace that do not reach the ring, with the frame that a barrier replaces.
    pub lost: u64,
    /// `PTCORR_DRAIN_` bits.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
    /// Where the bytes start in the sink's memory. They wrap at its end.
    pub start: usize,
    /// How many bytes go to the ring.
    pub len: usize,
}

// SAFETY: integers with no padding, whether `usize` has 4 bytes or 8.
unsafe impl Growable for ptcorr_drain {
    const FIRST_SIZE: usize = 24 + 2 * size_of::<usize>();
}

impl From<Drain> for ptcorr_drain {
    fn from(drain: Drain) -> Self {
        let bit = |set: bool, bit: u32| if set { bit } else { 0 };
        Self {
            read_pointer: drain.read_pointer,
            lost: drain.lost.bytes(),
            flags: bit(drain.barrier, PTCORR_DRAIN_BARRIER)
                | bit(drain.truncated, PTCORR_DRAIN_TRUNCATED)
                | bit(matches!(drain.lost, Loss::AtLeast(_)), PTCORR_DRAIN_LOST_AT_LEAST),
            reserved: 0,
            start: drain.start,
            len: drain.len,
        }
    }
}

/// An ETB, ETF or ETR, from one drain to the next. It borrows nothing, so it may be moved or copied.
#[repr(C)]
pub struct ptcorr_sink {
    opaque: [u64; 16],
}

impl Storage for ptcorr_sink {
    type Value = Sink;
    const TAG: [u8; 4] = *b"Sink";
}

fn sink_status(error: SinkError) -> ptcorr_status {
    match error {
        SinkError::Ring(error) => ring_status(error),
        SinkError::WrongMemory => PTCORR_E_SIZE,
        _ => PTCORR_E_RANGE,
    }
}

fn sink_kind(kind: u32) -> Result<SinkKind, ptcorr_status> {
    match kind {
        PTCORR_SINK_ETB => Ok(SinkKind::Etb),
        PTCORR_SINK_ETF => Ok(SinkKind::Etf),
        PTCORR_SINK_ETR => Ok(SinkKind::Etr),
        _ => Err(PTCORR_E_RANGE),
    }
}

fn sink_registers(given: ptcorr_sink_registers) -> Result<Registers, ptcorr_status> {
    if given.flags & !(PTCORR_SINK_FULL | PTCORR_SINK_MEMORY_ERROR) != 0 {
        return Err(PTCORR_E_RANGE);
    }
    let mut registers = Registers::new(given.read, given.write, given.flags & PTCORR_SINK_FULL != 0);
    registers.memory_error = given.flags & PTCORR_SINK_MEMORY_ERROR != 0;
    Ok(registers)
}

/// Gives the pages to ask of `perf record -m,N` for a ring that holds the whole sink: a power of two.
///
/// `capacity` is as sysfs gives it: words for an ETB, bytes for an ETF or ETR. Returns `PTCORR_E_RANGE`
/// if it is 0 or `page_size` is no power of two. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_sink_pages(
    kind: u32,
    capacity: u64,
    page_size: u64,
    pages: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(pages)? };
        out.set(sink_kind(kind)?.pages(capacity, page_size).ok_or(PTCORR_E_RANGE)?);
        Ok(())
    })
}

/// Sets up a sink. One thread at a time may use it.
///
/// Returns `PTCORR_E_RANGE` for an unknown kind or mode, or a capacity that is no multiple of the alignment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_sink_init(
    sink: *mut ptcorr_sink,
    sink_size: usize,
    config: *const ptcorr_sink_config,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let config = unsafe { read_sized(config)? };
        let mut value = Sink::new(sink_kind(config.kind)?, config.capacity, growing_mode(config.mode)?);
        if config.alignment != 0 {
            value = value.and_then(|value| value.with_alignment(config.alignment as usize));
        }
        // SAFETY: the caller vouches for the storage.
        unsafe { state::init(sink, sink_size, value.map_err(sink_status)?.with_base(config.base)) }
    })
}

/// Copies the newest trace from a sink's memory to a ring of any size, with a barrier after a loss.
///
/// Normal mode takes only what fits before `tail`; snapshot mode ignores `tail` and takes everything.
/// Then publish `ptcorr_ring_writer_head`. No other thread may use the ring during the call, and
/// nothing stays borrowed. Returns `PTCORR_E_RANGE` for an impossible pointer or tail, and
/// `PTCORR_E_SIZE` if `memory_size` or `ring_size`, in bytes, is not the one configured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_sink_drain(
    sink: *mut ptcorr_sink,
    writer: *mut ptcorr_ring_writer,
    registers: *const ptcorr_sink_registers,
    memory: *const u8,
    memory_size: usize,
    tail: u64,
    ring: *mut u8,
    ring_size: usize,
    drain: *mut ptcorr_drain,
    drain_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        unsafe {
            let (sink, writer) = (state::get_mut(sink)?, state::get_mut(writer)?);
            let registers = sink_registers(read_sized(registers)?)?;
            let (memory, ring) = (array(memory, memory_size)?, array_mut(ring, ring_size)?);
            let out = SizedOut::one(drain, drain_size)?;
            out.set(sink.drain(registers, memory, writer, ring, tail).map_err(sink_status)?.into());
        }
        Ok(())
    })
}

/// Decides a drain that the caller then carries out, as through an ETB's or ETF's data register.
///
/// `room` is from `ptcorr_ring_writer_room`; snapshot mode ignores it. Set RRP to `read_pointer` and
/// read `len` bytes; with `PTCORR_DRAIN_BARRIER`, pass on a barrier in place of the first 16.
/// Returns `PTCORR_E_RANGE` for an impossible pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_sink_plan(
    sink: *mut ptcorr_sink,
    registers: *const ptcorr_sink_registers,
    room: usize,
    drain: *mut ptcorr_drain,
    drain_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (sink, registers, out) =
            unsafe { (state::get_mut(sink)?, read_sized(registers)?, SizedOut::one(drain, drain_size)?) };
        out.set(sink.plan(sink_registers(registers)?, room).map_err(sink_status)?.into());
        Ok(())
    })
}
