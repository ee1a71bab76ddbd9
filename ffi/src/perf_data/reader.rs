//! Walking the records of a perf.data.

use core::ffi::c_char;

use ptcorr_core::perf_data::{Attr, Body, Record, Records, Task};

use super::file::Opened;
use super::{PTCORR_PERF_NONE, c_name, export_list, flags_of, offset_within, ptcorr_perf_file, status_for};
use crate::args::{Growable, SizedOut, array};
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_E_STATE, PTCORR_END, ptcorr_status, status_of};

/// `PERF_RECORD_COMM`.
pub const PTCORR_PERF_RECORD_COMM: u32 = 3;
/// `PERF_RECORD_SAMPLE`.
pub const PTCORR_PERF_RECORD_SAMPLE: u32 = 9;
/// `PERF_RECORD_AUX`.
pub const PTCORR_PERF_RECORD_AUX: u32 = 11;
/// `PERF_RECORD_ID_INDEX`.
pub const PTCORR_PERF_RECORD_ID_INDEX: u32 = 69;
/// `PERF_RECORD_AUXTRACE`.
pub const PTCORR_PERF_RECORD_AUXTRACE: u32 = 71;

/// The index in an AUXTRACE record's `values` of the AUX offset of its first byte.
pub const PTCORR_PERF_AUXTRACE_OFFSET: u32 = 0;
/// The index of the host's TSC when it was copied.
pub const PTCORR_PERF_AUXTRACE_REFERENCE: u32 = 1;
/// The index in an AUX record's `values` of the AUX offset of its stretch of trace.
pub const PTCORR_PERF_AUX_OFFSET: u32 = 0;
/// The index of that stretch's length.
pub const PTCORR_PERF_AUX_SIZE: u32 = 1;
/// The index of its `PTCORR_PERF_AUX_FLAG_*` bits.
pub const PTCORR_PERF_AUX_FLAGS: u32 = 2;
/// The index in an MMAP record's `values` of the first address.
pub const PTCORR_PERF_MMAP_ADDRESS: u32 = 0;
/// The index of the mapping's length.
pub const PTCORR_PERF_MMAP_LENGTH: u32 = 1;
/// The index of its offset in the mapped file.
pub const PTCORR_PERF_MMAP_FILE_OFFSET: u32 = 2;
/// The index in a FORK record's `values` of the parent's process.
pub const PTCORR_PERF_FORK_PARENT_PID: u32 = 0;
/// The index of the parent's thread.
pub const PTCORR_PERF_FORK_PARENT_TID: u32 = 1;
/// The index in a LOST or LOST_SAMPLES record's `values` of the count.
pub const PTCORR_PERF_LOST_COUNT: u32 = 0;

/// Trace was lost after the stretch, for want of room.
pub const PTCORR_PERF_AUX_FLAG_TRUNCATED: u64 = 1;
/// The ring is in snapshot mode, and the offset is that of the stretch's end.
pub const PTCORR_PERF_AUX_FLAG_OVERWRITE: u64 = 2;
/// The stretch has gaps.
pub const PTCORR_PERF_AUX_FLAG_PARTIAL: u64 = 4;
/// A CoreSight buffer wrapped, so trace may be missing after the stretch.
pub const PTCORR_PERF_AUX_FLAG_COLLISION: u64 = 8;

/// The record has a time.
pub const PTCORR_PERF_HAS_TIME: u32 = 1;
/// The record's data is the next piece of the file's one zstd stream, which holds further records.
pub const PTCORR_PERF_IS_COMPRESSED: u32 = 2;
/// The record is too short for the fields of its type, which are therefore not filled.
pub const PTCORR_PERF_IS_MALFORMED: u32 = 4;
/// `exec` gave a COMM record's name.
pub const PTCORR_PERF_IS_EXEC: u32 = 8;
/// In a switch record, the thread leaves the CPU.
pub const PTCORR_PERF_IS_SWITCH_OUT: u32 = 16;
/// In a switch record, the thread leaves while it could still run.
pub const PTCORR_PERF_IS_PREEMPTED: u32 = 32;

/// A walk over records. It borrows the bytes that it walks and those of its file, but not the
/// `ptcorr_perf_file`. It may be moved or copied; one thread at a time may use it.
#[repr(C)]
pub struct ptcorr_perf_reader {
    opaque: [u64; 128],
}

pub(crate) struct Reader {
    pub(super) opened: Opened,
    records: Records<'static>,
    /// The record that was given last, and its event.
    pub(super) current: Option<(Record<'static>, Option<Attr>)>,
}

impl Storage for ptcorr_perf_reader {
    type Value = Reader;
    const TAG: [u8; 4] = *b"prdr";
}

/// One record. Numbers that it does not have are `PTCORR_PERF_NONE` if they are a CPU, thread, ring or event,
/// and otherwise 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_record {
    /// Where its header lies.
    pub offset: u64,
    /// `PERF_RECORD_*`.
    pub kind: u32,
    /// The header's `misc`.
    pub misc: u16,
    /// Its size with the header, without any payload.
    pub length: u16,
    /// perf's name for its kind, such as "AUXTRACE", or "".
    pub kind_name: [c_char; 24],
    /// `PTCORR_PERF_HAS_*` and `PTCORR_PERF_IS_*` bits.
    pub flags: u32,
    /// The index of its event.
    pub event: u32,
    /// The event's ID.
    pub id: u64,
    /// perf's time in nanoseconds.
    pub time_ns: u64,
    /// The CPU that made it; for AUXTRACE, the CPU that its ring follows.
    pub cpu: u32,
    /// AUXTRACE: the number of its ring.
    pub queue: u32,
    /// The process that ran.
    pub pid: u32,
    /// The thread that ran; for AUXTRACE, the traced thread.
    pub tid: u32,
    /// The process that COMM, MMAP, FORK, EXIT or ITRACE_START is about, or the other one of a CPU-wide switch.
    pub subject_pid: u32,
    /// The thread, likewise.
    pub subject_tid: u32,
    /// Where its data lies: the trace of AUXTRACE, the name of COMM or MMAP, or compressed bytes.
    pub data_offset: u64,
    /// How much of that data is there.
    pub data_length: u64,
    /// How much more of a payload lies past the end of the records.
    pub missing_bytes: u64,
    /// AUXTRACE: AUX offset, reference TSC. AUX: offset, size, flags. MMAP and MMAP2: address, length, file
    /// offset. FORK: the parent's pid, tid. LOST and LOST_SAMPLES: count. AUX_OUTPUT_HW_ID: hw_id.
    pub values: [u64; 3],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_record {
    const FIRST_SIZE: usize = 136;
}

/// Where one event ID was opened.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_id_entry {
    /// The ID.
    pub id: u64,
    /// The number of its ring.
    pub queue: u32,
    /// Its CPU, or `PTCORR_PERF_NONE`.
    pub cpu: u32,
    /// Its thread, or `PTCORR_PERF_NONE`.
    pub tid: u32,
    /// 0.
    pub reserved: u32,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_id_entry {
    const FIRST_SIZE: usize = 24;
}

impl ptcorr_perf_record {
    fn new(record: &Record<'_>, event: Option<(usize, Attr)>) -> Self {
        let id = event.map(|(_, attr)| record.sample_id(&attr)).unwrap_or_default();
        let mut exported = Self {
            offset: record.offset(),
            kind: record.kind().0,
            misc: record.misc(),
            length: record.raw().len() as u16,
            kind_name: c_name(record.kind().name()),
            flags: flags_of([(id.time.is_some(), PTCORR_PERF_HAS_TIME)]),
            event: event.map_or(PTCORR_PERF_NONE, |(index, _)| index as u32),
            id: id.id.unwrap_or(0),
            time_ns: id.time.unwrap_or(0),
            cpu: id.cpu.unwrap_or(PTCORR_PERF_NONE),
            queue: PTCORR_PERF_NONE,
            pid: id.task.map_or(PTCORR_PERF_NONE, |task| task.pid),
            tid: id.task.map_or(PTCORR_PERF_NONE, |task| task.tid),
            subject_pid: PTCORR_PERF_NONE,
            subject_tid: PTCORR_PERF_NONE,
            missing_bytes: record.missing(),
            ..Self::default()
        };
        let data = match record.body() {
            Ok(body) => exported.fill(body),
            Err(_) => {
                exported.flags |= PTCORR_PERF_IS_MALFORMED;
                None
            }
        };
        // A payload follows its record directly, so one sum places both.
        let data = data.unwrap_or(record.payload());
        exported.data_offset = offset_within(data, record.raw(), record.offset());
        exported.data_length = data.len() as u64;
        exported
    }

    /// Fills the fields of the record's own type, and gives any data inside it.
    fn fill<'a>(&mut self, body: Body<'a>) -> Option<&'a [u8]> {
        let (mut subject, mut data) = (None, None);
        match body {
            Body::Mmap(map) => {
                (subject, data) = (Some(map.task), Some(map.name));
                self.values = [map.address, map.length, map.file_offset];
            }
            Body::Comm(comm) => {
                (subject, data) = (Some(comm.task), Some(comm.name));
                self.flags |= flags_of([(comm.exec, PTCORR_PERF_IS_EXEC)]);
            }
            Body::Fork { task, parent } => {
                (subject, self.values) = (Some(task), [parent.pid.into(), parent.tid.into(), 0]);
            }
            Body::Exit(task) | Body::ItraceStart(task) => subject = Some(task),
            Body::Switch(switch) => {
                subject = switch.other;
                self.flags |= flags_of([
                    (switch.out, PTCORR_PERF_IS_SWITCH_OUT),
                    (switch.preempted, PTCORR_PERF_IS_PREEMPTED),
                ]);
            }
            Body::Lost(count) => self.values = [count, 0, 0],
            Body::HardwareId(id) => self.values = [id.0, 0, 0],
            Body::Aux(aux) => self.values = [aux.offset, aux.size, aux.flags.bits()],
            Body::Auxtrace(buffer) => {
                (self.queue, self.values) = (buffer.queue, [buffer.offset, buffer.reference, 0]);
                self.cpu = buffer.cpu.unwrap_or(PTCORR_PERF_NONE);
                self.tid = buffer.tid.unwrap_or(PTCORR_PERF_NONE);
            }
            Body::Compressed(bytes) => {
                (data, self.flags) = (Some(bytes), self.flags | PTCORR_PERF_IS_COMPRESSED)
            }
            _ => {}
        }
        if let Some(Task { pid, tid }) = subject {
            (self.subject_pid, self.subject_tid) = (pid, tid);
        }
        data
    }
}

/// Starts a walk over the file's records. Their offsets are file offsets.
///
/// Returns `PTCORR_OK`. Borrows what `file` borrows; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_init(
    reader: *mut ptcorr_perf_reader,
    reader_size: usize,
    file: *const ptcorr_perf_file,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let opened = state::get(file)?.clone();
        state::init(reader, reader_size, Reader { records: opened.file.records(), opened, current: None })
    })
}

/// Starts a walk over bare records that belong to `file`: a `data.N` of its folder, or what its compressed
/// records expand to. Their offsets count from `bytes`.
///
/// Returns `PTCORR_OK`. Borrows `bytes`, and what `file` borrows; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_init_bare(
    reader: *mut ptcorr_perf_reader,
    reader_size: usize,
    file: *const ptcorr_perf_file,
    bytes: *const u8,
    length: usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let opened = state::get(file)?.clone();
        let records = Records::new(array(bytes, length)?, opened.file.byte_order(), 0);
        state::init(reader, reader_size, Reader { records, opened, current: None })
    })
}

/// Gives the next record, in file order. Finding its event takes time in proportion to the number of event IDs.
///
/// Returns `PTCORR_OK`; `PTCORR_END`; `PTCORR_NEED_MORE` if the bytes end inside a record; or
/// `PTCORR_E_FORMAT` if no record starts here. With the last two only `record->offset` is of use, and the walk
/// is over. Borrows nothing more; needs sole use of `reader`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_next(
    reader: *mut ptcorr_perf_reader,
    record: *mut ptcorr_perf_record,
    record_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (reader, out) = unsafe { (state::get_mut(reader)?, SizedOut::one(record, record_size)?) };
        reader.current = None;
        let record = reader.records.next().ok_or(PTCORR_END)?.map_err(|error| {
            out.set(ptcorr_perf_record { offset: error.offset, ..ptcorr_perf_record::default() });
            status_for(error)
        })?;
        let event = reader.opened.file.event_of(&record).map(|(index, event)| (index, event.attr));
        out.set(ptcorr_perf_record::new(&record, event));
        reader.current = Some((record, event.map(|(_, attr)| attr)));
        Ok(())
    })
}

/// Gives the entries of the ID_INDEX record that was read last: up to `capacity` of them, and their full number
/// in `count`.
///
/// Returns `PTCORR_OK`; `PTCORR_ABSENT` after another kind of record; `PTCORR_E_FORMAT`; or `PTCORR_E_STATE`
/// with no record at hand. Borrows nothing more; no other thread may advance `reader` meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_get_id_index(
    reader: *const ptcorr_perf_reader,
    entries: *mut ptcorr_perf_id_entry,
    entry_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let (record, _) = state::get(reader)?.current.ok_or(PTCORR_E_STATE)?;
        let Body::IdIndex(index) = record.body().map_err(status_for)? else { return Err(PTCORR_ABSENT) };
        let exported = index.map(|entry| ptcorr_perf_id_entry {
            id: entry.id,
            queue: entry.queue,
            cpu: entry.cpu.unwrap_or(PTCORR_PERF_NONE),
            tid: entry.tid.unwrap_or(PTCORR_PERF_NONE),
            reserved: 0,
        });
        export_list(exported, entries, entry_size, capacity, count)
    })
}
