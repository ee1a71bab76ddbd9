//! The fields of the sample that a reader gave last.

use core::ffi::c_char;

use ptcorr_core::perf_data::{Record, RecordKind, Sample};

use super::reader::Reader;
use super::{c_name, export_list, flags_of, offset_within, ptcorr_perf_reader, status_for};
use crate::args::{Growable, SizedOut};
use crate::state;
use crate::status::{
    PTCORR_ABSENT, PTCORR_E_FORMAT, PTCORR_E_RANGE, PTCORR_E_STATE, ptcorr_status, status_of,
};

/// The user-mode registers of a sample.
pub const PTCORR_PERF_REGS_USER: u32 = 1;
/// The registers at the interrupt or, for a precise event, at the sampled instruction.
pub const PTCORR_PERF_REGS_INTR: u32 = 2;

/// The branch's target was mispredicted.
pub const PTCORR_PERF_BRANCH_MISPREDICTED: u32 = 1;
/// The branch's target was predicted.
pub const PTCORR_PERF_BRANCH_PREDICTED: u32 = 2;
/// The branch ran in a transaction.
pub const PTCORR_PERF_BRANCH_IN_TRANSACTION: u32 = 4;
/// The branch aborted a transaction.
pub const PTCORR_PERF_BRANCH_ABORT: u32 = 8;

/// What a sample holds besides the fields of `ptcorr_perf_record`. Those that its event does not select are 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_sample {
    /// The event's `PERF_SAMPLE_*` bits.
    pub sample_type: u64,
    /// The instruction pointer.
    pub ip: u64,
    /// A data address.
    pub address: u64,
    /// The ID of the event itself, where it is inherited.
    pub stream_id: u64,
    /// How many events the sample stands for.
    pub period: u64,
    /// Nanoseconds for which the event was enabled.
    pub time_enabled: u64,
    /// Nanoseconds for which it counted.
    pub time_running: u64,
    /// The hardware's index of the latest branch.
    pub branch_hardware_index: u64,
    /// A cost. With `PERF_SAMPLE_WEIGHT_STRUCT` it is three, in bits 0-31, 32-47 and 48-63.
    pub weight: u64,
    /// `perf_mem_data_src`.
    pub data_source: u64,
    /// Why a transaction aborted.
    pub transaction: u64,
    /// The physical data address.
    pub physical_address: u64,
    /// The cgroup's ID.
    pub cgroup: u64,
    /// The size of the data address's page.
    pub data_page_size: u64,
    /// The size of the instruction's page.
    pub code_page_size: u64,
    /// Where its raw data lies.
    pub raw_offset: u64,
    /// The raw data's length.
    pub raw_length: u64,
    /// Where its copy of the user stack lies.
    pub user_stack_offset: u64,
    /// How much of the stack was copied.
    pub user_stack_length: u64,
    /// Where its AUX trace lies.
    pub aux_offset: u64,
    /// The trace's length.
    pub aux_length: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_sample {
    const FIRST_SIZE: usize = 168;
}

/// One sampled register.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_register {
    /// Its value.
    pub value: u64,
    /// Its bit in the event's mask of registers.
    pub number: u32,
    /// 1 if 32-bit code ran, 2 for 64-bit code.
    pub abi: u32,
    /// Its name on x86 or arm64, such as "AX" or "x0"; "" if the recording's architecture is not known.
    pub name: [c_char; 16],
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_register {
    const FIRST_SIZE: usize = 32;
}

/// One entry of a sample's branch stack.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_branch {
    /// Its source.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// Packed counts of events since the branch before, or 0.
    pub counters: u64,
    /// `PTCORR_PERF_BRANCH_*` bits.
    pub flags: u32,
    /// Cycles since the branch before, or 0.
    pub cycles: u16,
    /// `PERF_BR_*`.
    pub kind: u16,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_branch {
    const FIRST_SIZE: usize = 32;
}

/// One counter value of a sample.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_perf_counter {
    /// The count.
    pub value: u64,
    /// The event's ID, or 0.
    pub id: u64,
    /// How many of its samples were lost, or 0.
    pub lost: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_perf_counter {
    const FIRST_SIZE: usize = 24;
}

impl Reader {
    /// The current record as a sample, with its event's sample type.
    fn sample(&self) -> Result<(Record<'static>, Sample<'static>, u64), ptcorr_status> {
        let (record, attr) = self.current.ok_or(PTCORR_E_STATE)?;
        if record.kind() != RecordKind::SAMPLE {
            return Err(PTCORR_ABSENT);
        }
        let attr = attr.ok_or(PTCORR_E_FORMAT)?;
        Ok((record, record.sample(&attr).map_err(status_for)?, attr.sample_type.bits()))
    }
}

/// Decodes the SAMPLE record that was read last.
///
/// Returns `PTCORR_OK`; `PTCORR_ABSENT` after another kind of record; `PTCORR_E_FORMAT` if it is too short or
/// of no known event; or `PTCORR_E_STATE` with no record at hand. Borrows nothing more; no other thread may
/// advance `reader` meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_get_sample(
    reader: *const ptcorr_perf_reader,
    sample: *mut ptcorr_perf_sample,
    sample_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointers.
        let (reader, out) = unsafe { (state::get(reader)?, SizedOut::one(sample, sample_size)?) };
        let (record, sample, sample_type) = reader.sample()?;
        let [(raw_offset, raw_length), (user_stack_offset, user_stack_length), (aux_offset, aux_length)] =
            [sample.raw, sample.user_stack, sample.aux.map(|(_, trace)| trace)].map(|data| {
                let data = data.unwrap_or_default();
                (offset_within(data, record.raw(), record.offset()), data.len() as u64)
            });
        out.set(ptcorr_perf_sample {
            sample_type,
            ip: sample.ip.unwrap_or(0),
            address: sample.address.unwrap_or(0),
            stream_id: sample.id.stream_id.unwrap_or(0),
            period: sample.period.unwrap_or(0),
            time_enabled: sample.counters.as_ref().and_then(|it| it.time_enabled).unwrap_or(0),
            time_running: sample.counters.as_ref().and_then(|it| it.time_running).unwrap_or(0),
            branch_hardware_index: sample.branches.and_then(|it| it.hardware_index).unwrap_or(0),
            weight: sample.weight.unwrap_or(0),
            data_source: sample.data_source.unwrap_or(0),
            transaction: sample.transaction.unwrap_or(0),
            physical_address: sample.physical_address.unwrap_or(0),
            cgroup: sample.cgroup.unwrap_or(0),
            data_page_size: sample.data_page_size.unwrap_or(0),
            code_page_size: sample.code_page_size.unwrap_or(0),
            raw_offset,
            raw_length,
            user_stack_offset,
            user_stack_length,
            aux_offset,
            aux_length,
        });
        Ok(())
    })
}

/// Gives the current sample's `PTCORR_PERF_REGS_*`: up to `capacity` of them, and their full number in `count`.
///
/// Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
/// not sample them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_get_registers(
    reader: *const ptcorr_perf_reader,
    which: u32,
    registers: *mut ptcorr_perf_register,
    register_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let reader = state::get(reader)?;
        let (_, sample, _) = reader.sample()?;
        let sampled = match which {
            PTCORR_PERF_REGS_USER => sample.user_registers.ok_or(PTCORR_ABSENT)?,
            PTCORR_PERF_REGS_INTR => sample.interrupt_registers.ok_or(PTCORR_ABSENT)?,
            _ => return Err(PTCORR_E_RANGE),
        };
        let exported = sampled.iter().map(|(number, value)| {
            let name = c_name(reader.opened.arch.and_then(|arch| arch.register_name(number)));
            ptcorr_perf_register { value, number, abi: sampled.abi as u32, name }
        });
        export_list(exported, registers, register_size, capacity, count)
    })
}

/// Gives the current sample's call chain: up to `capacity` entries, and their full number in `count`.
///
/// Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
/// not sample it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_get_callchain(
    reader: *const ptcorr_perf_reader,
    addresses: *mut u64,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let (_, sample, _) = state::get(reader)?.sample()?;
        export_list(sample.callchain.ok_or(PTCORR_ABSENT)?, addresses, size_of::<u64>(), capacity, count)
    })
}

/// Gives the current sample's branches, latest first: up to `capacity` of them, and their full number in `count`.
///
/// Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
/// not sample them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_get_branches(
    reader: *const ptcorr_perf_reader,
    branches: *mut ptcorr_perf_branch,
    branch_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let (_, sample, _) = state::get(reader)?.sample()?;
        let exported = sample.branches.ok_or(PTCORR_ABSENT)?.iter().map(|branch| ptcorr_perf_branch {
            from: branch.from,
            to: branch.to,
            counters: branch.counters.unwrap_or(0),
            flags: flags_of([
                (branch.mispredicted, PTCORR_PERF_BRANCH_MISPREDICTED),
                (branch.predicted, PTCORR_PERF_BRANCH_PREDICTED),
                (branch.in_transaction, PTCORR_PERF_BRANCH_IN_TRANSACTION),
                (branch.abort, PTCORR_PERF_BRANCH_ABORT),
            ]),
            cycles: branch.cycles,
            kind: branch.kind.into(),
        });
        export_list(exported, branches, branch_size, capacity, count)
    })
}

/// Gives the current sample's counter values: up to `capacity` of them, and their full number in `count`.
///
/// Returns, borrows and needs what `ptcorr_perf_reader_get_sample` does; `PTCORR_ABSENT` also if the event does
/// not sample them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_perf_reader_get_counters(
    reader: *const ptcorr_perf_reader,
    counters: *mut ptcorr_perf_counter,
    counter_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let (_, sample, _) = state::get(reader)?.sample()?;
        let exported = sample.counters.ok_or(PTCORR_ABSENT)?.iter().map(|counter| ptcorr_perf_counter {
            value: counter.value,
            id: counter.id.unwrap_or(0),
            lost: counter.lost.unwrap_or(0),
        });
        export_list(exported, counters, counter_size, capacity, count)
    })
}
