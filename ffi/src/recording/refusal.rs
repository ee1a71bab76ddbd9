//! Why a recording was not correlated.

use core::ffi::CStr;

use ptcorr_core::perf_data::ErrorKind;
use ptcorr_core::recording::{Correlated, Error, NoTrace, Shortfall};

use crate::status::{
    PTCORR_ABSENT, PTCORR_E_CONTRADICTED, PTCORR_E_FORMAT, PTCORR_E_TABLE_FULL, PTCORR_E_UNSUPPORTED,
    ptcorr_status,
};

#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) status: ptcorr_status,
    pub(super) reason: &'static CStr,
    pub(super) offset: u64,
}

impl Refusal {
    const fn new(status: ptcorr_status, reason: &'static CStr) -> Self {
        Self { status, reason, offset: 0 }
    }

    pub(super) fn of_error(error: Error) -> Self {
        let unsupported = |reason| Self::new(PTCORR_E_UNSUPPORTED, reason);
        match error {
            Error::Header(fault) | Error::Record { error: fault, .. } => {
                let damaged = |reason| Self { offset: fault.offset, ..Self::new(PTCORR_E_FORMAT, reason) };
                match fault.kind {
                    ErrorKind::NotPerfData => damaged(c"the file is not a perf.data"),
                    ErrorKind::ObsoleteFormat => {
                        unsupported(c"the file is in perf's obsolete PERFFILE format")
                    }
                    ErrorKind::TooManyEvents => unsupported(c"the file has more events than the limit"),
                    ErrorKind::CutHeader => damaged(c"the file ends inside its header"),
                    ErrorKind::BadHeader | ErrorKind::BadAttr => damaged(c"the file's header is damaged"),
                    _ => damaged(c"a record is damaged"),
                }
            }
            Error::NoPtEvent => {
                Self::new(PTCORR_E_FORMAT, c"none of the file's events is the Intel PT event")
            }
            Error::Compressed => unsupported(c"the file has compressed records (perf record -z)"),
            Error::TooManyQueues(_) => unsupported(c"more CPUs or threads have trace than the limit"),
            Error::TooManyBuffers(_) => unsupported(c"the file has more buffers of trace than the limit"),
            Error::TooManyStamps(_) | Error::StampsTooDense(_) => {
                unsupported(c"the trace has more timestamps than the limit")
            }
            Error::TooManyClocks(_) => unsupported(c"the trace has more guest clocks than the limit"),
            Error::NoRoom => Self::new(PTCORR_E_TABLE_FULL, c"the workspace is too small"),
        }
    }

    pub(super) fn of_result(correlated: &Correlated<'_>) -> Option<Self> {
        let recording = &correlated.recording;
        if recording.shortfalls.contains(&Shortfall::OtherFiles) {
            let reason = c"the file is only one part of a folder (perf record --threads)";
            return Some(Self::new(PTCORR_E_UNSUPPORTED, reason));
        }
        if correlated.solution.contradiction().is_some() {
            return Some(Self::new(PTCORR_E_CONTRADICTED, c"the trace contradicts a given offset"));
        }
        let reason = match recording.check_intel_pt() {
            Ok(()) if recording.pt_config()?.tsc => return None,
            Ok(()) => c"the trace was recorded with tsc=0, so it has no timestamps",
            Err(NoTrace::NotRecorded) => c"Intel PT was not recorded",
            Err(NoTrace::CoreSight) => c"the trace is Arm CoreSight, not Intel PT",
            Err(NoTrace::Undescribed) => c"no AUXTRACE_INFO record says what the trace is",
            Err(NoTrace::NoSnapshot) => c"no snapshot was taken",
            Err(NoTrace::OffInVmx) => c"this CPU cannot trace in VMX operation, so nothing was traced",
            Err(NoTrace::NotSaved) => c"the kernel traced, but the recorder saved none of it",
            Err(NoTrace::NothingTraced) => c"nothing was traced",
        };
        Some(Self::new(PTCORR_ABSENT, reason))
    }
}
