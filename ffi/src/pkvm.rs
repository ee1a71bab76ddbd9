//! The pKVM tracker.

use core::ffi::c_char;

use ptcorr_core::pkvm::{self, Body, Event, Kind, Line, Reason, Slice, Tracker};

use crate::args::{Growable, Out, SizedOut, array, read_sized};
use crate::state::{self, Storage};
use crate::status::{
    PTCORR_ABSENT, PTCORR_E_FORMAT, PTCORR_E_RANGE, PTCORR_NEED_MORE, ptcorr_status, status_of,
};

/// The CPU entered the hypervisor. Argument: vcpu (a thread id, or 0).
pub const PTCORR_PKVM_HYP_ENTER: u32 = 1;
/// The CPU left the hypervisor. Argument: vcpu (a thread id, or 0).
pub const PTCORR_PKVM_HYP_EXIT: u32 = 2;
/// The trace buffer dropped events; this has no time. Argument: count (0 if not known).
pub const PTCORR_PKVM_LOST: u32 = 3;
/// A hypercall from the host. Arguments: id, invalid.
pub const PTCORR_PKVM_HOST_HCALL: u32 = 4;
/// A secure monitor call from the host. Arguments: id, forwarded.
pub const PTCORR_PKVM_HOST_SMC: u32 = 5;
/// A stage-2 fault of the host. Arguments: esr, addr.
pub const PTCORR_PKVM_HOST_MEM_ABORT: u32 = 6;
/// An FF-A call from the host. Arguments: func_id, res_a1 to res_a4, handled, err (sign-extended).
pub const PTCORR_PKVM_HOST_FFA_CALL: u32 = 7;
/// A change to an IOMMU's identity map. Arguments: from, to, prot.
pub const PTCORR_PKVM_IOMMU_IDMAP: u32 = 8;
/// A change to PSCI's memory protection. Arguments: count, was.
pub const PTCORR_PKVM_PSCI_MEM_PROTECT: u32 = 9;
/// The end of a change to an IOMMU's identity map. Argument: map.
pub const PTCORR_PKVM_IOMMU_IDMAP_COMPLETE: u32 = 10;
/// A trap that a protected guest may not take. Argument: esr.
pub const PTCORR_PKVM_VCPU_ILLEGAL_TRAP: u32 = 11;

/// Names a `PTCORR_PKVM_*` kind of event, such as "host_smc".
pub const PTCORR_PKVM_NAME_KIND: u32 = 1;
/// Names an SMCCC function id (architectural, PSCI, TRNG or FF-A), such as "PSCI_CPU_ON".
pub const PTCORR_PKVM_NAME_SMCCC_CALL: u32 = 2;
/// Names the owner of an SMCCC function id, such as "SiP service call".
pub const PTCORR_PKVM_NAME_SMCCC_OWNER: u32 = 3;
/// Names the exception class of an ESR value, such as "data abort".
pub const PTCORR_PKVM_NAME_ESR_CLASS: u32 = 4;
/// Names the fault in an abort's ESR value, such as "translation fault".
pub const PTCORR_PKVM_NAME_ESR_FAULT: u32 = 5;

/// A kind of pKVM event with its arguments.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_pkvm_body {
    /// A `PTCORR_PKVM_*` kind.
    pub kind: u32,
    /// How many arguments that kind has. Ignored on input.
    pub argument_count: u32,
    /// The arguments, in the order that the kind's comment gives.
    pub arguments: [u64; 8],
}

/// One pKVM event: what `ptcorr_pkvm_line_parse` gives and `ptcorr_pkvm_tracker_feed` takes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_pkvm_event {
    /// `sizeof(ptcorr_pkvm_event)`.
    pub size: u32,
    /// The CPU that logged it.
    pub cpu: u32,
    /// CLOCK_BOOTTIME.
    pub time_ns: u64,
    /// What happened.
    pub body: ptcorr_pkvm_body,
    /// Mainline Linux's reason for an enter or exit, such as "hvc", or "".
    pub reason: [c_char; 24],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_pkvm_event {
    const FIRST_SIZE: usize = 112;
}

/// One stay of a CPU in the hypervisor.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_pkvm_slice {
    /// The CPU.
    pub cpu: u32,
    /// How many of `details` are filled.
    pub detail_count: u32,
    /// The time of hyp_enter.
    pub start_ns: u64,
    /// The time of hyp_exit; never before the start.
    pub end_ns: u64,
    /// The vCPU's thread id in mainline Linux, or 0.
    pub vcpu: u64,
    /// Mainline Linux's reason for the enter, or "".
    pub enter_reason: [c_char; 24],
    /// Mainline Linux's reason for the exit, or "".
    pub exit_reason: [c_char; 24],
    /// The last event of each kind within the slice, oldest first. The last of them is its cause.
    pub details: [ptcorr_pkvm_body; 4],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_pkvm_slice {
    const FIRST_SIZE: usize = 368;
}

/// What a pKVM tracker has seen.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_pkvm_counts {
    /// Complete slices.
    pub slices: u64,
    /// Enters that found a slice open. The earlier slice was dropped.
    pub doubled_enters: u64,
    /// Exits that found no slice open.
    pub stray_exits: u64,
    /// Other events that found no slice open.
    pub stray_details: u64,
    /// Places where the trace buffer dropped events.
    pub losses: u64,
    /// Events dropped there, as far as the trace says.
    pub lost_events: u64,
    /// Events that were earlier than the one before.
    pub backward_steps: u64,
    /// Slices dropped because of a loss, a backward step or the end of the trace.
    pub unfinished: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_pkvm_counts {
    const FIRST_SIZE: usize = 64;
}

/// Pairs one CPU's pKVM events into slices. Keep one for each CPU. It may be moved or copied.
#[repr(C)]
pub struct ptcorr_pkvm_tracker {
    opaque: [u64; 96],
}

impl Storage for ptcorr_pkvm_tracker {
    type Value = Tracker;
    const TAG: [u8; 4] = *b"pkvm";
}

fn kind_numbered(number: u64) -> Option<Kind> {
    Kind::ALL.iter().copied().find(|kind| *kind as u64 == number)
}

fn export_reason(reason: &Reason) -> [c_char; 24] {
    const { assert!(Reason::MAX_LEN < 24) };
    let mut text = [0; 24];
    for (slot, byte) in text.iter_mut().zip(reason.as_str().bytes()) {
        *slot = byte as c_char;
    }
    text
}

fn export_body(body: &Body) -> ptcorr_pkvm_body {
    let mut arguments = [0; 8];
    for (slot, value) in arguments.iter_mut().zip(body.arguments()) {
        *slot = *value;
    }
    ptcorr_pkvm_body { kind: body.kind() as u32, argument_count: body.arguments().len() as u32, arguments }
}

fn export_slice(slice: &Slice) -> ptcorr_pkvm_slice {
    let mut details = [ptcorr_pkvm_body::default(); pkvm::MAX_DETAILS];
    for (slot, body) in details.iter_mut().zip(slice.details()) {
        *slot = export_body(body);
    }
    ptcorr_pkvm_slice {
        cpu: slice.cpu,
        detail_count: slice.details().len() as u32,
        start_ns: slice.start_ns,
        end_ns: slice.end_ns,
        vcpu: slice.vcpu,
        enter_reason: export_reason(&slice.enter_reason),
        exit_reason: export_reason(&slice.exit_reason),
        details,
    }
}

fn import_event(event: &ptcorr_pkvm_event) -> Result<Event, ptcorr_status> {
    let kind = kind_numbered(event.body.kind.into()).ok_or(PTCORR_E_RANGE)?;
    let mut imported = Event::new(event.cpu, event.time_ns, Body::new(kind, &event.body.arguments));
    imported.reason = Reason::new(&event.reason.map(|character| character.to_ne_bytes()[0]));
    Ok(imported)
}

/// Reads one line of a pKVM trace_pipe, with or without its line end.
///
/// Returns `PTCORR_OK` with `event` filled; `PTCORR_ABSENT` for a blank line, a comment or another
/// kind of event; or `PTCORR_E_FORMAT`. Borrows nothing after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_line_parse(
    line: *const c_char,
    length: usize,
    event: *mut ptcorr_pkvm_event,
    event_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for both pointers.
        let (line, out) = unsafe { (array(line.cast(), length)?, SizedOut::one(event, event_size)?) };
        let Line::Event(event) = Line::parse(line).map_err(|_| PTCORR_E_FORMAT)? else {
            return Err(PTCORR_ABSENT);
        };
        out.set(ptcorr_pkvm_event {
            size: event_size.min(size_of::<ptcorr_pkvm_event>()) as u32,
            cpu: event.cpu,
            time_ns: event.time_ns,
            body: export_body(&event.body),
            reason: export_reason(&event.reason),
        });
        Ok(())
    })
}

/// Prepares a tracker for one CPU. It borrows nothing, and one thread at a time may use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_tracker_init(
    tracker: *mut ptcorr_pkvm_tracker,
    tracker_size: usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the storage.
    status_of(|| unsafe { state::init(tracker, tracker_size, Tracker::NEW) })
}

/// Takes the next event of the tracker's CPU.
///
/// Returns `PTCORR_OK` with `slice` filled if the event completes one, `PTCORR_NEED_MORE` if it does
/// not, or `PTCORR_E_RANGE` for an unknown kind. A doubled enter, a stray exit or a loss spoils one
/// slice at most, and is counted. Borrows nothing after it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_tracker_feed(
    tracker: *mut ptcorr_pkvm_tracker,
    event: *const ptcorr_pkvm_event,
    slice: *mut ptcorr_pkvm_slice,
    slice_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers, and for sole use of the tracker.
        let (tracker, event, out) =
            unsafe { (state::get_mut(tracker)?, read_sized(event)?, SizedOut::one(slice, slice_size)?) };
        let slice = tracker.feed(&import_event(&event)?).ok_or(PTCORR_NEED_MORE)?;
        out.set(export_slice(&slice));
        Ok(())
    })
}

/// Ends the trace: a slice that is still open is dropped and counted as unfinished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_tracker_finish(tracker: *mut ptcorr_pkvm_tracker) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the tracker.
    status_of(|| unsafe { state::get_mut(tracker) }.map(Tracker::finish))
}

/// Gives what the tracker has seen so far. Threads may share a tracker that none of them changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_tracker_counts(
    tracker: *const ptcorr_pkvm_tracker,
    counts: *mut ptcorr_pkvm_counts,
    counts_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for both pointers.
        let (seen, out) = unsafe { (state::get(tracker)?.counts(), SizedOut::one(counts, counts_size)?) };
        out.set(ptcorr_pkvm_counts {
            slices: seen.slices,
            doubled_enters: seen.doubled_enters,
            stray_exits: seen.stray_exits,
            stray_details: seen.stray_details,
            losses: seen.losses,
            lost_events: seen.lost_events,
            backward_steps: seen.backward_steps,
            unfinished: seen.unfinished,
        });
        Ok(())
    })
}

/// Names `value` as `what`, a `PTCORR_PKVM_NAME_*`, says.
///
/// Returns `PTCORR_OK` with a static string in `name`, `PTCORR_ABSENT` if the value has no name, or
/// `PTCORR_E_RANGE` for an unknown `what`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_value_name(
    what: u32,
    value: u64,
    name: *mut *const c_char,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(name) }?;
        let found = match what {
            PTCORR_PKVM_NAME_KIND => kind_numbered(value).map(Kind::name),
            PTCORR_PKVM_NAME_SMCCC_CALL => pkvm::smccc_call_name(value),
            PTCORR_PKVM_NAME_SMCCC_OWNER => pkvm::smccc_owner_name(value),
            PTCORR_PKVM_NAME_ESR_CLASS => pkvm::exception_class_name(value),
            PTCORR_PKVM_NAME_ESR_FAULT => pkvm::fault_name(value),
            _ => return Err(PTCORR_E_RANGE),
        };
        out.set(found.ok_or(PTCORR_ABSENT)?.as_ptr());
        Ok(())
    })
}

/// Names argument `index` of a `PTCORR_PKVM_*` kind of event, as Perfetto does.
///
/// Returns `PTCORR_OK` with a static string in `name`, `PTCORR_ABSENT` past the last argument, or
/// `PTCORR_E_RANGE` for an unknown kind. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_pkvm_argument_name(
    kind: u32,
    index: u32,
    name: *mut *const c_char,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(name) }?;
        let fields = kind_numbered(kind.into()).ok_or(PTCORR_E_RANGE)?.fields();
        out.set(fields.get(index as usize).ok_or(PTCORR_ABSENT)?.name().as_ptr());
        Ok(())
    })
}
