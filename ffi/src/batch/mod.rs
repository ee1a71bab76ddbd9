//! Correlating whole buffers of trace, from any container.

pub mod results;
mod workspace;

use core::ffi::c_void;

use ptcorr_core::correlate::{
    self, Buffer, BufferFlags, ClockSlot, GivenOffset, GuestClock, Solution, Stamp,
};
use ptcorr_core::room::sort_by_key;

use crate::args::{Growable, Out, array, read_sized, sized_array};
use crate::config::{ptcorr_config, ptcorr_offset};
use crate::finding::{Listener, ptcorr_finding, ptcorr_finding_fn};
use crate::state::{self, Storage};
use crate::status::{PTCORR_E_CONTRADICTED, PTCORR_E_RANGE, PTCORR_E_TABLE_FULL, ptcorr_status, status_of};
use workspace::{Workspace, room_for};

/// Data was lost between the buffer before and this one.
pub const PTCORR_BUFFER_LOST_BEFORE: u32 = 1 << 0;
/// The buffer is a snapshot: it may repeat the end of the one before, or follow it after a gap.
pub const PTCORR_BUFFER_SNAPSHOT: u32 = 1 << 1;
/// The buffer's queue follows a thread from CPU to CPU.
pub const PTCORR_BUFFER_PER_THREAD: u32 = 1 << 2;

const DEFAULT_CLOCKS: usize = 1024;

/// For the first guess at a workspace's size: half the shortest PSB period.
const BYTES_PER_STAMP: usize = 1024;
const MOST_SHARING_VCPUS: usize = 4096;

/// Some trace from one CPU or thread. Queues may be mixed, but each one's buffers must be in order.
///
/// With no flags it continues the one before in its queue, even inside a packet, so leave perf's padding out.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ptcorr_buffer {
    /// `sizeof(ptcorr_buffer)`. In an array, the first one's is the stride.
    pub size: u32,
    /// `PTCORR_BUFFER_*`.
    pub flags: u32,
    /// The trace.
    pub bytes: *const u8,
    /// Its length.
    pub len: usize,
    /// The host's TSC when it was copied, or 0 if that is unknown.
    pub reference: u64,
    /// A number that tells its queue from the next, such as the CPU's; below 2^32.
    pub queue: u64,
    /// For a snapshot, the AUX offset of its first byte, or 0. It joins snapshots that only touch.
    pub aux_offset: u64,
}

// SAFETY: integers and a pointer, laid out without padding for 32 and 64 bits.
unsafe impl Growable for ptcorr_buffer {
    const FIRST_SIZE: usize = 32 + 2 * size_of::<usize>();
}

/// The result of `ptcorr_batch_run`. It borrows the workspace, and may be copied or moved.
#[repr(C)]
pub struct ptcorr_batch {
    opaque: [u64; 64],
}

pub(crate) struct Batch {
    solution: Solution<'static>,
    /// By queue, which is not the caller's order.
    buffers: &'static [Buffer<'static>],
    /// For each of `buffers`, its queue and the caller's index.
    order: &'static [(u64, usize)],
    /// For each of the caller's indices, that in `buffers`.
    slots: &'static [usize],
}

impl Batch {
    /// The buffer with the caller's index.
    fn buffer(&self, index: usize) -> Option<&Buffer<'static>> {
        self.buffers.get(*self.slots.get(index)?)
    }
}

fn callers_index(order: &[(u64, usize)], arranged: usize) -> u64 {
    order.get(arranged).map_or(0, |(_, index)| *index as u64)
}

impl Storage for ptcorr_batch {
    type Value = Batch;
    const TAG: [u8; 4] = *b"btch";
}

unsafe fn import_buffer(buffer: &ptcorr_buffer) -> Result<Buffer<'static>, ptcorr_status> {
    // SAFETY: the caller vouches for the bytes.
    let bytes = unsafe { array(buffer.bytes, buffer.len) }?;
    let (queue, flags) =
        u32::try_from(buffer.queue).ok().zip(BufferFlags::from_bits(buffer.flags)).ok_or(PTCORR_E_RANGE)?;
    Ok(Buffer::new(bytes, queue)
        .with_flags(flags)
        .with_aux_offset(Some(buffer.aux_offset))
        .with_reference((buffer.reference != 0).then_some(buffer.reference)))
}

/// Solves a whole recording: stitches its snapshots, finds its stamps, and learns each guest's clock.
///
/// It changes no trace; `ptcorr_batch_rewrite` does. `batch_size` is `sizeof *batch`. `workspace`
/// is any memory, aligned to 8 bytes. If it is too small, or null with size 0, the result is
/// `PTCORR_E_TABLE_FULL` and `needed` gets a larger size to try; at most three calls are needed.
/// `PTCORR_E_CONTRADICTED` means that the trace contradicts an offset: the batch then answers
/// questions, but has no patches.
///
/// It reads the trace during the call only, and borrows the workspace for as long as the batch is
/// used. It needs `batch` and the workspace to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_batch_run(
    batch: *mut ptcorr_batch,
    batch_size: usize,
    config: *const ptcorr_config,
    buffers: *const ptcorr_buffer,
    buffer_count: usize,
    offsets: *const ptcorr_offset,
    offset_count: usize,
    on_damage: ptcorr_finding_fn,
    context: *mut c_void,
    workspace: *mut c_void,
    workspace_size: usize,
    needed: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer and for the callback.
        let (config, buffers, offsets, mut listener, mut workspace, needed) = unsafe {
            state::clear(batch, batch_size)?;
            let (buffers, offsets) =
                (sized_array(buffers, buffer_count)?, sized_array(offsets, offset_count)?);
            let workspace = Workspace::new(workspace, workspace_size)?;
            (
                read_sized(config)?,
                buffers,
                offsets,
                Listener::new(on_damage, context),
                workspace,
                Out::new(needed)?,
            )
        };
        let (clock_count, config) = (config.max_clocks as usize, config.import()?);
        let guess = buffers
            .clone()
            .fold(16_usize, |sum, buffer| sum.saturating_add(buffer.len / BYTES_PER_STAMP + 4));
        let clock_count = if clock_count == 0 { DEFAULT_CLOCKS } else { clock_count };
        // Each vCPU that shares a clock takes an entry too.
        let clock_count = clock_count.saturating_add((guess / 4).min(MOST_SHARING_VCPUS));
        let fixed = [
            room_for::<Buffer<'_>>(buffer_count),
            room_for::<(u64, usize)>(buffer_count),
            room_for::<usize>(buffer_count),
            room_for::<GivenOffset>(offset_count),
            room_for::<ClockSlot>(clock_count),
        ];
        let ask_for = |stamps| {
            needed.set(fixed.into_iter().fold(room_for::<Stamp>(stamps), usize::saturating_add));
            PTCORR_E_TABLE_FULL
        };
        let parts = (
            workspace.take(buffer_count, Buffer::new(&[], 0)),
            workspace.take(buffer_count, (0, 0)),
            workspace.take(buffer_count, 0),
            workspace.take(offset_count, GivenOffset::new(None, GuestClock::new(0))),
            workspace.take(clock_count, ClockSlot::EMPTY),
        );
        let (Some(arranged), Some(order), Some(slots), Some(given), Some(clocks)) = parts else {
            return Err(ask_for(guess));
        };
        for (place, (index, buffer)) in order.iter_mut().zip(buffers.clone().enumerate()) {
            *place = (buffer.queue, index);
        }
        sort_by_key(order, |place| *place);
        for (slot, (_, index)) in order.iter().enumerate() {
            *slots.get_mut(*index).ok_or(PTCORR_E_RANGE)? = slot;
        }
        for (slot, buffer) in slots.iter().zip(buffers) {
            let slot = arranged.get_mut(*slot).ok_or(PTCORR_E_RANGE)?;
            // SAFETY: the caller vouches for each buffer's bytes.
            *slot = unsafe { import_buffer(&buffer) }?;
        }
        for (slot, offset) in given.iter_mut().zip(offsets) {
            *slot = offset.import()?;
        }

        let on_damage = |buffer, offset, fault| {
            listener.tell(ptcorr_finding {
                buffer: callers_index(order, buffer),
                ..ptcorr_finding::damage(offset as u64, fault)
            })
        };
        let solution = correlate::correlate(
            &config,
            given,
            arranged,
            workspace.take_rest(Stamp::EMPTY),
            clocks,
            on_damage,
        )
        .map_err(|error| ask_for(error.needed))?;
        listener.status()?;
        // SAFETY: `clear` checked the pointer.
        unsafe { state::init(batch, batch_size, Batch { solution, buffers: arranged, order, slots }) }?;
        solution.contradiction().map_or(Ok(()), |_| Err(PTCORR_E_CONTRADICTED))
    })
}
