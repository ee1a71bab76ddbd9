//! What the exit status tells.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use ptcorr_core::recording::Correlated;

/// How a command that did not fail ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Outcome {
    Done,
    /// Finished, but some guest stamps are still in guest time.
    Unsolved,
}

impl Outcome {
    pub(crate) fn of_correlated(correlated: &Correlated<'_>) -> Self {
        if correlated.summary().unsolved > 0 { Self::Unsolved } else { Self::Done }
    }

    /// Prints a report. The status tells of the trace, whether or not anyone reads to the end.
    pub(crate) fn print(self, report: impl FnOnce(&mut Stdout) -> Result<()>) -> Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        match report(&mut out).and_then(|()| Ok(out.flush()?)) {
            Err(error) if !reader_went_away(&error) => Err(error),
            _ => Ok(self),
        }
    }

    /// As [`print`](Self::print), once an output is in place. It cannot fail: status 1 says that nothing was written.
    pub(crate) fn print_after_writing(self, report: impl FnOnce(&mut Stdout) -> Result<()>) -> Self {
        if let Err(error) = self.print(report) {
            // There is nowhere left to report a failure of standard error.
            let _ = writeln!(
                io::stderr(),
                "ptcorr: the output was written, but the report could not be: {error:#}"
            );
        }
        self
    }
}

pub(crate) type Stdout = BufWriter<StdoutLock<'static>>;

/// Whether the error is only that of `ptcorr dump | head`.
pub(crate) fn reader_went_away(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let json_kind = || cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
        kind.or_else(json_kind) == Some(io::ErrorKind::BrokenPipe)
    })
}
