//! The short way in: a whole perf.data in memory.

mod refusal;
pub mod results;
pub mod workspace;

use core::ffi::c_char;

use ptcorr_core::correlate::{GivenOffset, GuestClock};
use ptcorr_core::guests::ThreadClock;
use ptcorr_core::perf_data::File;
use ptcorr_core::recording::{Correlated, Error, PerfData, Recording};
use ptcorr_core::room::{Room, bytes_for};

use self::refusal::Refusal;
use self::workspace::{LentRoom, ptcorr_workspace};
use crate::args::{Growable, Out, array, read_sized, sized_array};
use crate::config::{PTCORR_CONFIG_TRUST_OFFSETS, PTCORR_CONFIG_VERIFY, ptcorr_offset};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_E_RANGE, PTCORR_E_STATE, ptcorr_status, status_of};

/// A correlated perf.data. It borrows the file's bytes and the workspace's memory, and may be copied or moved.
#[repr(C)]
pub struct ptcorr_recording {
    opaque: [u64; 256],
}

pub(crate) struct Attempt {
    correlated: Option<Correlated<'static>>,
    refusal: Option<Refusal>,
    file_len: usize,
}

impl Storage for ptcorr_recording {
    type Value = Attempt;
    const TAG: [u8; 4] = *b"rcrd";
}

/// What `ptcorr_recording_correlate` made, in storage that the caller vouches for.
pub(crate) unsafe fn correlated<'a>(
    recording: *const ptcorr_recording,
) -> Result<&'a Correlated<'static>, ptcorr_status> {
    // SAFETY: the same promise as this function's caller made.
    unsafe { state::get(recording) }?.correlated.as_ref().ok_or(PTCORR_E_STATE)
}

/// A clock that a vCPU had at some time, as KVM's debugfs shows it and `ptcorr record` saves it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_thread_clock {
    /// `sizeof(ptcorr_thread_clock)`. In an array, the first one's is the stride.
    pub size: u32,
    /// The thread that runs the vCPU.
    pub tid: u32,
    /// The TSC offset.
    pub offset: u64,
    /// From 1/16 to 16 times `PTCORR_UNSCALED`; 0 means that too.
    pub multiplier: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_thread_clock {
    const FIRST_SIZE: usize = 24;
}

impl ptcorr_thread_clock {
    fn import(&self) -> Result<ThreadClock, ptcorr_status> {
        let multiplier = if self.multiplier == 0 { GuestClock::UNSCALED } else { self.multiplier };
        let clock = GuestClock::scaled(self.offset, multiplier).ok_or(PTCORR_E_RANGE)?;
        Ok(ThreadClock { tid: self.tid, clock })
    }
}

/// How to correlate a perf.data.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_recording_options {
    /// `sizeof(ptcorr_recording_options)`.
    pub size: u32,
    /// `PTCORR_CONFIG_VERIFY` and `PTCORR_CONFIG_TRUST_OFFSETS`.
    pub flags: u32,
    /// Clocks that are known already.
    pub offsets: *const ptcorr_offset,
    /// How many they are.
    pub offset_count: usize,
    /// Clocks that were saved with the recording. Each is used where it fits, and refuses nothing.
    pub thread_clocks: *const ptcorr_thread_clock,
    /// How many they are.
    pub thread_clock_count: usize,
}

// SAFETY: integers and pointers, laid out without padding for 32 and 64 bits.
unsafe impl Growable for ptcorr_recording_options {
    const FIRST_SIZE: usize = 8 + 4 * size_of::<usize>();
}

impl ptcorr_recording_options {
    const DEFAULT: Self = Self {
        size: 0,
        flags: 0,
        offsets: core::ptr::null(),
        offset_count: 0,
        thread_clocks: core::ptr::null(),
        thread_clock_count: 0,
    };
}

fn correlate(
    file: &'static [u8],
    flags: u32,
    given: &'static [GivenOffset],
    saved: &[ThreadClock],
    room: &LentRoom,
) -> Result<Correlated<'static>, Error> {
    let mut recording = Recording::new(PerfData::parse(file, room)?, room)?;
    recording.config.verify = flags & PTCORR_CONFIG_VERIFY != 0;
    recording.config.trust_offsets = flags & PTCORR_CONFIG_TRUST_OFFSETS != 0;
    Correlated::with_recorded_clocks(recording, given, saved, room, |_| {})
}

/// Reads a perf.data, in file or pipe form, and learns each guest's clock, as `ptcorr correlate` does.
///
/// Where the trace leaves a clock open, it takes those of the file's `kvm_write_tsc_offset` samples.
///
/// It changes no byte; `ptcorr_recording_rewrite` does. `options` may be null.
///
/// If the workspace is too small, or empty, the result is `PTCORR_E_TABLE_FULL` and `needed` gets a size that
/// will do. Finding that size walks the trace, so a caller in a hurry offers a guess first: 16 MiB and an eighth
/// of the file usually do, and what is not needed is not touched.
///
/// `PTCORR_ABSENT` means that the file has no Intel PT with timestamps, and `PTCORR_E_CONTRADICTED` that the
/// trace contradicts an offset: the recording then answers questions, but has no patches. `PTCORR_E_FORMAT` is for
/// a damaged file, and `PTCORR_E_UNSUPPORTED` for compressed records or a file past a limit. After any of these,
/// `ptcorr_recording_get_refusal` says why.
///
/// It borrows `file` and the workspace's memory for as long as the recording is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_correlate(
    recording: *mut ptcorr_recording,
    recording_size: usize,
    file: *const u8,
    len: usize,
    options: *const ptcorr_recording_options,
    workspace: *const ptcorr_workspace,
    needed: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer and for the callback.
        let (file, options, offsets, thread_clocks, room, needed) = unsafe {
            state::clear(recording, recording_size)?;
            let options =
                if options.is_null() { ptcorr_recording_options::DEFAULT } else { read_sized(options)? };
            let offsets = sized_array(options.offsets, options.offset_count)?;
            let thread_clocks = sized_array(options.thread_clocks, options.thread_clock_count)?;
            (array(file, len)?, options, offsets, thread_clocks, LentRoom::new(workspace)?, Out::new(needed)?)
        };
        if options.flags & !(PTCORR_CONFIG_VERIFY | PTCORR_CONFIG_TRUST_OFFSETS) != 0 {
            return Err(PTCORR_E_RANGE);
        }
        let (given_count, saved_count) = (options.offset_count, options.thread_clock_count);
        let given = room.lend(given_count, GivenOffset::new(None, GuestClock::new(0)));
        let saved = room.lend(saved_count, ThreadClock { tid: 0, clock: GuestClock::new(0) });
        let result = match (given, saved) {
            (Ok(given), Ok(saved)) => {
                for (slot, offset) in given.iter_mut().zip(offsets) {
                    *slot = offset.import()?;
                }
                for (slot, clock) in saved.iter_mut().zip(thread_clocks) {
                    *slot = clock.import()?;
                }
                correlate(file, options.flags, given, saved, &room)
            }
            _ => Err(Error::NoRoom),
        };
        let refusal = match (&result, File::parse(file)) {
            (_, Err(error)) => Some(Refusal::of_error(Error::Header(error))),
            (Err(Error::NoRoom), Ok(header)) => {
                let enough = Correlated::bytes_for(&header, given_count, saved_count, room.threads())
                    .saturating_add(bytes_for::<GivenOffset>(given_count))
                    .saturating_add(bytes_for::<ThreadClock>(saved_count));
                needed.set(room.to_ask_for(enough));
                Some(Refusal::of_error(Error::NoRoom))
            }
            (Err(error), _) => Some(Refusal::of_error(*error)),
            (Ok(correlated), _) => Refusal::of_result(correlated),
        };
        let attempt = Attempt { correlated: result.ok(), refusal, file_len: len };
        // SAFETY: `clear` checked the pointer.
        unsafe { state::init(recording, recording_size, attempt) }?;
        refusal.map_or(Ok(()), |refusal| Err(refusal.status))
    })
}

/// Says why `ptcorr_recording_correlate` did not return `PTCORR_OK`, unless that was for a bad argument.
///
/// `reason` gets a static sentence, and `offset` the place of any damage in the file, or else 0. Returns
/// `PTCORR_ABSENT` if nothing was refused. Borrows nothing more; threads may share the recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_recording_get_refusal(
    recording: *const ptcorr_recording,
    reason: *mut *const c_char,
    offset: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (attempt, reason, offset) =
            unsafe { (state::get(recording)?, Out::new(reason)?, Out::new(offset)?) };
        let refusal = attempt.refusal.ok_or(PTCORR_ABSENT)?;
        reason.set(refusal.reason.as_ptr());
        offset.set(refusal.offset);
        Ok(())
    })
}
