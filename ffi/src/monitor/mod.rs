//! A hypervisor's monitor: from raw trace to VM events in host time, with running totals.

use ptcorr_core::correlate::live::{self, VmcsEntry};
use ptcorr_core::monitor::{ExitNote, ExitNotes, Monitor, Tally, VcpuTotals};
use ptcorr_core::vmx::Event;

use crate::args::{Growable, SizedOut, array_mut, read_sized};
use crate::config::{ptcorr_config, read_config};
use crate::live::{ptcorr_live_counts, ptcorr_vmcs_entry};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_E_TABLE_FULL, ptcorr_status, status_of};
use crate::vmx::{EventBatch, ptcorr_vmx_event};

/// The length of `ptcorr_vcpu_totals.latencies`.
pub const PTCORR_LATENCY_BUCKETS: usize = 40;
/// The length of `ptcorr_vcpu_totals.exits_by_reason`.
pub const PTCORR_EXIT_REASONS: usize = 96;

/// What one vCPU has done since its first event. Times are host TSC ticks. This struct never grows.
///
/// Zero the table before its first use, and read it between calls. An entry with no entries and no exits is free.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_vcpu_totals {
    /// Bits 51:12 of its VMCS's address.
    pub vmcs: u64,
    /// VM entries.
    pub entries: u64,
    /// VM exits.
    pub exits: u64,
    /// Time in the guest, over the stays that have a time at both ends and no gap.
    pub guest_ticks: u64,
    /// The sum of the latencies.
    pub latency_ticks: u64,
    /// The longest of them.
    pub longest_latency: u64,
    /// Index `n` counts the latencies of `n` bits; the last also counts longer ones. A latency runs from an exit
    /// to the next entry. It is not measured across a gap or the load of a VMCS, since the vCPU may have run elsewhere.
    pub latencies: [u64; PTCORR_LATENCY_BUCKETS],
    /// Exits by their basic reason. Those with no known reason, or a larger one, count only in `exits`.
    pub exits_by_reason: [u64; PTCORR_EXIT_REASONS],
}

/// Room for what `ptcorr_monitor_note_exit` is told of one exit. Zero it before its first use.
#[repr(C)]
pub struct ptcorr_exit_note {
    opaque: [u64; 4],
}

const _: () = {
    assert!(size_of::<VcpuTotals>() == size_of::<ptcorr_vcpu_totals>());
    assert!(VcpuTotals::LATENCY_BUCKETS == PTCORR_LATENCY_BUCKETS);
    assert!(size_of::<ExitNote>() <= size_of::<ptcorr_exit_note>());
};

/// The tables that a monitor borrows for as long as it is used. Any may be left out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_monitor_tables {
    /// `sizeof(ptcorr_monitor_tables)`.
    pub size: u32,
    /// Zero.
    pub reserved: u32,
    /// The vCPUs' clocks, given with `ptcorr_vmcs_table_give` or learned. Monitors may share it, taking turns.
    pub clocks: *mut ptcorr_vmcs_entry,
    /// Its length.
    pub clocks_len: usize,
    /// The vCPUs' running totals. Monitors may share it, taking turns.
    pub totals: *mut ptcorr_vcpu_totals,
    /// Its length.
    pub totals_len: usize,
    /// This monitor's own: room for the exits that happen between two feeds.
    pub notes: *mut ptcorr_exit_note,
    /// Its length.
    pub notes_len: usize,
}

// SAFETY: integers and pointers, laid out without padding; a pointer may be null.
unsafe impl Growable for ptcorr_monitor_tables {
    const FIRST_SIZE: usize = 8 + 6 * size_of::<usize>();
}

impl ptcorr_monitor_tables {
    /// The caller vouches that nothing else uses the two shared tables for as long as the results are.
    unsafe fn shared<'a>(&self) -> Result<(&'a mut [VmcsEntry], &'a mut [VcpuTotals]), ptcorr_status> {
        // SAFETY: as above; both types are only integers, so any bytes are valid.
        unsafe {
            Ok((
                array_mut(self.clocks.cast(), self.clocks_len)?,
                array_mut(self.totals.cast(), self.totals_len)?,
            ))
        }
    }
}

/// Follows one CPU's raw stream. It borrows its tables, and may be moved.
#[repr(C)]
pub struct ptcorr_monitor {
    opaque: [u64; 320],
}

pub(crate) struct MonitorWithTables {
    monitor: Monitor,
    tally: Tally,
    notes: ExitNotes<'static>,
    tables: ptcorr_monitor_tables,
    /// Events whose vCPU found no room among the totals.
    untallied: u64,
}

impl Storage for ptcorr_monitor {
    type Value = MonitorWithTables;
    const TAG: [u8; 4] = *b"moni";
}

/// Starts a monitor at stream offset 0. `monitor_size` is `sizeof *monitor`.
///
/// Each later call needs `monitor` and its tables to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_init(
    monitor: *mut ptcorr_monitor,
    monitor_size: usize,
    config: *const ptcorr_config,
    tables: *const ptcorr_monitor_tables,
) -> ptcorr_status {
    // SAFETY: the caller vouches for each pointer, and for the tables while the monitor is used.
    status_of(|| unsafe {
        let (config, tables) = (read_config(config)?, read_sized(tables)?);
        tables.shared()?;
        let notes = ExitNotes::new(array_mut(tables.notes.cast(), tables.notes_len)?);
        state::init_with(monitor, monitor_size, || MonitorWithTables {
            monitor: Monitor::new(&config),
            tally: Tally::default(),
            notes,
            tables,
            untallied: 0,
        })
    })
}

/// Takes the next bytes of the raw stream, cut anywhere, and writes the events that they complete.
///
/// An event's `tsc` is host time. After a stamp that cannot be solved, events lack `PTCORR_VMX_HAS_TSC` until one
/// that can. Each entry and exit is added to the totals. The arguments and results are those of
/// `ptcorr_vmx_tracker_feed`: after `PTCORR_AGAIN`, call again with the rest, even if none is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_feed(
    monitor: *mut ptcorr_monitor,
    bytes: *const u8,
    len: usize,
    consumed: *mut usize,
    events: *mut ptcorr_vmx_event,
    event_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for each pointer, and for sole use of the monitor and its tables.
    status_of(|| unsafe {
        let MonitorWithTables { monitor, tally, notes, tables, untallied } = state::get_mut(monitor)?;
        let (clocks, totals) = tables.shared()?;
        EventBatch::new(consumed, events, event_size, capacity, count)?.fill(bytes, len, |input| {
            let mut event: Event = monitor.next_event(clocks, input)?;
            notes.explain(&mut event);
            *untallied += u64::from(!totals.is_empty() && tally.add(totals, &event).is_err());
            Some(event)
        })
    })
}

/// Tells why the CPU's latest exit happened, for CPUs without Event Trace. `tsc` is read in the exit's handler.
///
/// Note every exit, before its trace is fed. An exit gets the first note from its time on. One whose note was
/// overwritten, or cannot be told from its neighbours', gets no reason. Returns `PTCORR_E_TABLE_FULL` if the
/// monitor was given no room for notes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_note_exit(
    monitor: *mut ptcorr_monitor,
    tsc: u64,
    vmcs: u64,
    reason: u32,
    qualification: u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for sole use of the monitor.
        let state = unsafe { state::get_mut(monitor) }?;
        state.notes.push(ExitNote { tsc, vmcs, qualification, reason });
        if state.tables.notes_len == 0 { Err(PTCORR_E_TABLE_FULL) } else { Ok(()) }
    })
}

/// Frees a vCPU's clock and totals, so that the next user of its VMCS page is a new vCPU.
///
/// First feed the trace of every CPU that shares the tables, up to the vCPU's last exit. Returns
/// `PTCORR_ABSENT` if neither table knew it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_forget(monitor: *mut ptcorr_monitor, vmcs: u64) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for sole use of the monitor and its tables.
        let (clocks, totals) = unsafe { state::get_mut(monitor)?.tables.shared() }?;
        if live::forget(clocks, vmcs) | VcpuTotals::forget(totals, vmcs) {
            Ok(())
        } else {
            Err(PTCORR_ABSENT)
        }
    })
}

/// As `ptcorr_live_set_reference`. It also supplies the top byte that TSC packets lack, as `start_tsc` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_set_reference(
    monitor: *mut ptcorr_monitor,
    tsc: u64,
) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the monitor.
    status_of(|| unsafe { state::get_mut(monitor) }.map(|state| state.monitor.set_reference(tsc)))
}

/// Says that the next bytes do not continue the last. The next feed reports the loss and seeks a PSB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_mark_loss(monitor: *mut ptcorr_monitor) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the monitor.
    status_of(|| unsafe { state::get_mut(monitor) }.map(|state| state.monitor.mark_loss()))
}

/// Ends the stream. A last feed, of no bytes, then gives the events that still waited for a later packet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_finish(monitor: *mut ptcorr_monitor) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the monitor.
    status_of(|| unsafe { state::get_mut(monitor) }.map(|state| state.monitor.finish()))
}

/// Gives what became of the stamps so far, as if they had been rewritten. `settled` is the bytes fed, and
/// `table_full` also counts the events that found no room among the totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_monitor_get_counts(
    monitor: *const ptcorr_monitor,
    counts: *mut ptcorr_live_counts,
    counts_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (state, out) = unsafe { (state::get(monitor)?, SizedOut::one(counts, counts_size)?) };
        let mut counts = ptcorr_live_counts::export(state.monitor.offset(), state.monitor.counts());
        counts.table_full += state.untallied;
        out.set(counts);
        Ok(())
    })
}
