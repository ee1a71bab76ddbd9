//! SAMPLE records.

use super::attr::{Attr, SampleType};
use super::bytes::{Cursor, Words};
use super::error::Error;
use super::record::Record;
use super::registers::Registers;
use super::sample_id::{HeadLayout, SampleId};

const FORMAT_TIME_ENABLED: u64 = 1 << 0;
const FORMAT_TIME_RUNNING: u64 = 1 << 1;
const FORMAT_ID: u64 = 1 << 2;
const FORMAT_GROUP: u64 = 1 << 3;
const FORMAT_LOST: u64 = 1 << 4;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// A sample. Each field is there if the event's [`SampleType`] selects it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// Thread, time, IDs and CPU.
    pub id: SampleId,
    /// The instruction pointer.
    pub ip: Option<u64>,
    /// A data address.
    pub address: Option<u64>,
    /// How many events the sample stands for.
    pub period: Option<u64>,
    /// Counter values.
    pub counters: Option<Counters<'a>>,
    /// Return addresses, innermost first, among perf's context markers.
    pub callchain: Option<Words<'a>>,
    /// Raw data, such as a tracepoint's.
    pub raw: Option<&'a [u8]>,
    /// The latest branches.
    pub branches: Option<BranchStack<'a>>,
    /// User-mode registers.
    pub user_registers: Option<Registers<'a>>,
    /// The part of the user stack that was copied.
    pub user_stack: Option<&'a [u8]>,
    /// A cost. With [`SampleType::WEIGHT_STRUCT`] it is three, in bits 0-31, 32-47 and 48-63.
    pub weight: Option<u64>,
    /// `perf_mem_data_src`.
    pub data_source: Option<u64>,
    /// Why a transaction aborted.
    pub transaction: Option<u64>,
    /// Registers at the interrupt or, for a precise event, at the sampled instruction.
    pub interrupt_registers: Option<Registers<'a>>,
    /// The physical data address.
    pub physical_address: Option<u64>,
    /// The cgroup's ID.
    pub cgroup: Option<u64>,
    /// The size of the data address's page.
    pub data_page_size: Option<u64>,
    /// The size of the instruction's page.
    pub code_page_size: Option<u64>,
    /// The latest AUX trace: its offset in the file or stream, and its bytes.
    pub aux: Option<(u64, &'a [u8])>,
}

impl<'a> Record<'a> {
    /// Decodes a SAMPLE record of the event `attr`.
    pub fn sample(&self, attr: &Attr) -> Result<Sample<'a>, Error> {
        self.read_sample(&mut { self.fields }, attr).ok_or(self.too_short())
    }

    /// Only [`Sample::raw`], which is quicker where no field of varying size comes before it.
    #[inline]
    pub(crate) fn raw_data(&self, attr: &Attr, head: &HeadLayout) -> Option<&'a [u8]> {
        let Some(offset) = head.raw_size_offset(attr) else { return self.sample(attr).ok()?.raw };
        let mut fields = self.fields.after(offset.into())?;
        fields.u32().and_then(|size| fields.take(size.into()))
    }

    fn read_sample(&self, fields: &mut Cursor<'a>, attr: &Attr) -> Option<Sample<'a>> {
        let has = |field| attr.sample_type.intersects(field);
        let layout = HeadLayout::of(attr.sample_type);
        let head = layout.take(fields)?;
        // The fields are read in the order in which they stand here.
        Some(Sample {
            id: layout.read(head),
            ip: head.u64_at(layout.ip),
            address: head.u64_at(layout.address),
            period: fields.when(has(SampleType::PERIOD), Cursor::u64)?,
            counters: fields.when(has(SampleType::READ), |f| Counters::read(f, attr.read_format))?,
            callchain: fields
                .when(has(SampleType::CALLCHAIN), |f| f.u64().and_then(|count| f.words(count)))?,
            raw: fields.when(has(SampleType::RAW), |f| f.u32().and_then(|size| f.take(size.into())))?,
            branches: fields
                .when(has(SampleType::BRANCH_STACK), |f| BranchStack::read(f, attr.branch_sample_type))?,
            user_registers: fields
                .when(has(SampleType::REGS_USER), |f| Registers::read(f, attr.sample_regs_user))?,
            user_stack: fields.when(has(SampleType::STACK_USER), read_user_stack)?,
            weight: fields.when(has(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT), Cursor::u64)?,
            data_source: fields.when(has(SampleType::DATA_SRC), Cursor::u64)?,
            transaction: fields.when(has(SampleType::TRANSACTION), Cursor::u64)?,
            interrupt_registers: fields
                .when(has(SampleType::REGS_INTR), |f| Registers::read(f, attr.sample_regs_intr))?,
            physical_address: fields.when(has(SampleType::PHYS_ADDR), Cursor::u64)?,
            cgroup: fields.when(has(SampleType::CGROUP), Cursor::u64)?,
            data_page_size: fields.when(has(SampleType::DATA_PAGE_SIZE), Cursor::u64)?,
            code_page_size: fields.when(has(SampleType::CODE_PAGE_SIZE), Cursor::u64)?,
            aux: fields.when(has(SampleType::AUX), |f| {
                let size = f.u64()?;
                Some((self.payload_offset().wrapping_sub(f.rest.len() as u64), f.take(size)?))
            })?,
        })
    }
}

fn read_user_stack<'a>(fields: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = fields.u64()?;
    let stack = fields.take(size)?;
    let used = fields.when(size != 0, Cursor::u64)?.unwrap_or(0);
    stack.get(..usize::try_from(used).ok()?)
}

/// The counter values of a sample: one, or one for each event of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Counters<'a> {
    /// Nanoseconds for which the event was enabled.
    pub time_enabled: Option<u64>,
    /// Nanoseconds for which it counted.
    pub time_running: Option<u64>,
    /// Outside a group, the value comes before the times.
    lone_value: Option<u64>,
    format: u64,
    rest: Words<'a>,
}

/// One counter's value.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Counter {
    /// The count.
    pub value: u64,
    /// The event's ID.
    pub id: Option<u64>,
    /// How many of its samples were lost.
    pub lost: Option<u64>,
}

impl<'a> Counters<'a> {
    fn read(fields: &mut Cursor<'a>, format: u64) -> Option<Self> {
        let first = fields.u64()?;
        let time_enabled = fields.when(format & FORMAT_TIME_ENABLED != 0, Cursor::u64)?;
        let time_running = fields.when(format & FORMAT_TIME_RUNNING != 0, Cursor::u64)?;
        let extras = u64::from((format & (FORMAT_ID | FORMAT_LOST)).count_ones());
        let (lone_value, words) = match format & FORMAT_GROUP {
            0 => (Some(first), extras),
            _ => (None, first.checked_mul(extras + 1)?),
        };
        Some(Self { time_enabled, time_running, lone_value, format, rest: fields.words(words)? })
    }

    /// The values.
    pub fn iter(&self) -> impl Iterator<Item = Counter> + use<'a> {
        let (mut lone_value, format, mut fields) = (self.lone_value, self.format, self.rest.0);
        core::iter::from_fn(move || {
            Some(Counter {
                value: lone_value.take().or_else(|| fields.u64())?,
                id: fields.when(format & FORMAT_ID != 0, Cursor::u64)?,
                lost: fields.when(format & FORMAT_LOST != 0, Cursor::u64)?,
            })
        })
    }
}

/// The branches of a sample.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BranchStack<'a> {
    /// The hardware's index of the latest branch.
    pub hardware_index: Option<u64>,
    entries: Words<'a>,
    counters: Words<'a>,
}

/// One taken branch.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Branch {
    /// Its source.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// The target is known to have been mispredicted.
    pub mispredicted: bool,
    /// The target is known to have been predicted.
    pub predicted: bool,
    /// It ran in a transaction.
    pub in_transaction: bool,
    /// It aborted a transaction.
    pub abort: bool,
    /// Cycles since the branch before, or 0.
    pub cycles: u16,
    /// `PERF_BR_*`.
    pub kind: u8,
    /// Packed counts of events since the branch before.
    pub counters: Option<u64>,
}

impl<'a> BranchStack<'a> {
    fn read(fields: &mut Cursor<'a>, wanted: u64) -> Option<Self> {
        let count = fields.u64()?;
        Some(Self {
            hardware_index: fields.when(wanted & BRANCH_HW_INDEX != 0, Cursor::u64)?,
            entries: fields.words(count.checked_mul(3)?)?,
            counters: fields.words(if wanted & BRANCH_COUNTERS != 0 { count } else { 0 })?,
        })
    }

    /// The branches, latest first.
    pub fn iter(&self) -> impl Iterator<Item = Branch> + use<'a> {
        let (mut entries, mut counters) = (self.entries.0, self.counters.clone());
        core::iter::from_fn(move || {
            let (from, to, flags) = (entries.u64()?, entries.u64()?, entries.u64()?);
            let field = |start, width| entries.order.bit_field(flags, start, width);
            Some(Branch {
                from,
                to,
                mispredicted: field(0, 1) != 0,
                predicted: field(1, 1) != 0,
                in_transaction: field(2, 1) != 0,
                abort: field(3, 1) != 0,
                cycles: field(4, 16) as u16,
                kind: field(20, 4) as u8,
                counters: counters.next(),
            })
        })
    }
}
