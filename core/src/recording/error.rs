//! Why a recording cannot be read or correlated.

use core::fmt;

use crate::perf_data;
use crate::room::NoRoom;

/// Why a recording cannot be read or correlated.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Error {
    /// The header is not that of a sound perf.data.
    Header(perf_data::Error),
    /// A record is damaged.
    Record {
        /// The index of its file.
        file: u32,
        /// The fault and its place.
        error: perf_data::Error,
    },
    /// It has compressed records, and no [`Section`](super::Section) of what they hold.
    Compressed,
    /// It says that it holds Intel PT, but none of its events is that.
    NoPtEvent,
    /// More CPUs or threads have trace than this limit.
    TooManyQueues(usize),
    /// It has more buffers and losses than this limit.
    TooManyBuffers(usize),
    /// It has more timestamps than this limit.
    TooManyStamps(usize),
    /// A long stretch of it has more than one timestamp in so many bytes, which no CPU sends.
    StampsTooDense(usize),
    /// Its vCPUs have more clocks than this limit.
    TooManyClocks(usize),
    /// The room ran out.
    NoRoom,
}

impl From<NoRoom> for Error {
    fn from(_: NoRoom) -> Self {
        Self::NoRoom
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(error) | Self::Record { error, .. } => error.fmt(f),
            Self::Compressed => f.write_str("compressed records"),
            Self::NoPtEvent => f.write_str("Intel PT trace but no Intel PT event"),
            Self::TooManyQueues(limit) => write!(f, "trace of more than {limit} CPUs or threads"),
            Self::TooManyBuffers(limit) => write!(f, "more than {limit} buffers of trace"),
            Self::TooManyStamps(limit) => write!(f, "more than {limit} timestamps"),
            Self::StampsTooDense(bytes) => write!(f, "more than one timestamp in every {bytes} bytes"),
            Self::TooManyClocks(limit) => write!(f, "more than {limit} guest clocks"),
            Self::NoRoom => NoRoom.fmt(f),
        }
    }
}

impl core::error::Error for Error {}

/// Why a sound recording has no Intel PT trace to decode.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum NoTrace {
    /// Intel PT was not recorded.
    NotRecorded,
    /// The trace is Arm CoreSight.
    CoreSight,
    /// There is trace, but no AUXTRACE_INFO record to say what it is.
    Undescribed,
    /// The ring was in snapshot mode, and no snapshot was taken.
    NoSnapshot,
    /// The kernel kept tracing off because the CPU was in VMX operation.
    OffInVmx,
    /// The kernel wrote trace into its ring, but the recorder saved none.
    NotSaved,
    /// Nothing was traced.
    NothingTraced,
}
