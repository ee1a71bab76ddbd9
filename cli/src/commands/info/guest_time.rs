//! Whether a trace holds guest time.

use std::fmt;

use ptcorr_hosted::correlation::Correlation;
use ptcorr_hosted::text::counted;
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    /// Some stamps are in guest time.
    Present,
    /// Some stamps cannot be shown to be in host time.
    Possible,
    /// Guests ran, and their stamps are in host time.
    Correlated,
    Absent,
    /// The trace has no stamps.
    Untimed,
}

#[derive(Serialize)]
pub(super) struct GuestTime {
    verdict: Verdict,
    vms: u64,
    host_time_stamps: u64,
    guest_time_stamps: u64,
    unsolved_stamps: u64,
}

impl GuestTime {
    pub(super) fn new(solved: &Correlation<'_>) -> Self {
        let summary = &solved.summary;
        let host_time_stamps = summary.host + summary.unchanged;
        let verdict = match (summary.rewritten, summary.unsolved, host_time_stamps) {
            (1.., ..) => Verdict::Present,
            (_, 1.., _) => Verdict::Possible,
            (.., 0) => Verdict::Untimed,
            _ if summary.saw_guest => Verdict::Correlated,
            _ => Verdict::Absent,
        };
        let (guest_time_stamps, unsolved_stamps) = (summary.rewritten, summary.unsolved);
        Self { verdict, vms: solved.vms.len() as u64, host_time_stamps, guest_time_stamps, unsolved_stamps }
    }
}

impl fmt::Display for GuestTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = counted(self.host_time_stamps + self.guest_time_stamps + self.unsolved_stamps, "timestamp");
        match self.verdict {
            Verdict::Present => {
                write!(f, "yes, in {} of {all}; `ptcorr correlate` rewrites them", self.guest_time_stamps)
            }
            Verdict::Possible => {
                write!(f, "perhaps, in {} of {all}; `ptcorr correlate` says more", self.unsolved_stamps)
            }
            Verdict::Correlated => write!(f, "no: guests ran, but the trace is in host time ({all})"),
            Verdict::Absent => write!(f, "no: the trace shows no guest ({all})"),
            Verdict::Untimed => write!(f, "no: the trace has no timestamps"),
        }
    }
}
