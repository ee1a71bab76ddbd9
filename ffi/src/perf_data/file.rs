//! A perf.data's header, events and features.

use ptcorr_core::perf_data::{Arch, ByteOrder, Completeness, Event, Feature, File, TimeConv};

use super::{export_list, flags_of, offset_within, status_for};
use crate::args::{Growable, Out, SizedOut, array};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, ptcorr_status, status_of};

/// A big-endian machine wrote the file.
pub const PTCORR_PERF_FILE_BIG_ENDIAN: u32 = 1;
/// The file is in pipe form, which does not say how long it is.
pub const PTCORR_PERF_FILE_PIPE: u32 = 2;
/// The recorder was killed: records run to the end of the file, and there are no features.
pub const PTCORR_PERF_FILE_UNFINISHED: u32 = 4;
/// The file is cut short, in its records or its features.
pub const PTCORR_PERF_FILE_CUT: u32 = 8;

/// A perf.data in memory. It borrows the bytes; it may be moved or copied, and shared between threads.
#[repr(C)]
pub struct ptcorr_perf_file {
    opaque: [u64; 64],
}

#[derive(Clone)]
pub(crate) struct Opened {
    pub(super) bytes: &'static [u8],
    pub(super) file: File<'static>,
    pub(super) time_conv: Option<TimeConv>,
    pub(super) arch: Option<Arch>,
}

impl Storage for ptcorr_perf_file {
    type Value = Opened;
    const TAG: [u8; 4] = *b"pfil";
}

/// The form of a perf.data.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_header {
    /// `PTCORR_PERF_FILE_*` bits.
    pub flags: u32,
    /// How many events it has.
    pub event_count: u32,
    /// How many bytes of records a cut file lacks.
    pub missing_bytes: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_header {
    const FIRST_SIZE: usize = 16;
}

/// A `perf_event_attr` of any size and byte order. Fields that its writer did not know are 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_event {
    /// `type`: the PMU.
    pub pmu_type: u32,
    /// The attr's size in the recording.
    pub attr_size: u32,
    /// `config`, then `config1` to `config4`.
    pub config: [u64; 5],
    /// The period or frequency.
    pub period: u64,
    /// `PERF_SAMPLE_*` bits.
    pub sample_type: u64,
    /// `PERF_FORMAT_*` bits.
    pub read_format: u64,
    /// The one-bit fields, numbered as on a little-endian machine, without `precise_ip`.
    pub flags: u64,
    /// `PERF_SAMPLE_BRANCH_*` bits.
    pub branch_sample_type: u64,
    /// Which user-mode registers are sampled.
    pub sample_regs_user: u64,
    /// Which registers are sampled at the interrupt.
    pub sample_regs_intr: u64,
    /// How many bytes of user stack are sampled.
    pub sample_stack_user: u32,
    /// How many bytes of AUX trace a sample takes.
    pub aux_sample_size: u32,
    /// The clock, if `use_clockid` is set.
    pub clockid: i32,
    /// How little skid was asked for, 0 to 3.
    pub precise_ip: u32,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_event {
    const FIRST_SIZE: usize = 120;
}

/// Where a feature section lies in the file.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_feature {
    /// The offset of its contents.
    pub offset: u64,
    /// Their length.
    pub length: u64,
    /// For a feature that is a string, such as the host's name: the offset of the text.
    pub text_offset: u64,
    /// The text's length, without any NUL. It may hold any other bytes.
    pub text_length: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_feature {
    const FIRST_SIZE: usize = 32;
}

/// Opens a perf.data, in file or pipe form. It may walk the record headers, but reads no trace.
///
/// Returns `PTCORR_OK`; `PTCORR_NEED_MORE` if the bytes end inside the header; `PTCORR_E_FORMAT`; or
/// `PTCORR_E_UNSUPPORTED` for the obsolete format or too many events. With those three, `fault_offset`, which
/// may be null, gets the place. Borrows `bytes` while `file` or a reader of it is in use; only payloads may
/// change in that time, and not during a call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_init(
    file: *mut ptcorr_perf_file,
    file_size: usize,
    bytes: *const u8,
    length: usize,
    fault_offset: *mut u64,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let fault_offset = (!fault_offset.is_null()).then(|| Out::new(fault_offset)).transpose()?;
        let bytes = array(bytes, length)?;
        let parsed = File::parse(bytes).map_err(|error| {
            if let Some(fault_offset) = fault_offset {
                fault_offset.set(error.offset);
            }
            status_for(error)
        })?;
        let arch = parsed.feature(Feature::ARCH).and_then(|arch| Arch::parse(arch.text()?));
        state::init(file, file_size, Opened { bytes, time_conv: parsed.time_conv(), arch, file: parsed })
    })
}

/// Gives the file's form. Returns `PTCORR_OK`. Borrows nothing more; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_get_header(
    file: *const ptcorr_perf_file,
    header: *mut ptcorr_perf_header,
    header_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (Opened { file, .. }, out) = unsafe { (state::get(file)?, SizedOut::one(header, header_size)?) };
        let (form, missing_bytes) = match file.completeness() {
            Completeness::Pipe => (PTCORR_PERF_FILE_PIPE, 0),
            Completeness::Unfinished => (PTCORR_PERF_FILE_UNFINISHED, 0),
            Completeness::RecordsCut(bytes) => (PTCORR_PERF_FILE_CUT, bytes),
            Completeness::FeaturesCut => (PTCORR_PERF_FILE_CUT, 0),
            _ => (0, 0),
        };
        let flags = form | flags_of([(file.byte_order() == ByteOrder::Big, PTCORR_PERF_FILE_BIG_ENDIAN)]);
        out.set(ptcorr_perf_header { flags, event_count: file.events().count() as u32, missing_bytes });
        Ok(())
    })
}

/// Gives the event with this index.
///
/// Returns `PTCORR_OK`, or `PTCORR_ABSENT` past the last. Borrows nothing more; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_get_event(
    file: *const ptcorr_perf_file,
    index: u32,
    event: *mut ptcorr_perf_event,
    event_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (opened, out) = unsafe { (state::get(file)?, SizedOut::one(event, event_size)?) };
        let Event { attr, .. } = opened.file.events().nth(index as usize).ok_or(PTCORR_ABSENT)?;
        let [config1, config2, config3, config4] = attr.more_config;
        out.set(ptcorr_perf_event {
            pmu_type: attr.pmu_type,
            attr_size: attr.size,
            config: [attr.config, config1, config2, config3, config4],
            period: attr.period,
            sample_type: attr.sample_type.bits(),
            read_format: attr.read_format,
            flags: attr.flags.bits(),
            branch_sample_type: attr.branch_sample_type,
            sample_regs_user: attr.sample_regs_user,
            sample_regs_intr: attr.sample_regs_intr,
            sample_stack_user: attr.sample_stack_user,
            aux_sample_size: attr.aux_sample_size,
            clockid: attr.clockid,
            precise_ip: attr.precise_ip.into(),
        });
        Ok(())
    })
}

/// Gives the IDs of the event with this index: up to `capacity` of them, and their full number in `count`.
///
/// Returns `PTCORR_OK`, or `PTCORR_ABSENT` past the last event. Borrows nothing more; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_get_event_ids(
    file: *const ptcorr_perf_file,
    index: u32,
    ids: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let event = state::get(file)?.file.events().nth(index as usize).ok_or(PTCORR_ABSENT)?;
        export_list(event.ids, ids, size_of::<u64>(), capacity, count)
    })
}

/// Finds a feature section by perf's number, such as 3 for the host's name or 6 for the architecture.
///
/// Returns `PTCORR_OK` or `PTCORR_ABSENT`. Borrows nothing more; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_get_feature(
    file: *const ptcorr_perf_file,
    id: u32,
    feature: *mut ptcorr_perf_feature,
    feature_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (opened, out) = unsafe { (state::get(file)?, SizedOut::one(feature, feature_size)?) };
        let feature = opened.file.feature(id).ok_or(PTCORR_ABSENT)?;
        let (contents, text) = (feature.bytes(), feature.text().unwrap_or_default());
        out.set(ptcorr_perf_feature {
            offset: offset_within(contents, opened.bytes, 0),
            length: contents.len() as u64,
            text_offset: offset_within(text, opened.bytes, 0),
            text_length: text.len() as u64,
        });
        Ok(())
    })
}

/// Converts a TSC value to perf's time in nanoseconds.
///
/// Returns `PTCORR_OK`, or `PTCORR_ABSENT` if the recording does not say how. Borrows nothing more; any thread
/// may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_tsc_to_ns(
    file: *const ptcorr_perf_file,
    tsc: u64,
    ns: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (opened, out) = unsafe { (state::get(file)?, Out::new(ns)?) };
        out.set(opened.time_conv.ok_or(PTCORR_ABSENT)?.to_ns(tsc));
        Ok(())
    })
}

/// Converts perf's time in nanoseconds to a TSC value, rounding down.
///
/// Returns `PTCORR_OK`, or `PTCORR_ABSENT` if the recording does not say how. Borrows nothing more; any thread
/// may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_file_ns_to_tsc(
    file: *const ptcorr_perf_file,
    ns: u64,
    tsc: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (opened, out) = unsafe { (state::get(file)?, Out::new(tsc)?) };
        out.set(opened.time_conv.ok_or(PTCORR_ABSENT)?.to_tsc(ns));
        Ok(())
    })
}
