//! What can be wrong with a perf.data, and where.

use core::fmt;

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes do not start with perf's magic.
    NotPerfData,
    /// The `PERFFILE` format, which perf stopped writing in 2012.
    ObsoleteFormat,
    /// The bytes end inside the header or the list of events.
    CutHeader,
    /// A size or offset in the header is impossible.
    BadHeader,
    /// A `perf_event_attr` has an impossible size.
    BadAttr,
    /// There are more than 65,536 events, or 2,097,152 IDs over all events.
    TooManyEvents,
    /// The bytes end inside a record.
    CutRecord,
    /// No record starts here: its type or size is impossible.
    BadRecord,
    /// A record is too short for its fields.
    ShortRecord,
    /// A payload runs past the end of data that is all there.
    OversizedPayload,
}

/// A fault and its place.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Error {
    /// What is wrong.
    pub kind: ErrorKind,
    /// The offset of the record or header field at fault.
    pub offset: u64,
}

impl ErrorKind {
    pub(super) fn at(self, offset: u64) -> Error {
        Error { kind: self, offset }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.kind {
            ErrorKind::NotPerfData => "no perf.data header",
            ErrorKind::ObsoleteFormat => "the obsolete PERFFILE header",
            ErrorKind::CutHeader => "a header that is cut short",
            ErrorKind::BadHeader => "an impossible size or offset in the header",
            ErrorKind::BadAttr => "a perf_event_attr of impossible size",
            ErrorKind::TooManyEvents => "more events or event IDs than the limit",
            ErrorKind::CutRecord => "a record that runs past the end of the data",
            ErrorKind::BadRecord => "a record of impossible type or size",
            ErrorKind::ShortRecord => "a record too short for its fields",
            ErrorKind::OversizedPayload => "an oversized payload",
        };
        write!(f, "{cause} at offset {:#x}", self.offset)
    }
}

impl core::error::Error for Error {}
