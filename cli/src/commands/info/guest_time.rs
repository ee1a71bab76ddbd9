//! Whether a trace holds guest time.

use std::fmt;

use anyhow::Result;
use ptcorr_core::recording::Correlated;
use ptcorr_hosted::input::{Input, blind_spots};
use ptcorr_hosted::text::counted;
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Presence {
    /// Some stamps are in guest time.
    Present,
    /// Some stamps cannot be shown to be in host time.
    Possible,
    /// Guests ran, and their stamps are in host time.
    Correlated,
    Absent,
    /// The trace has no stamps.
    Untimed,
    /// The trace has no PSB to start decoding at.
    Unreadable,
}

#[derive(Serialize)]
pub(super) struct GuestTime {
    verdict: Presence,
    vms: u64,
    host_time_stamps: u64,
    guest_time_stamps: u64,
    unsolved_stamps: u64,
    /// Of the guests' stamps, those whose host time is an estimate.
    estimated_stamps: u64,
    /// No stamp is a guest's, but some of what ran is not in the trace.
    #[serde(skip)]
    may_miss_guests: bool,
}

impl GuestTime {
    pub(super) fn new(input: &Input, correlated: &Correlated<'_>) -> Result<Self> {
        let summary = correlated.summary();
        let host_time_stamps = summary.host + summary.unchanged;
        let verdict = match (summary.rewritten, summary.unsolved, host_time_stamps) {
            (1.., ..) => Presence::Present,
            (_, 1.., _) => Presence::Possible,
            _ if summary.estimated > 0 => Presence::Possible,
            (.., 0) if !correlated.recording.has_psb() => Presence::Unreadable,
            (.., 0) => Presence::Untimed,
            _ if summary.saw_guest => Presence::Correlated,
            _ => Presence::Absent,
        };
        let (guest_time_stamps, unsolved_stamps) = (summary.rewritten, summary.unsolved);
        Ok(Self {
            verdict,
            vms: input.roster(correlated)?.vms().count() as u64,
            host_time_stamps,
            guest_time_stamps,
            unsolved_stamps,
            estimated_stamps: summary.estimated,
            may_miss_guests: summary.unchanged == 0 && !blind_spots(&correlated.recording).is_empty(),
        })
    }
}

impl fmt::Display for GuestTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = counted(self.host_time_stamps + self.guest_time_stamps + self.unsolved_stamps, "timestamp");
        match self.verdict {
            Presence::Present => {
                write!(f, "yes, in {} of {all}; `ptcorr correlate` rewrites them", self.guest_time_stamps)
            }
            Presence::Possible if self.unsolved_stamps == 0 => write!(
                f,
                "perhaps: none shows, but only an estimate puts {} of {all} in host time",
                self.estimated_stamps
            ),
            Presence::Possible => {
                write!(f, "perhaps, in {} of {all}; `ptcorr correlate` says more", self.unsolved_stamps)
            }
            Presence::Correlated | Presence::Absent if self.may_miss_guests => {
                write!(f, "none in what could be read ({all}), but that is not all that ran")
            }
            Presence::Unreadable => write!(f, "unknown: the trace has no PSB to start decoding at"),
            Presence::Correlated => write!(f, "no: guests ran, but the trace is in host time ({all})"),
            Presence::Absent => write!(f, "no: the trace shows no guest ({all})"),
            Presence::Untimed => write!(f, "no: the trace has no timestamps"),
        }
    }
}
