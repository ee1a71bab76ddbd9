//! Splitting a stream of bytes into records.

use super::bytes::{ByteOrder, Cursor};
use super::error::{Error, ErrorKind};
use crate::search::prefetch;

const PREFETCH_DISTANCE: usize = 2048;

const HEADER_SIZE: u64 = 8;
/// perf's own records start here; the kernel's lie below.
const FIRST_TOOL_KIND: u32 = 64;
/// simpleperf numbers its records from 0x8000. Anything beyond this is no record.
const LAST_KIND: u32 = 0xffff;

/// A record's type: `PERF_RECORD_*`. Unknown types keep their number.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RecordKind(pub u32);

macro_rules! record_kinds {
    ($($name:ident = $number:literal,)*) => {
        impl RecordKind {
            $(
                #[doc = concat!("`PERF_RECORD_", stringify!($name), "`.")]
                pub const $name: Self = Self($number);
            )*

            /// perf's name for the type, without `PERF_RECORD_`.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

record_kinds! {
    MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8, SAMPLE = 9,
    MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14, SWITCH_CPU_WIDE = 15,
    NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19, TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21,
    HEADER_ATTR = 64, HEADER_EVENT_TYPE = 65, HEADER_TRACING_DATA = 66, HEADER_BUILD_ID = 67,
    FINISHED_ROUND = 68, ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72,
    THREAD_MAP = 73, CPU_MAP = 74, STAT_CONFIG = 75, STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78,
    TIME_CONV = 79, HEADER_FEATURE = 80, COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83,
}

impl RecordKind {
    /// Whether the kernel defines this type, so that its records belong to an event.
    #[inline]
    pub fn is_kernel(self) -> bool {
        self.0 < FIRST_TOOL_KIND
    }
}

/// Whose code a record is about: `PERF_RECORD_MISC_CPUMODE_MASK`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Mode {
    /// The record does not say.
    Unknown,
    /// The host's kernel.
    Kernel,
    /// A program on the host.
    User,
    /// A hypervisor below the host.
    Hypervisor,
    /// A guest's kernel.
    GuestKernel,
    /// A program in a guest.
    GuestUser,
}

impl Mode {
    /// Whether it is in a guest.
    #[inline]
    pub fn is_guest(self) -> bool {
        matches!(self, Self::GuestKernel | Self::GuestUser)
    }

    /// Whether it is a kernel, the host's or a guest's.
    #[inline]
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::GuestKernel)
    }
}

/// One record. [`body`](Self::body) and [`sample`](Self::sample) decode it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    offset: u64,
    kind: RecordKind,
    misc: u16,
    raw: &'a [u8],
    pub(super) fields: Cursor<'a>,
    payload: &'a [u8],
    missing: u64,
}

impl<'a> Record<'a> {
    /// Where its header lies in the file or stream.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Its type.
    #[inline]
    pub fn kind(&self) -> RecordKind {
        self.kind
    }

    /// The header's `misc` field.
    #[inline]
    pub fn misc(&self) -> u16 {
        self.misc
    }

    /// For LOST_SAMPLES: a BPF filter dropped them, as the user asked.
    pub(crate) fn is_filtered_out(&self) -> bool {
        self.misc & 1 << 15 != 0
    }

    /// Whose code it is about.
    #[inline]
    pub fn mode(&self) -> Mode {
        match self.misc & 7 {
            1 => Mode::Kernel,
            2 => Mode::User,
            3 => Mode::Hypervisor,
            4 => Mode::GuestKernel,
            5 => Mode::GuestUser,
            _ => Mode::Unknown,
        }
    }

    /// The record as it was written, with its header and without any payload.
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    /// The bytes after the header, without any payload.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.fields.rest
    }

    /// The bytes that follow an AUXTRACE or HEADER_TRACING_DATA record; empty for others.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Where the payload lies in the file or stream.
    #[inline]
    pub fn payload_offset(&self) -> u64 {
        self.offset.wrapping_add(self.raw.len() as u64)
    }

    /// How many bytes of the payload lie past the end of the data.
    #[inline]
    pub fn missing(&self) -> u64 {
        self.missing
    }

    pub(super) fn too_short(&self) -> Error {
        ErrorKind::ShortRecord.at(self.offset)
    }
}

/// The records of a stream, in file order. It ends after the first error, and reads no payload.
///
/// A record whose payload is cut short is yielded with what there is: see [`Record::missing`].
#[derive(Clone, Debug)]
pub struct Records<'a> {
    cursor: Cursor<'a>,
    offset: u64,
}

impl<'a> Records<'a> {
    /// Walks bare records, such as a `data.N` file or expanded compressed data. The first is at `offset`.
    pub fn new(bytes: &'a [u8], order: ByteOrder, offset: u64) -> Self {
        Self { cursor: Cursor::new(bytes, order), offset }
    }

    /// The bytes that are not walked yet, and their offset.
    pub fn rest(&self) -> (&'a [u8], u64) {
        (self.cursor.rest, self.offset)
    }

    /// Passes over a record of this size that has no payload, if all of it is there.
    #[inline(always)]
    pub(crate) fn skip_bytes(&mut self, size: u16) -> Option<()> {
        self.fetch_ahead();
        self.cursor.take(size.into())?;
        self.offset = self.offset.wrapping_add(size.into());
        Some(())
    }

    /// Each header tells where the next is, so the CPU cannot do this by itself.
    #[inline(always)]
    fn fetch_ahead(&self) {
        prefetch(self.cursor.rest, PREFETCH_DISTANCE);
        prefetch(self.cursor.rest, PREFETCH_DISTANCE + 64);
    }

    #[inline(always)]
    fn read(&mut self) -> Result<Record<'a>, ErrorKind> {
        let (start, cursor) = (self.cursor.rest, &mut self.cursor);
        let (Some(kind), Some(misc), Some(size)) = (cursor.u32(), cursor.u16(), cursor.u16()) else {
            return Err(ErrorKind::CutRecord);
        };
        let length = u64::from(size).checked_sub(HEADER_SIZE).filter(|_| kind <= LAST_KIND);
        let bytes = cursor.take(length.ok_or(ErrorKind::BadRecord)?).ok_or(ErrorKind::CutRecord)?;
        let (kind, fields) = (RecordKind(kind), Cursor::new(bytes, cursor.order));
        let declared = match kind {
            RecordKind::AUXTRACE => { fields }.u64(),
            RecordKind::HEADER_TRACING_DATA => { fields }.u32().map(u64::from),
            _ => Some(0),
        };
        let declared = declared.ok_or(ErrorKind::ShortRecord)?;
        let payload = cursor.take(declared).unwrap_or_else(|| core::mem::take(&mut cursor.rest));
        let missing = declared.saturating_sub(payload.len() as u64);
        let raw = start.get(..size.into()).unwrap_or_default();
        Ok(Record { offset: self.offset, kind, misc, raw, fields, payload, missing })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.cursor.rest.is_empty() {
            return None;
        }
        self.fetch_ahead();
        let record = self.read().map_err(|kind| kind.at(self.offset));
        match &record {
            Ok(record) => self.offset = record.payload_offset().wrapping_add(record.payload.len() as u64),
            Err(_) => self.cursor.rest = &[],
        }
        Some(record)
    }
}
