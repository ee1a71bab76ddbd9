//! Events, and the fields that tie a record to one.

use ptcorr_core::perf_data::{Attr, AttrFlags, SampleType};

use super::Fields;

/// Bits of `sample_type`.
#[allow(missing_docs, reason = "the kernel's own names")]
pub mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// One-bit fields of an attr.
#[allow(missing_docs, reason = "the kernel's own names")]
pub mod flag {
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_GUEST: u64 = 1 << 20;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
}

/// A `perf_event_attr` and its IDs.
#[allow(missing_docs, reason = "the kernel's own names")]
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    pub pmu_type: u32,
    pub config: u64,
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    /// Bits 15 and 16 are ignored: they are `precise_ip`.
    pub flags: u64,
    pub precise_ip: u8,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub sample_regs_intr: u64,
    pub aux_sample_size: u32,
    pub ids: Vec<u64>,
}

/// Who, when and where a kernel record was made.
#[allow(missing_docs, reason = "the kernel's own names")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// An index into the writer's events.
    pub event: usize,
    pub id: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
}

impl Event {
    /// An event with the sample fields that perf uses beside AUX trace, and `count` IDs from `first_id` on.
    pub fn beside_trace(name: &str, pmu_type: u32, first_id: u64, count: u32) -> Self {
        Self {
            name: name.to_owned(),
            pmu_type,
            period: 1,
            sample_type: sample::IP | sample::TID | sample::TIME | sample::CPU | sample::IDENTIFIER,
            read_format: 4,
            flags: flag::SAMPLE_ID_ALL,
            ids: (first_id..first_id + u64::from(count)).collect(),
            ..Self::default()
        }
    }

    /// The attr, cut or extended to `size`. What lies past the known fields is not zero.
    pub(super) fn attr(&self, big_endian: bool, size: u32) -> Vec<u8> {
        let mut attr = Attr::default();
        (attr.pmu_type, attr.size, attr.config, attr.period) =
            (self.pmu_type, size, self.config, self.period);
        attr.sample_type = SampleType::from_bits_retain(self.sample_type);
        (attr.flags, attr.precise_ip) = (AttrFlags::from_bits_retain(self.flags), self.precise_ip);
        (attr.read_format, attr.branch_sample_type) = (self.read_format, self.branch_sample_type);
        (attr.sample_regs_user, attr.sample_regs_intr) = (self.sample_regs_user, self.sample_regs_intr);
        (attr.sample_stack_user, attr.aux_sample_size) = (self.sample_stack_user, self.aux_sample_size);
        let mut bytes = Fields::new(big_endian).with(|out| out.attr(&attr).zeros(16)).bytes;
        bytes.resize(size.max(64) as usize, 0xee);
        bytes
    }

    /// Puts those of `wanted` that the event selects, each from `origin` or else the value beside it.
    pub(super) fn put(&self, fields: Fields, origin: &Origin, wanted: &[(u64, u64)]) -> Fields {
        let selected = wanted.iter().filter(|(field, _)| self.sample_type & field != 0);
        selected.fold(fields, |fields, &(field, value)| match field {
            sample::TID => fields.u32(origin.pid).u32(origin.tid),
            sample::CPU => fields.u32(origin.cpu).u32(0),
            sample::TIME => fields.u64(origin.time),
            sample::ID | sample::STREAM_ID | sample::IDENTIFIER => fields.u64(origin.id),
            _ => fields.u64(value),
        })
    }
}
