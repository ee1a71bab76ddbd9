//! The header of a perf.data, in file or pipe form.

use super::attr::{Attr, Event};
use super::body::{AuxtraceInfo, Body};
use super::bytes::{ByteOrder, Cursor, Words};
use super::error::{Error, ErrorKind};
use super::feature::Feature;
use super::record::{Record, RecordKind, Records};
use super::time::TimeConv;

/// The most events that a recording may have.
const MAX_EVENTS: usize = 1 << 16;
/// The most IDs that its events may have together.
const MAX_EVENT_IDS: usize = 1 << 21;

const PIPE_HEADER_SIZE: u64 = 16;
const HEADER_SIZE_WITHOUT_FEATURES: u64 = 72;
const HEADER_SIZE: u64 = 104;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;
// Where the header's fields lie, for errors.
const AT_HEADER_SIZE: u64 = 8;
const AT_ENTRY_SIZE: u64 = 16;
const AT_DATA: u64 = 40;

/// Whether all that the header promises is there.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Completeness {
    /// The records and the feature sections are whole.
    Whole,
    /// Pipe form, which does not say how long it is.
    Pipe,
    /// The recorder was killed: the data size is 0, records run to the end, and there are no features.
    Unfinished,
    /// The file ends this many bytes before its records do, and has no features.
    RecordsCut(u64),
    /// The records are whole, but feature sections are missing.
    FeaturesCut,
}

/// A perf.data whose header and events have been checked.
#[derive(Clone, Debug)]
pub struct File<'a> {
    whole: Cursor<'a>,
    records: Records<'a>,
    events: Events<'a>,
    completeness: Completeness,
    /// In pipe form, the records up to the last that holds an event or a feature.
    preamble: Records<'a>,
    feature_bits: [u64; 4],
    feature_table: u64,
}

impl<'a> File<'a> {
    /// Whether the bytes start as a perf.data does, of any age.
    pub fn has_magic(bytes: &[u8]) -> bool {
        !matches!(byte_order(bytes), Err(ErrorKind::NotPerfData))
    }

    /// Reads the header. In pipe form this walks the records once, since any may declare an event.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let order = byte_order(bytes).map_err(|kind| kind.at(0))?;
        let whole = Cursor::new(bytes, order);
        let none = Records::new(&[], order, 0);
        let mut file = Self {
            whole,
            records: none.clone(),
            events: Events(EventSource::Records(none.clone())),
            completeness: Completeness::Pipe,
            preamble: none,
            feature_bits: [0; 4],
            feature_table: 0,
        };
        match file.word(AT_HEADER_SIZE)? {
            PIPE_HEADER_SIZE => file.read_pipe()?,
            size @ (HEADER_SIZE_WITHOUT_FEATURES | HEADER_SIZE..) => file.read_sections(size)?,
            _ => return Err(ErrorKind::BadHeader.at(AT_HEADER_SIZE)),
        }
        let mut ids = 0usize;
        for (index, event) in file.events().enumerate() {
            ids = ids.saturating_add(event.ids.len());
            if index >= MAX_EVENTS || ids > MAX_EVENT_IDS {
                return Err(ErrorKind::TooManyEvents.at(AT_ENTRY_SIZE));
            }
        }
        Ok(file)
    }

    fn cut_header(&self) -> Error {
        ErrorKind::CutHeader.at(self.whole.rest.len() as u64)
    }

    fn word(&self, offset: u64) -> Result<u64, Error> {
        self.whole.after(offset).and_then(|mut field| field.u64()).ok_or(self.cut_header())
    }

    fn read_pipe(&mut self) -> Result<(), Error> {
        let mut stream = self.whole.after(PIPE_HEADER_SIZE).ok_or(self.cut_header())?;
        self.records = Records::new(stream.rest, stream.order, PIPE_HEADER_SIZE);
        let mut end = PIPE_HEADER_SIZE;
        for record in self.records().map_while(Result::ok) {
            match record.kind() {
                RecordKind::HEADER_ATTR if record.body().is_err() => {
                    return Err(ErrorKind::BadAttr.at(record.offset()));
                }
                RecordKind::HEADER_ATTR | RecordKind::HEADER_FEATURE => end = record.payload_offset(),
                _ => {}
            }
        }
        let preamble = stream.take(end.wrapping_sub(PIPE_HEADER_SIZE)).unwrap_or_default();
        self.preamble = Records::new(preamble, stream.order, PIPE_HEADER_SIZE);
        self.events = Events(EventSource::Records(self.preamble.clone()));
        Ok(())
    }

    fn read_sections(&mut self, header_size: u64) -> Result<(), Error> {
        let (entry_size, table_at) = (self.word(AT_ENTRY_SIZE)?, self.word(24)?);
        let table = section(self.whole, self.whole.after(24)).ok_or(self.cut_header())?;
        if !table.rest.is_empty() && entry_size <= SECTION_SIZE {
            return Err(ErrorKind::BadHeader.at(AT_ENTRY_SIZE));
        }
        let (mut unread, mut at) = (table, table_at);
        while !unread.rest.is_empty() {
            read_entry(self.whole, &mut unread, entry_size).map_err(|kind| kind.at(at))?;
            at = at.wrapping_add(entry_size);
        }
        self.events = Events(EventSource::Table { whole: self.whole, table, entry_size });

        let (data_at, data_size) = (self.word(AT_DATA)?, self.word(AT_DATA + 8)?);
        if data_at < header_size {
            return Err(ErrorKind::BadHeader.at(AT_DATA));
        }
        let rest = self.whole.after(data_at).ok_or(self.cut_header())?;
        let (data, completeness) = match { rest }.take(data_size) {
            _ if data_size == 0 => (rest.rest, Completeness::Unfinished),
            None => (rest.rest, Completeness::RecordsCut(data_size.wrapping_sub(rest.rest.len() as u64))),
            Some(data) => (data, Completeness::Whole),
        };
        self.records = Records::new(data, rest.order, data_at);
        self.completeness = completeness;

        if completeness == Completeness::Whole && header_size >= HEADER_SIZE {
            self.feature_table = data_at.wrapping_add(data_size);
            self.feature_bits = self.read_feature_bits()?;
            let declared = self.feature_bits.iter().map(|word| word.count_ones() as usize).sum();
            if self.features().count() != declared {
                self.completeness = Completeness::FeaturesCut;
            }
        }
        Ok(())
    }

    /// The bitmap is an array of `long`, so a big-endian writer's word size matters. Recorders always note
    /// the host's name or the architecture, which shows which half of the first word is the low one.
    fn read_feature_bits(&self) -> Result<[u64; 4], Error> {
        const ALWAYS: u64 = 1 << Feature::HOSTNAME | 1 << Feature::ARCH;
        let bits = [self.word(72)?, self.word(80)?, self.word(88)?, self.word(96)?];
        let [first, ..] = bits;
        let narrow =
            self.byte_order() == ByteOrder::Big && first & ALWAYS == 0 && (first >> 32) & ALWAYS != 0;
        Ok(if narrow { bits.map(|word| word.rotate_left(32)) } else { bits })
    }

    /// The writer's byte order.
    pub fn byte_order(&self) -> ByteOrder {
        self.whole.order
    }

    /// Its form, and whether it is all there.
    pub fn completeness(&self) -> Completeness {
        self.completeness
    }

    /// Its records, with their file offsets.
    pub fn records(&self) -> Records<'a> {
        self.records.clone()
    }

    /// Its events.
    pub fn events(&self) -> Events<'a> {
        self.events.clone()
    }

    /// The event that a kernel record belongs to, with its index. This searches the IDs one by one: for many
    /// records, index them and look up [`Record::event_id`].
    pub fn event_of(&self, record: &Record<'_>) -> Option<(usize, Event<'a>)> {
        let mut events = self.events();
        let first = events.next().filter(|_| record.kind().is_kernel())?;
        match record.event_id(&first.attr) {
            Some(id) if events.next().is_some() => {
                self.events().enumerate().find(|(_, event)| event.ids.clone().any(|own| own == id))
            }
            _ => Some((0, first)),
        }
    }

    /// The first AUXTRACE_INFO record. This walks the records up to it.
    pub fn auxtrace_info(&self) -> Option<AuxtraceInfo<'a>> {
        match self.first_body(RecordKind::AUXTRACE_INFO)? {
            Body::AuxtraceInfo(info) => Some(info),
            _ => None,
        }
    }

    /// How the hardware clock maps to perf's time. This walks the records up to the one that says.
    pub fn time_conv(&self) -> Option<TimeConv> {
        let from_pt = match self.auxtrace_info() {
            Some(AuxtraceInfo::IntelPt(info)) => info.time_conv(),
            _ => None,
        };
        from_pt.or_else(|| match self.first_body(RecordKind::TIME_CONV)? {
            Body::TimeConv(conv) => conv,
            _ => None,
        })
    }

    /// The formats of the tracepoints. In pipe form this walks the records up to the one that holds them.
    pub fn tracing_data(&self) -> Option<&'a [u8]> {
        if self.completeness != Completeness::Pipe {
            return Some(self.feature(Feature::TRACING_DATA)?.bytes());
        }
        let mut records = self.records().map_while(Result::ok);
        Some(records.find(|record| record.kind() == RecordKind::HEADER_TRACING_DATA)?.payload())
    }

    fn first_body(&self, kind: RecordKind) -> Option<Body<'a>> {
        self.records().map_while(Result::ok).find(|record| record.kind() == kind)?.body().ok()
    }

    /// The feature section with this ID, if it is there whole.
    pub fn feature(&self, id: u32) -> Option<Feature<'a>> {
        self.features().find(|feature| feature.id == id)
    }

    fn features(&self) -> impl Iterator<Item = Feature<'a>> {
        let is_set =
            |id: &u32| self.feature_bits.get(*id as usize / 64).is_some_and(|w| w >> (id % 64) & 1 != 0);
        let in_table = (0..256).filter(is_set).zip(0u64..256).filter_map(|(id, index)| {
            let entry = self.whole.after(self.feature_table.wrapping_add(index * SECTION_SIZE));
            Some(Feature { id, contents: section(self.whole, entry)? })
        });
        let in_records = self.preamble.clone().filter_map(|record| match record.ok()?.body() {
            Ok(Body::Feature(feature)) => Some(feature),
            _ => None,
        });
        in_table.chain(in_records)
    }
}

fn byte_order(bytes: &[u8]) -> Result<ByteOrder, ErrorKind> {
    match bytes.first_chunk() {
        Some(b"PERFILE2") => Ok(ByteOrder::Little),
        Some(b"2ELIFREP") => Ok(ByteOrder::Big),
        Some(b"PERFFILE" | b"ELIFFREP") => Err(ErrorKind::ObsoleteFormat),
        _ => Err(ErrorKind::NotPerfData),
    }
}

/// The part of the file that an offset and size at `place` describe.
fn section<'a>(whole: Cursor<'a>, place: Option<Cursor<'_>>) -> Option<Cursor<'a>> {
    let mut place = place?;
    let (offset, size) = (place.u64()?, place.u64()?);
    let bytes = if size == 0 { &[] } else { whole.after(offset)?.take(size)? };
    Some(Cursor::new(bytes, whole.order))
}

/// Takes one entry of the attr table: an attr, and the section that holds its IDs.
fn read_entry<'a>(whole: Cursor<'a>, table: &mut Cursor<'a>, size: u64) -> Result<Event<'a>, ErrorKind> {
    let room = table.take(size.wrapping_sub(SECTION_SIZE)).ok_or(ErrorKind::BadHeader)?;
    let attr = Attr::read(&mut Cursor::new(room, whole.order)).ok_or(ErrorKind::BadAttr)?;
    let place = table.take(SECTION_SIZE).map(|place| Cursor::new(place, whole.order));
    Ok(Event { attr, ids: Words(section(whole, place).ok_or(ErrorKind::BadHeader)?) })
}

/// The events of a [`File`].
#[derive(Clone, Debug)]
pub struct Events<'a>(EventSource<'a>);

#[derive(Clone, Debug)]
enum EventSource<'a> {
    Table { whole: Cursor<'a>, table: Cursor<'a>, entry_size: u64 },
    Records(Records<'a>),
}

impl<'a> Iterator for Events<'a> {
    type Item = Event<'a>;

    fn next(&mut self) -> Option<Event<'a>> {
        match &mut self.0 {
            EventSource::Table { whole, table, entry_size } => read_entry(*whole, table, *entry_size).ok(),
            EventSource::Records(records) => records.find_map(|record| match record.ok()?.body() {
                Ok(Body::Event(event)) => Some(event),
                _ => None,
            }),
        }
    }
}
