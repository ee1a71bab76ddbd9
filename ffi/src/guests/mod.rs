//! VMs, vCPUs and exits of a recording.

pub mod exits;
pub mod machines;
pub mod times;
pub mod totals;

use ptcorr_core::guests::{Basis, Guests, GuestsError, Interval};
use ptcorr_core::perf_data::TimeConv;
use ptcorr_core::room::Room;

use crate::args::{Growable, Out, SizedOut};
use crate::recording::workspace::{LentRoom, ptcorr_workspace};
use crate::recording::{correlated, ptcorr_recording};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_E_TABLE_FULL, PTCORR_E_UNSUPPORTED, ptcorr_status, status_of};

/// Stands for a process, thread, CPU or vCPU that is not known.
pub const PTCORR_GUESTS_UNKNOWN: u32 = 0xffff_ffff;

/// KVM's tracepoints stand in for Intel PT, and a tick is a nanosecond of perf's time. Else it is one of the host's TSC.
pub const PTCORR_GUESTS_FROM_TRACEPOINTS: u64 = 1 << 0;
/// Context switches were recorded, from `switches_start` to `switches_end`.
pub const PTCORR_GUESTS_HAS_SWITCHES: u64 = 1 << 1;
/// The switches are those of every task, and not just of the tasks that perf followed.
pub const PTCORR_GUESTS_SWITCHES_ARE_CPU_WIDE: u64 = 1 << 2;
/// There are more than 16,384 vCPUs. The transitions of the rest are among the events, but not the exits.
pub const PTCORR_GUESTS_TOO_MANY_VCPUS: u64 = 1 << 3;

/// The guests of a recording, as `ptcorr events` and `ptcorr stats` see them. It may be copied or moved, and any
/// number of threads may ask it questions at once.
#[repr(C)]
pub struct ptcorr_guests {
    opaque: [u64; 128],
}

pub(crate) struct Model {
    pub(crate) guests: Guests<'static>,
    time_conv: Option<TimeConv>,
}

impl Storage for ptcorr_guests {
    type Value = Model;
    const TAG: [u8; 4] = *b"gsts";
}

/// What `ptcorr_guests_read` made, in storage that the caller vouches for.
pub(crate) unsafe fn model<'a>(guests: *const ptcorr_guests) -> Result<&'a Guests<'static>, ptcorr_status> {
    // SAFETY: the same promise as this function's caller made.
    Ok(&unsafe { state::get(guests) }?.guests)
}

/// What a recording shows of guests. Times are in ticks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_guests_summary {
    /// `PTCORR_GUESTS_*` flags.
    pub flags: u64,
    /// How many VMs ran.
    pub vms: u64,
    /// How many vCPUs ran.
    pub vcpus: u64,
    /// The first time that is traced, or 0.
    pub start: u64,
    /// The last time that is traced, or 0.
    pub end: u64,
    /// The first time that switch records cover.
    pub switches_start: u64,
    /// The last time that they cover.
    pub switches_end: u64,
    /// Within the interval asked for: the ticks in which the recording was watching on any CPU.
    pub traced: u64,
    /// Within the interval: how often a CPU dropped packets.
    pub overflows: u64,
    /// Within the interval: how often trace, or the tracepoints that stand in for it, is missing.
    pub losses: u64,
    /// Within the interval: how often tracing paused, other than with its thread or at the end.
    pub trace_offs: u64,
    /// Within the interval: how often only the time breaks off.
    pub time_gaps: u64,
    /// Entries and exits that have no time.
    pub untimed_transitions: u64,
    /// Exits of the trace for which no `kvm_exit` was found, although that was recorded.
    pub unmatched_exits: u64,
    /// Samples of `kvm_exit` that fit no exit of the trace; with no trace, samples that lack their partner.
    pub unmatched_tracepoints: u64,
}

// SAFETY: integers of one size.
unsafe impl Growable for ptcorr_guests_summary {
    const FIRST_SIZE: usize = 120;
}

/// Finds the VMs, vCPUs and exits of a recording, from Intel PT, KVM's tracepoints or both.
///
/// `recording` may be one for which `ptcorr_recording_correlate` gave `PTCORR_ABSENT`.
/// The workspace's memory must not be the recording's. If it is too small, or empty, the result
/// is `PTCORR_E_TABLE_FULL` and `needed` gets a size that will do. Finding that size decodes the trace, and much
/// of it is never touched. `PTCORR_E_UNSUPPORTED` means more than 2^28 events.
///
/// It borrows the file and the memory of both workspaces for as long as `guests` is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_read(
    guests: *mut ptcorr_guests,
    guests_size: usize,
    recording: *const ptcorr_recording,
    workspace: *const ptcorr_workspace,
    needed: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer and for the callback.
        let (correlated, room, needed) = unsafe {
            state::clear(guests, guests_size)?;
            (correlated(recording)?, LentRoom::new(workspace)?, Out::new(needed)?)
        };
        let found = Guests::new(correlated, &room).map_err(|error| match error {
            GuestsError::NoRoom => {
                needed.set(room.to_ask_for(Guests::bytes_for(correlated, room.threads())));
                PTCORR_E_TABLE_FULL
            }
            GuestsError::TooManyEvents => PTCORR_E_UNSUPPORTED,
        })?;
        // SAFETY: `clear` checked the pointer.
        unsafe {
            state::init(
                guests,
                guests_size,
                Model { guests: found, time_conv: correlated.recording.time_conv },
            )
        }
    })
}

/// Gives the counts. For the whole recording, `start` is 0 and `end` is `UINT64_MAX`. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_summary(
    guests: *const ptcorr_guests,
    start: u64,
    end: u64,
    summary: *mut ptcorr_guests_summary,
    summary_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (guests, out) = unsafe { (model(guests)?, SizedOut::one(summary, summary_size)?) };
        let (asked, schedule) = (Interval { start, end }, guests.schedule());
        let (extent, switches) = (guests.extent().unwrap_or_default(), schedule.extent().unwrap_or_default());
        let gaps = guests.gaps(asked, |_| true);
        let flag = |set: bool, flag: u64| u64::from(set) * flag;
        out.set(ptcorr_guests_summary {
            flags: flag(guests.basis() == Basis::Tracepoints, PTCORR_GUESTS_FROM_TRACEPOINTS)
                | flag(schedule.has_switches(), PTCORR_GUESTS_HAS_SWITCHES)
                | flag(schedule.is_cpu_wide(), PTCORR_GUESTS_SWITCHES_ARE_CPU_WIDE)
                | flag(guests.has_too_many_vcpus(), PTCORR_GUESTS_TOO_MANY_VCPUS),
            vms: guests.vms().len() as u64,
            vcpus: guests.vcpus().len() as u64,
            start: extent.start,
            end: extent.end,
            switches_start: switches.start,
            switches_end: switches.end,
            traced: guests.traced_within(asked),
            overflows: gaps.overflows,
            losses: gaps.losses,
            trace_offs: gaps.trace_offs,
            time_gaps: gaps.time_gaps,
            untimed_transitions: guests.untimed_transitions(),
            unmatched_exits: guests.unmatched().exits,
            unmatched_tracepoints: guests.unmatched().tracepoints,
        });
        Ok(())
    })
}

/// Gives perf's time for a time in ticks, or `PTCORR_ABSENT` if the recording cannot tell. Borrows nothing more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_guests_get_nanoseconds(
    guests: *const ptcorr_guests,
    time: u64,
    nanoseconds: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (model, out) = unsafe { (state::get(guests)?, Out::new(nanoseconds)?) };
        out.set(match model.guests.basis() {
            Basis::Trace => model.time_conv.ok_or(PTCORR_ABSENT)?.to_ns(time),
            Basis::Tracepoints => time,
        });
        Ok(())
    })
}
