//! VM transitions.

use core::ffi::c_char;

use ptcorr_core::clock::{Ratio, Timing};
use ptcorr_core::vmx::{Event, Kind, Tracker, exit_reason_name};

use crate::args::{Growable, Out, SizedOut, array, read_sized};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_AGAIN, PTCORR_E_RANGE, ptcorr_status, status_of};

/// A guest starts to run.
pub const PTCORR_VMX_ENTRY: u32 = 1;
/// A guest stops running.
pub const PTCORR_VMX_EXIT: u32 = 2;
/// The host loaded a VMCS, or none: it turns to another vCPU.
pub const PTCORR_VMX_VMCS_LOAD: u32 = 3;
/// The trace starts, or resumes after a gap, in the host.
pub const PTCORR_VMX_IN_HOST: u32 = 4;
/// The trace starts, or resumes after a gap, in a guest whose entry it does not show.
pub const PTCORR_VMX_IN_GUEST: u32 = 5;
/// A gap: the CPU dropped packets.
pub const PTCORR_VMX_OVERFLOW: u32 = 6;
/// A gap: trace is missing or damaged.
pub const PTCORR_VMX_LOST: u32 = 7;
/// A gap: tracing was switched off.
pub const PTCORR_VMX_TRACE_OFF: u32 = 8;
/// A gap in time alone: the clock catches up after an overflow, or meets a stamp that it must ignore.
pub const PTCORR_VMX_TIME_GAP: u32 = 9;

/// The event's `tsc` is known.
pub const PTCORR_VMX_HAS_TSC: u32 = 1 << 0;
/// The event's `vmcs` is known.
pub const PTCORR_VMX_HAS_VMCS: u32 = 1 << 1;
/// The event's `guest_ip` is known.
pub const PTCORR_VMX_HAS_GUEST_IP: u32 = 1 << 2;
/// The event's `guest_cr3` is known.
pub const PTCORR_VMX_HAS_GUEST_CR3: u32 = 1 << 3;
/// The event's `host_ip` is known.
pub const PTCORR_VMX_HAS_HOST_IP: u32 = 1 << 4;
/// The event's `exit_reason` is known.
pub const PTCORR_VMX_HAS_EXIT_REASON: u32 = 1 << 5;
/// The event's `exit_qualification` is known.
pub const PTCORR_VMX_HAS_EXIT_QUALIFICATION: u32 = 1 << 6;
/// The event's `vector` is known.
pub const PTCORR_VMX_HAS_VECTOR: u32 = 1 << 7;
/// No duration may be measured across the event. It has the last time known before the gap.
pub const PTCORR_VMX_IS_GAP: u32 = 1 << 8;
/// An overflow came after the last TSC packet, so `tsc` may be whole MTC wraps too early.
pub const PTCORR_VMX_TSC_IS_LOWER_BOUND: u32 = 1 << 9;
/// The transition or its VMCS is likely but not proven, because the trace just before is missing.
pub const PTCORR_VMX_IS_INFERRED: u32 = 1 << 10;
/// The time rests on a guest's stamp whose host time is only an estimate.
pub const PTCORR_VMX_TSC_IS_ESTIMATE: u32 = 1 << 11;

/// Names a `PTCORR_VMX_*` kind of event, such as "vm-exit".
pub const PTCORR_VMX_NAME_KIND: u32 = 1;
/// Names an exit reason, such as "EPT violation".
pub const PTCORR_VMX_NAME_EXIT_REASON: u32 = 2;

/// How the traced CPU kept time. With every field but `size` zero, only TSC packets tell the time.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_vmx_config {
    /// `sizeof(ptcorr_vmx_config)`.
    pub size: u32,
    /// TSC ticks in `ctc_ticks` ticks of the crystal clock: EBX of CPUID leaf 15h. 0 ignores MTC packets.
    pub tsc_ticks: u32,
    /// EAX of CPUID leaf 15h.
    pub ctc_ticks: u32,
    /// An MTC is sent every 2^mtc_period crystal ticks; at most 15.
    pub mtc_period: u16,
    /// The core:bus ratio at which a cycle is a TSC tick; at most 255. 0 ignores CYC packets.
    pub max_non_turbo_ratio: u16,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_vmx_config {
    const FIRST_SIZE: usize = 16;
}

/// One event of one CPU's stream. A field that the trace does not show is 0, and lacks its flag.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_vmx_event {
    /// A `PTCORR_VMX_*` kind. Later releases may add kinds.
    pub kind: u32,
    /// `PTCORR_VMX_HAS_*`, `PTCORR_VMX_IS_*` and `PTCORR_VMX_TSC_IS_*`.
    pub flags: u32,
    /// The stream offset of the packet that shows it.
    pub offset: u64,
    /// The host's TSC at the last timing packet before it.
    pub tsc: u64,
    /// Bits 51:12 of the loaded VMCS's address, as perf prints them.
    pub vmcs: u64,
    /// Where the guest resumes or stopped.
    pub guest_ip: u64,
    /// The guest's page table.
    pub guest_cr3: u64,
    /// Where the host resumes after an exit; with Event Trace, also where it left for an entry.
    pub host_ip: u64,
    /// The exit qualification, with Event Trace.
    pub exit_qualification: u64,
    /// The exit reason field of the VMCS, with Event Trace.
    pub exit_reason: u32,
    /// The vector of the interrupt or exception behind an exit, with Event Trace.
    pub vector: u32,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_vmx_event {
    const FIRST_SIZE: usize = 72;
}

/// Finds the VM transitions in one CPU's Intel PT stream. It may be moved or copied.
#[repr(C)]
pub struct ptcorr_vmx_tracker {
    opaque: [u64; 192],
}

impl Storage for ptcorr_vmx_tracker {
    type Value = Tracker;
    const TAG: [u8; 4] = *b"vmxt";
}

fn import_timing(config: &ptcorr_vmx_config) -> Option<Timing> {
    let mut timing = Timing::default();
    if config.tsc_ticks != 0 {
        timing.tsc_ctc = Some(Ratio::new(config.tsc_ticks, config.ctc_ticks)?);
    }
    timing.mtc_period = Some(u8::try_from(config.mtc_period).ok().filter(|period| *period < 16)?);
    timing.max_non_turbo_ratio = config.max_non_turbo_ratio.try_into().ok()?;
    Some(timing)
}

pub(crate) fn export_event(event: &Event) -> ptcorr_vmx_event {
    let flags = [
        (PTCORR_VMX_HAS_TSC, event.tsc.is_some()),
        (PTCORR_VMX_HAS_VMCS, event.vmcs.is_some()),
        (PTCORR_VMX_HAS_GUEST_IP, event.guest_ip.is_some()),
        (PTCORR_VMX_HAS_GUEST_CR3, event.guest_cr3.is_some()),
        (PTCORR_VMX_HAS_HOST_IP, event.host_ip.is_some()),
        (PTCORR_VMX_HAS_EXIT_REASON, event.exit_reason.is_some()),
        (PTCORR_VMX_HAS_EXIT_QUALIFICATION, event.exit_qualification.is_some()),
        (PTCORR_VMX_HAS_VECTOR, event.vector.is_some()),
        (PTCORR_VMX_IS_GAP, event.kind.is_gap()),
        (PTCORR_VMX_TSC_IS_LOWER_BOUND, event.tsc_is_lower_bound),
        (PTCORR_VMX_TSC_IS_ESTIMATE, event.tsc_is_estimate),
        (PTCORR_VMX_IS_INFERRED, event.inferred),
    ];
    ptcorr_vmx_event {
        kind: event.kind as u32,
        flags: flags.iter().filter(|(_, is_set)| *is_set).fold(0, |all, (flag, _)| all | flag),
        offset: event.offset,
        tsc: event.tsc.unwrap_or(0),
        vmcs: event.vmcs.unwrap_or(0),
        guest_ip: event.guest_ip.unwrap_or(0),
        guest_cr3: event.guest_cr3.unwrap_or(0),
        host_ip: event.host_ip.unwrap_or(0),
        exit_qualification: event.exit_qualification.unwrap_or(0),
        exit_reason: event.exit_reason.unwrap_or(0),
        vector: event.vector.unwrap_or(0).into(),
    }
}

/// The outputs of a call that turns bytes into events.
pub(crate) struct EventBatch {
    consumed: Out<usize>,
    events: SizedOut<ptcorr_vmx_event>,
    capacity: usize,
    count: Out<usize>,
}

impl EventBatch {
    /// The caller vouches for each pointer.
    pub(crate) unsafe fn new(
        consumed: *mut usize,
        events: *mut ptcorr_vmx_event,
        event_size: usize,
        capacity: usize,
        count: *mut usize,
    ) -> Result<Self, ptcorr_status> {
        // SAFETY: the same promise as this function's caller made.
        let (events, consumed, count) = unsafe {
            (SizedOut::array(events, event_size, capacity)?, Out::new(consumed)?, Out::new(count)?)
        };
        if capacity == 0 { Err(PTCORR_E_RANGE) } else { Ok(Self { consumed, events, capacity, count }) }
    }

    /// Takes events from `next` until the array is full or the bytes, for which the caller vouches, are used up.
    pub(crate) unsafe fn fill(
        &self,
        bytes: *const u8,
        len: usize,
        mut next: impl FnMut(&mut &[u8]) -> Option<Event>,
    ) -> Result<(), ptcorr_status> {
        // SAFETY: the same promise as this function's caller made.
        let (mut input, mut written) = (unsafe { array(bytes, len) }?, 0);
        while written < self.capacity
            && let Some(event) = next(&mut input)
        {
            self.events.set_at(written, export_event(&event));
            written += 1;
        }
        self.consumed.set(len - input.len());
        self.count.set(written);
        if written < self.capacity { Ok(()) } else { Err(PTCORR_AGAIN) }
    }
}

/// Prepares a tracker for one CPU's stream, which must already be in host time.
///
/// It believes every TSC packet, so tell it of each unsolved one. For a raw stream, or one that went through the
/// forward pass, use `ptcorr_monitor_init` instead.
///
/// Returns `PTCORR_E_RANGE` for a field of `config` that is out of range. The tracker borrows nothing,
/// and one thread at a time may use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_init(
    tracker: *mut ptcorr_vmx_tracker,
    tracker_size: usize,
    config: *const ptcorr_vmx_config,
) -> ptcorr_status {
    // SAFETY: the caller vouches for both pointers.
    status_of(|| unsafe {
        let timing = import_timing(&read_sized(config)?).ok_or(PTCORR_E_RANGE)?;
        state::init_with(tracker, tracker_size, || Tracker::new(timing))
    })
}

/// Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_set_reference(
    tracker: *mut ptcorr_vmx_tracker,
    tsc: u64,
) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the tracker.
    status_of(|| unsafe { state::get_mut(tracker) }.map(|tracker| tracker.set_reference(tsc)))
}

/// Takes the next bytes of the stream, cut anywhere, and writes the events that they complete.
///
/// `events` has room for `capacity` events, at least one, of `event_size` bytes each. Sets `consumed` and
/// `count`. Returns `PTCORR_OK` when every byte is consumed and every event given, or `PTCORR_AGAIN` when
/// `events` is full: then call again with the rest, even if none is left. Damage is no error; it gives a
/// `PTCORR_VMX_LOST` event. Borrows nothing after it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_feed(
    tracker: *mut ptcorr_vmx_tracker,
    bytes: *const u8,
    length: usize,
    consumed: *mut usize,
    events: *mut ptcorr_vmx_event,
    event_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers, and for sole use of the tracker.
    status_of(|| unsafe {
        let tracker = state::get_mut(tracker)?;
        EventBatch::new(consumed, events, event_size, capacity, count)?
            .fill(bytes, length, |input| tracker.next_event(input))
    })
}

/// Says that the next TSC packet to end was left in guest time. Events have no time until the one after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_ignore_next_tsc(
    tracker: *mut ptcorr_vmx_tracker,
) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the tracker.
    status_of(|| unsafe { state::get_mut(tracker) }.map(Tracker::ignore_next_tsc))
}

/// Says that the next bytes do not continue the last. The next feed reports the loss and seeks a PSB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_mark_loss(tracker: *mut ptcorr_vmx_tracker) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the tracker.
    status_of(|| unsafe { state::get_mut(tracker) }.map(Tracker::mark_loss))
}

/// Ends the stream. A last feed, of no bytes, then gives any transition that still waited for its target.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_finish(tracker: *mut ptcorr_vmx_tracker) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the tracker.
    status_of(|| unsafe { state::get_mut(tracker) }.map(Tracker::finish))
}

/// Gives the host's TSC at the last timing packet, or returns `PTCORR_ABSENT` if it is not known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_tracker_now(
    tracker: *const ptcorr_vmx_tracker,
    tsc: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for both pointers.
        let (tracker, out) = unsafe { (state::get(tracker)?, Out::new(tsc)?) };
        out.set(tracker.now().ok_or(PTCORR_ABSENT)?);
        Ok(())
    })
}

/// Names `value` as `what`, a `PTCORR_VMX_NAME_*`, says.
///
/// Returns `PTCORR_OK` with a static string in `name`, `PTCORR_ABSENT` if the value has no name, or
/// `PTCORR_E_RANGE` for an unknown `what`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_vmx_value_name(
    what: u32,
    value: u32,
    name: *mut *const c_char,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(name) }?;
        let found = match what {
            PTCORR_VMX_NAME_KIND => {
                Kind::ALL.iter().find(|kind| **kind as u32 == value).map(|kind| kind.name())
            }
            PTCORR_VMX_NAME_EXIT_REASON => exit_reason_name(value),
            _ => return Err(PTCORR_E_RANGE),
        };
        out.set(found.ok_or(PTCORR_ABSENT)?.as_ptr());
        Ok(())
    })
}
