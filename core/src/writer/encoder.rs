//! The parts of a perf.data as bytes, in either byte order.

use core::ops::Range;

use crate::perf_data::{Attr, ByteOrder, RecordKind};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const RECORD_HEADER_SIZE: u16 = 8;
const PRECISE_IP_BIT: u32 = 15;
/// perf pads the strings of feature sections to a multiple of this.
const STRING_ALIGN: usize = 64;
/// Small fields are gathered, since each send may cost a system call or a bus transfer.
const GATHERED: usize = 64;

/// The header of the file form. Ranges are file offsets.
#[derive(Clone, Debug, Default)]
pub struct FileHeader {
    /// The size of each attr. Its entry also holds the offset and size of its IDs.
    pub attr_size: u32,
    /// The attr entries.
    pub attrs: Range<u64>,
    /// The records. The table of feature sections follows them.
    pub data: Range<u64>,
    /// One bit for each feature section.
    pub features: [u64; 4],
}

impl FileHeader {
    /// Its size in bytes.
    pub const SIZE: u64 = 104;
    /// The size of an offset and a length, as attr entries and the table of features have them.
    pub const SECTION_SIZE: u64 = 16;
}

/// What an AUXTRACE record says of its trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct AuxtraceHeader {
    /// The AUX offset of the first byte.
    pub offset: u64,
    /// The TSC when it was copied, or 0.
    pub reference: u64,
    /// The ring's number.
    pub queue: u32,
    /// The thread, for a ring that follows one.
    pub tid: Option<u32>,
    /// The CPU, for a ring that follows one.
    pub cpu: Option<u32>,
}

impl AuxtraceHeader {
    /// The size of the record without its trace.
    pub const SIZE: u16 = 48;
}

/// Puts fields one after another, and has sent them all when it is dropped.
pub struct Encoder<'a> {
    order: ByteOrder,
    send: &'a mut dyn FnMut(&[u8]),
    gathered: heapless::Vec<u8, GATHERED>,
}

macro_rules! integer_writers {
    ($($name:ident),*) => {$(
        #[doc = concat!("Puts a `", stringify!($name), "`.")]
        pub fn $name(&mut self, value: $name) -> &mut Self {
            self.raw(&if self.order == ByteOrder::Big { value.to_be_bytes() } else { value.to_le_bytes() })
        }
    )*};
}

impl<'a> Encoder<'a> {
    /// One that passes its bytes to `send`.
    pub fn new(order: ByteOrder, send: &'a mut dyn FnMut(&[u8])) -> Self {
        Self { order, send, gathered: heapless::Vec::new() }
    }

    /// Puts bytes as they are.
    #[inline(never)]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        if self.gathered.extend_from_slice(bytes).is_err() {
            self.flush();
            if self.gathered.extend_from_slice(bytes).is_err() {
                (self.send)(bytes);
            }
        }
        self
    }

    fn flush(&mut self) {
        if !self.gathered.is_empty() {
            (self.send)(&self.gathered);
            self.gathered.clear();
        }
    }

    integer_writers!(u16, u32, u64);

    /// Puts 64-bit words.
    pub fn words(&mut self, words: &[u64]) -> &mut Self {
        words.iter().fold(self, |encoder, word| encoder.u64(*word))
    }

    /// Puts this many bytes of zero.
    pub fn zeros(&mut self, count: usize) -> &mut Self {
        (0..count).fold(self, |encoder, _| encoder.raw(&[0]))
    }

    /// Puts the offset and size of a part of the file.
    pub fn section(&mut self, range: &Range<u64>) -> &mut Self {
        self.u64(range.start).u64(range.end.saturating_sub(range.start))
    }

    /// Puts a string as feature sections have it.
    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        let padding = STRING_ALIGN - text.len() % STRING_ALIGN;
        self.u32((text.len() + padding) as u32).raw(text).zeros(padding)
    }

    /// Puts the header of the pipe form.
    pub fn pipe_header(&mut self) -> &mut Self {
        self.u64(MAGIC).u64(16)
    }

    /// Puts the header of the file form.
    pub fn file_header(&mut self, header: &FileHeader) -> &mut Self {
        self.words(&[MAGIC, FileHeader::SIZE, u64::from(header.attr_size) + FileHeader::SECTION_SIZE]);
        self.section(&header.attrs).section(&header.data).section(&(0..0)).words(&header.features)
    }

    /// Puts the header of a record of `size` bytes, which count the header's own 8.
    pub fn record_header(&mut self, kind: RecordKind, misc: u16, size: u16) -> &mut Self {
        self.u32(kind.0).u16(misc).u16(size)
    }

    /// Puts the header of a record whose fields take `len` bytes.
    pub(super) fn record(&mut self, kind: RecordKind, len: u16) -> &mut Self {
        self.record_header(kind, 0, len.saturating_add(RECORD_HEADER_SIZE))
    }

    /// Puts an AUXTRACE record, and then its trace, which is given in parts, padded to a multiple of 8 bytes.
    pub fn auxtrace(&mut self, header: &AuxtraceHeader, trace: &[&[u8]]) -> &mut Self {
        let len = trace.iter().fold(0_u64, |len, part| len.wrapping_add(part.len() as u64));
        let padding = len.wrapping_neg() % 8;
        self.record_header(RecordKind::AUXTRACE, 0, AuxtraceHeader::SIZE);
        self.u64(len.wrapping_add(padding)).u64(header.offset).u64(header.reference).u32(header.queue);
        self.u32(header.tid.unwrap_or(u32::MAX)).u32(header.cpu.unwrap_or(u32::MAX)).u32(0);
        trace.iter().fold(self, |encoder, part| encoder.raw(part)).zeros(padding as usize)
    }

    /// Puts the first 128 bytes of a `perf_event_attr`, which is all that perf 6.1 knows.
    pub fn attr(&mut self, attr: &Attr) -> &mut Self {
        // A big-endian compiler fills a word of bit-fields from its top.
        let precise_ip = u64::from(attr.precise_ip & 3);
        let one_bit_fields = attr.flags.bits() & !(3 << PRECISE_IP_BIT);
        let flags = match self.order {
            ByteOrder::Little => one_bit_fields | precise_ip << PRECISE_IP_BIT,
            ByteOrder::Big => one_bit_fields.reverse_bits() | precise_ip << (62 - PRECISE_IP_BIT),
        };
        let [config1, config2, ..] = attr.more_config;
        self.u32(attr.pmu_type).u32(attr.size).u64(attr.config).u64(attr.period).u64(attr.sample_type.bits());
        self.u64(attr.read_format).u64(flags).u64(0).u64(config1).u64(config2).u64(attr.branch_sample_type);
        self.u64(attr.sample_regs_user).u32(attr.sample_stack_user).u32(attr.clockid.cast_unsigned());
        self.u64(attr.sample_regs_intr).u64(0).u32(attr.aux_sample_size).zeros(12)
    }
}

impl Drop for Encoder<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
