//! How a perf.data's AUX trace was set up.

use ptcorr_core::perf_data::{AuxtraceInfo, CpuModel, EtmKind, EtmSource, Feature};

use super::{export_list, flags_of, offset_within, ptcorr_perf_file};
use crate::args::{Growable, SizedOut};
use crate::state;
use crate::status::{PTCORR_ABSENT, PTCORR_E_FORMAT, ptcorr_status, status_of};

/// Buffers are snapshots, which may overlap.
pub const PTCORR_PERF_TRACE_SNAPSHOT: u32 = 0x1;
/// There is a ring for each CPU, not for each thread.
pub const PTCORR_PERF_TRACE_PER_CPU: u32 = 0x2;
/// TSC packets are on.
pub const PTCORR_PERF_TRACE_TSC: u32 = 0x4;
/// MTC and TMA packets are on.
pub const PTCORR_PERF_TRACE_MTC: u32 = 0x8;
/// CYC packets are on.
pub const PTCORR_PERF_TRACE_CYC: u32 = 0x10;
/// Branches are traced.
pub const PTCORR_PERF_TRACE_BRANCH: u32 = 0x20;
/// Event Trace is on.
pub const PTCORR_PERF_TRACE_EVENTS: u32 = 0x40;
/// User mode is not traced.
pub const PTCORR_PERF_TRACE_EXCLUDE_USER: u32 = 0x80;
/// Kernel mode is not traced.
pub const PTCORR_PERF_TRACE_EXCLUDE_KERNEL: u32 = 0x100;
/// The event asked to leave out guests.
pub const PTCORR_PERF_TRACE_EXCLUDE_GUEST: u32 = 0x200;
/// Address filters are set.
pub const PTCORR_PERF_TRACE_FILTERED: u32 = 0x400;

/// An ETMv3 or PTM source.
pub const PTCORR_PERF_ETM3: u32 = 1;
/// An ETMv4 source.
pub const PTCORR_PERF_ETM4: u32 = 2;
/// An ETE source.
pub const PTCORR_PERF_ETE: u32 = 3;

/// The set-up of an Intel PT recording. What it does not say is 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_pt {
    /// `PTCORR_PERF_TRACE_*` bits.
    pub flags: u32,
    /// An MTC comes every 2 to this power ticks of the crystal clock.
    pub mtc_period: u32,
    /// A PSB comes about every 2 KiB times 2 to this power.
    pub psb_period: u32,
    /// TSC ticks in `tsc_ctc_denominator` ticks of the crystal clock.
    pub tsc_ctc_numerator: u32,
    /// See `tsc_ctc_numerator`.
    pub tsc_ctc_denominator: u32,
    /// The TSC's frequency in bus clocks.
    pub max_non_turbo_ratio: u32,
    /// The processor's family.
    pub cpu_family: u16,
    /// The processor's model.
    pub cpu_model: u16,
    /// The processor's stepping.
    pub cpu_stepping: u32,
    /// The file offset of the address filters' text.
    pub filter_offset: u64,
    /// That text's length.
    pub filter_length: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_pt {
    const FIRST_SIZE: usize = 48;
}

/// One CPU's CoreSight source.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_etm {
    /// `PTCORR_PERF_ETM3`, `PTCORR_PERF_ETM4` or `PTCORR_PERF_ETE`.
    pub kind: u32,
    /// `PTCORR_PERF_TRACE_SNAPSHOT` or 0.
    pub flags: u32,
    /// The CPU.
    pub cpu: u32,
    /// Its ID in formatter frames, unless an AUX_OUTPUT_HW_ID record for this CPU gives another.
    pub trace_id: u16,
    /// How many of `registers` are filled.
    pub register_count: u16,
    /// Its registers in perf's order, starting with the configuration and the trace ID.
    pub registers: [u64; 12],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_etm {
    const FIRST_SIZE: usize = 112;
}

/// Gives the Intel PT set-up.
///
/// Returns `PTCORR_OK`; `PTCORR_ABSENT` if the recording is not of Intel PT; or `PTCORR_E_FORMAT` if it lacks
/// the PT event. Borrows nothing more; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_get_pt(
    file: *const ptcorr_perf_file,
    pt: *mut ptcorr_perf_pt,
    pt_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (opened, out) = unsafe { (state::get(file)?, SizedOut::one(pt, pt_size)?) };
        let Some(AuxtraceInfo::IntelPt(info)) = opened.file.auxtrace_info() else {
            return Err(PTCORR_ABSENT);
        };
        let config = info.config(opened.file.events()).ok_or(PTCORR_E_FORMAT)?;
        let cpu = opened.file.feature(Feature::CPUID).and_then(|cpuid| CpuModel::parse(cpuid.text()?));
        let (tsc_ctc_numerator, tsc_ctc_denominator) = config.tsc_ctc_ratio.unwrap_or_default();
        out.set(ptcorr_perf_pt {
            flags: flags_of([
                (config.snapshot, PTCORR_PERF_TRACE_SNAPSHOT),
                (config.per_cpu, PTCORR_PERF_TRACE_PER_CPU),
                (config.tsc, PTCORR_PERF_TRACE_TSC),
                (config.mtc, PTCORR_PERF_TRACE_MTC),
                (config.cyc, PTCORR_PERF_TRACE_CYC),
                (config.branch, PTCORR_PERF_TRACE_BRANCH),
                (config.event_trace, PTCORR_PERF_TRACE_EVENTS),
                (config.exclude_user, PTCORR_PERF_TRACE_EXCLUDE_USER),
                (config.exclude_kernel, PTCORR_PERF_TRACE_EXCLUDE_KERNEL),
                (config.exclude_guest, PTCORR_PERF_TRACE_EXCLUDE_GUEST),
                (config.filtered, PTCORR_PERF_TRACE_FILTERED),
            ]),
            mtc_period: config.mtc_period.into(),
            psb_period: config.psb_period.into(),
            tsc_ctc_numerator,
            tsc_ctc_denominator,
            max_non_turbo_ratio: config.max_non_turbo_ratio.into(),
            cpu_family: cpu.map_or(0, |cpu| cpu.family),
            cpu_model: cpu.map_or(0, |cpu| cpu.model.into()),
            cpu_stepping: cpu.map_or(0, |cpu| cpu.stepping.into()),
            filter_offset: offset_within(info.filter(), opened.bytes, 0),
            filter_length: info.filter().len() as u64,
        });
        Ok(())
    })
}

fn export_source(source: EtmSource<'_>, snapshot: bool) -> ptcorr_perf_etm {
    let mut registers = [0; 12];
    let register_count = source.registers.len().min(registers.len()) as u16;
    for (slot, value) in registers.iter_mut().zip(source.registers) {
        *slot = value;
    }
    let kind = match source.kind {
        EtmKind::Etm3 => PTCORR_PERF_ETM3,
        EtmKind::Etm4 => PTCORR_PERF_ETM4,
        EtmKind::Ete => PTCORR_PERF_ETE,
        _ => 0,
    };
    let flags = flags_of([(snapshot, PTCORR_PERF_TRACE_SNAPSHOT)]);
    ptcorr_perf_etm {
        kind,
        flags,
        cpu: source.cpu,
        trace_id: source.trace_id.into(),
        register_count,
        registers,
    }
}

/// Gives the CoreSight sources: up to `capacity` of them, and their full number in `count`.
///
/// Returns `PTCORR_OK`, or `PTCORR_ABSENT` if the recording is not of CoreSight. Borrows nothing more; any
/// thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_get_etms(
    file: *const ptcorr_perf_file,
    sources: *mut ptcorr_perf_etm,
    source_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let Some(AuxtraceInfo::CoreSight(info)) = state::get(file)?.file.auxtrace_info() else {
            return Err(PTCORR_ABSENT);
        };
        let exported = info.sources().map(|source| export_source(source, info.snapshot));
        export_list(exported, sources, source_size, capacity, count)
    })
}
