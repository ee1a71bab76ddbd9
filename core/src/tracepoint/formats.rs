//! The formats of one recording, resolved to offsets.

use core::ffi::CStr;
use core::fmt;

use super::decode::Layout;
use super::event::Tracepoint;
use super::format_text::FormatText;
use super::kind::{MAX_FIELDS, TracepointKind};
use super::tracing_data::TracingData;
use crate::perf_data::{Attr, ByteOrder, File, HeadLayout, Record, RecordKind};

/// `PERF_TYPE_TRACEPOINT`.
const TRACEPOINT_PMU: u32 = 2;
/// `HEADER_TRACING_DATA`, as a feature section.
const TRACING_DATA_FEATURE: u32 = 1;

/// Something that keeps tracepoints from being read in full. All else is still read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FormatProblem {
    /// Tracepoints were recorded, but their formats were not.
    NoTracingData,
    /// The tracing data is cut short or damaged. The formats before that place are used.
    Damaged {
        /// The offset in the tracing data.
        offset: u64,
    },
    /// A format lacks a field that every known kernel has, or gives it an impossible size.
    MissingField {
        /// The tracepoint.
        kind: TracepointKind,
        /// The field's name, or `ID` for the format's own.
        field: &'static CStr,
    },
}

impl fmt::Display for FormatProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoTracingData => f.write_str(
                "the recording has tracepoints but no tracing data, which perf writes as it ends, so they are \
                 not used",
            ),
            Self::Damaged { offset } => write!(
                f,
                "the tracing data is cut or damaged at its byte {offset}, so the tracepoints that it describes \
                 after that are not used"
            ),
            Self::MissingField { kind, field } => write!(
                f,
                "the tracing data gives {} no usable field `{}`, so what rests on that field is left out",
                kind.name().to_str().unwrap_or_default(),
                field.to_str().unwrap_or_default(),
            ),
        }
    }
}

/// Where the fields of each known tracepoint lie in one recording. It borrows nothing.
#[derive(Clone, Debug, Default)]
pub struct Formats {
    layouts: [Option<Layout>; TracepointKind::ALL.len()],
    order: ByteOrder,
    problem: Option<FormatProblem>,
}

impl Formats {
    /// The formats that a recording carries, in file or pipe form. With no tracepoint there are none.
    pub fn of(file: &File<'_>) -> Self {
        if !file.events().any(|event| event.attr.pmu_type == TRACEPOINT_PMU) {
            return Self::default();
        }
        let in_pipe = || {
            let mut records = file.records().map_while(Result::ok);
            records
                .find(|record| record.kind() == RecordKind::HEADER_TRACING_DATA)
                .map(|found| found.payload())
        };
        match file.feature(TRACING_DATA_FEATURE).map(|feature| feature.bytes()).or_else(in_pipe) {
            Some(tracing_data) => Self::parse(tracing_data),
            None => Self { problem: Some(FormatProblem::NoTracingData), ..Self::default() },
        }
    }

    /// Reads perf's tracing data, as far as it is sound: see [`problems`](Self::problems).
    pub fn parse(tracing_data: &[u8]) -> Self {
        let mut formats = Self::default();
        let mut data = TracingData { rest: tracing_data, order: ByteOrder::Little };
        if data.walk(|system, text| formats.add(system, FormatText(text))).is_none() {
            let offset = tracing_data.len().saturating_sub(data.rest.len()) as u64;
            formats.problem = Some(FormatProblem::Damaged { offset });
        }
        formats.order = data.order;
        formats
    }

    fn add(&mut self, system: &[u8], text: FormatText<'_>) {
        let Some(kind) = text.name().and_then(|name| TracepointKind::named(system, name)) else { return };
        let arm = text.field(b"vcpu_pc").or(text.field(b"esr_ec")).is_some();
        let mut layout = Layout { id: text.id(), arm, fields: [None; MAX_FIELDS] };
        for (field, wanted) in layout.fields.iter_mut().zip(kind.fields(arm)) {
            let name = wanted.name.to_bytes();
            *field = text.field(name).filter(|field| field.is_number() || name.ends_with(b"comm"));
        }
        if let Some(slot) = self.layouts.get_mut(kind as usize) {
            *slot = Some(layout);
        }
    }

    fn layout(&self, kind: TracepointKind) -> Option<&Layout> {
        self.layouts.get(kind as usize)?.as_ref()
    }

    /// Whether the recording describes this tracepoint, which perf does only for those that it records.
    pub fn has(&self, kind: TracepointKind) -> bool {
        self.layout(kind).is_some_and(|layout| layout.id.is_some())
    }

    /// What the user should be told.
    pub fn problems(&self) -> impl Iterator<Item = FormatProblem> + '_ {
        let described = TracepointKind::ALL.iter().filter_map(|&kind| Some((kind, self.layout(kind)?)));
        self.problem.into_iter().chain(described.flat_map(|(kind, layout)| {
            let fields = kind.fields(layout.arm).iter().zip(&layout.fields);
            let lacking = fields.filter(|(wanted, field)| wanted.expected && field.is_none());
            let names = layout.id.is_none().then_some(c"ID").into_iter().chain(lacking.map(|(w, _)| w.name));
            names.map(move |field| FormatProblem::MissingField { kind, field })
        }))
    }

    /// Which tracepoint an event is. A caller with many samples asks once for each event.
    #[inline]
    pub fn kind_of(&self, attr: &Attr) -> Option<TracepointKind> {
        self.kind_with_id(attr.config).filter(|_| attr.pmu_type == TRACEPOINT_PMU)
    }

    /// Which tracepoint has this ID, which is the `config` of an event of `PERF_TYPE_TRACEPOINT`.
    #[inline]
    pub fn kind_with_id(&self, id: u64) -> Option<TracepointKind> {
        let has_id = |&kind: &TracepointKind| self.layout(kind).is_some_and(|layout| layout.id == Some(id));
        TracepointKind::ALL.iter().copied().find(has_id)
    }

    /// Decodes the [raw data](crate::perf_data::Sample::raw) of a sample. An entry or exit is given with
    /// whatever fields it has; any other tracepoint is `None` without those that it needs.
    #[inline]
    pub fn decode<'a>(&self, kind: TracepointKind, raw: &'a [u8]) -> Option<Tracepoint<'a>> {
        self.layout(kind)?.decode(kind, raw, self.order)
    }

    /// The fields of a sample, before any meaning is given to them.
    #[cfg(feature = "guests")]
    pub(crate) fn numbers(&self, kind: TracepointKind, raw: &[u8]) -> Option<super::Numbers> {
        Some(self.layout(kind)?.numbers(kind, raw, self.order))
    }

    /// The offset and size of each of those fields, if they are little-endian.
    #[cfg(feature = "guests")]
    pub(crate) fn places(&self, kind: TracepointKind) -> Option<[Option<(u16, u16)>; MAX_FIELDS]> {
        let layout = self.layout(kind).filter(|_| self.order == ByteOrder::Little)?;
        Some(layout.fields.map(|field| field.map(|field| (field.offset, field.size))))
    }

    /// Decodes a record of the event `attr`, if it is a whole sample of a known tracepoint.
    #[inline]
    pub fn decode_record<'a>(&self, record: &Record<'a>, attr: &Attr) -> Option<Tracepoint<'a>> {
        if record.kind() != RecordKind::SAMPLE {
            return None;
        }
        self.decode(self.kind_of(attr)?, record.raw_data(attr, &HeadLayout::of(attr.sample_type))?)
    }
}
