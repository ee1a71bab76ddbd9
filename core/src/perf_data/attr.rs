//! `perf_event_attr`, of any size.

use bitflags::bitflags;

use super::bytes::{Cursor, Words};

/// The size of each published version of the struct.
const VERSION_SIZES: [u32; 10] = [64, 72, 80, 96, 104, 112, 120, 128, 136, 144];
const FIRST_SIZE: u32 = 64;
const PRECISE_IP_BIT: u32 = 15;

bitflags! {
    /// The fields that an event's samples hold: `PERF_SAMPLE_*`.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct SampleType: u64 {
        /// The instruction pointer.
        const IP = 1 << 0;
        /// The process and thread.
        const TID = 1 << 1;
        /// perf's time.
        const TIME = 1 << 2;
        /// A data address.
        const ADDR = 1 << 3;
        /// Counter values.
        const READ = 1 << 4;
        /// The call chain.
        const CALLCHAIN = 1 << 5;
        /// The event's ID.
        const ID = 1 << 6;
        /// The CPU.
        const CPU = 1 << 7;
        /// The sampling period.
        const PERIOD = 1 << 8;
        /// The ID of the event itself, where it is inherited.
        const STREAM_ID = 1 << 9;
        /// Raw data, such as a tracepoint's.
        const RAW = 1 << 10;
        /// The latest branches.
        const BRANCH_STACK = 1 << 11;
        /// User-mode registers.
        const REGS_USER = 1 << 12;
        /// The top of the user stack.
        const STACK_USER = 1 << 13;
        /// A cost, such as a latency.
        const WEIGHT = 1 << 14;
        /// Where the data came from.
        const DATA_SRC = 1 << 15;
        /// The event's ID, at a fixed place.
        const IDENTIFIER = 1 << 16;
        /// Why a transaction aborted.
        const TRANSACTION = 1 << 17;
        /// Registers at the interrupt.
        const REGS_INTR = 1 << 18;
        /// The physical data address.
        const PHYS_ADDR = 1 << 19;
        /// The latest AUX trace.
        const AUX = 1 << 20;
        /// The cgroup's ID.
        const CGROUP = 1 << 21;
        /// The size of the data address's page.
        const DATA_PAGE_SIZE = 1 << 22;
        /// The size of the instruction's page.
        const CODE_PAGE_SIZE = 1 << 23;
        /// Several costs in one word.
        const WEIGHT_STRUCT = 1 << 24;
    }

    /// The one-bit fields of an attr, numbered as on a little-endian machine. Unnamed bits are kept.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct AttrFlags: u64 {
        /// Starts switched off.
        const DISABLED = 1 << 0;
        /// Follows child tasks.
        const INHERIT = 1 << 1;
        /// Leaves out user mode.
        const EXCLUDE_USER = 1 << 4;
        /// Leaves out kernel mode.
        const EXCLUDE_KERNEL = 1 << 5;
        /// Leaves out the hypervisor.
        const EXCLUDE_HV = 1 << 6;
        /// Makes MMAP records.
        const MMAP = 1 << 8;
        /// Makes COMM records.
        const COMM = 1 << 9;
        /// The period is a frequency.
        const FREQ = 1 << 10;
        /// Records other than samples end in a [`SampleId`](super::SampleId).
        const SAMPLE_ID_ALL = 1 << 18;
        /// Leaves out the host.
        const EXCLUDE_HOST = 1 << 19;
        /// Leaves out guests.
        const EXCLUDE_GUEST = 1 << 20;
        /// Makes MMAP2 records.
        const MMAP2 = 1 << 23;
        /// Times come from [`Attr::clockid`], not from perf's clock.
        const USE_CLOCKID = 1 << 25;
        /// Makes switch records.
        const CONTEXT_SWITCH = 1 << 26;
        /// Fills its ring from the end.
        const WRITE_BACKWARD = 1 << 27;
        /// Writes into the AUX trace, as PEBS via PT does.
        const AUX_OUTPUT = 1 << 31;
    }
}

/// How an event was set up. Fields that its writer did not know are zero; those we do not know are skipped.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Attr {
    /// `type`: the PMU.
    pub pmu_type: u32,
    /// The struct's size in the recording; 64 where that says 0.
    pub size: u32,
    /// The event, in the PMU's terms.
    pub config: u64,
    /// `config1` to `config4`.
    pub more_config: [u64; 4],
    /// The period or, with [`AttrFlags::FREQ`], the frequency.
    pub period: u64,
    /// The fields of its samples.
    pub sample_type: SampleType,
    /// `PERF_FORMAT_*`: the layout of counter values.
    pub read_format: u64,
    /// Its one-bit fields.
    pub flags: AttrFlags,
    /// How little skid was asked for, 0 to 3.
    pub precise_ip: u8,
    /// `PERF_SAMPLE_BRANCH_*`.
    pub branch_sample_type: u64,
    /// Which user-mode registers are sampled.
    pub sample_regs_user: u64,
    /// How many bytes of user stack are sampled.
    pub sample_stack_user: u32,
    /// The clock, with [`AttrFlags::USE_CLOCKID`].
    pub clockid: i32,
    /// Which registers are sampled at the interrupt.
    pub sample_regs_intr: u64,
    /// How many bytes of AUX trace a sample takes.
    pub aux_sample_size: u32,
}

impl Attr {
    /// Takes an attr, of the size that it declares, from the cursor.
    pub(super) fn read(cursor: &mut Cursor<'_>) -> Option<Self> {
        let size = match cursor.after(4)?.u32()? {
            0 => FIRST_SIZE,
            1..FIRST_SIZE => return None,
            size => size,
        };
        let order = cursor.order;
        let fields = Cursor::new(cursor.take(size.into())?, order);
        let word = |at| fields.after(at).and_then(|mut field| field.u64()).unwrap_or(0);
        let half = |at| fields.after(at).and_then(|mut field| field.u32()).unwrap_or(0);
        Some(Self {
            pmu_type: half(0),
            size,
            config: word(8),
            more_config: [word(56), word(64), word(128), word(136)],
            period: word(16),
            sample_type: SampleType::from_bits_retain(word(24)),
            read_format: word(32),
            flags: AttrFlags::from_bits_retain(order.bit_fields(word(40)) & !(3 << PRECISE_IP_BIT)),
            precise_ip: order.bit_field(word(40), PRECISE_IP_BIT, 2) as u8,
            branch_sample_type: word(72),
            sample_regs_user: word(80),
            sample_stack_user: half(88),
            clockid: half(92).cast_signed(),
            sample_regs_intr: word(96),
            aux_sample_size: half(112),
        })
    }

    /// The `N` of `PERF_ATTR_SIZE_VERN`, or `None` for a size that no known kernel has.
    pub fn version(&self) -> Option<u32> {
        VERSION_SIZES.iter().position(|&size| size == self.size).map(|version| version as u32)
    }
}

/// An attr, and the IDs by which records refer to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// How it was set up.
    pub attr: Attr,
    /// One ID for each CPU or thread that it was opened on.
    pub ids: Words<'a>,
}
