//! What core finds wrong with a recording, as sentences that name the file and the remedy.

use anyhow::{Result, anyhow, bail, ensure};
use ptcorr_core::perf_data::{Completeness, ErrorKind};
use ptcorr_core::recording::{Error, NoTrace, Place, Recording, Shortfall};

use super::Input;
use crate::text::counted;

const OFF_IN_VMX: &str = "this CPU cannot trace in VMX operation, so the kernel kept Intel PT off while KVM was in \
                          use (AUX records are flagged PARTIAL)";

impl Input {
    /// An error of core, for the user.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        let name = self.name();
        match error {
            Error::Header(fault) => {
                let name = self.file_name(0);
                match fault.kind {
                    ErrorKind::NotPerfData => {
                        anyhow!("{name} is not a perf.data; give a file that `perf record` wrote")
                    }
                    ErrorKind::ObsoleteFormat => {
                        anyhow!("{name} has {error}; record again with a newer perf")
                    }
                    ErrorKind::TooManyEvents => anyhow!("{name} has {error}; record fewer events"),
                    _ => anyhow!("{name} is damaged: it has {error}; copy it again from its source"),
                }
            }
            Error::Record { file, .. } => anyhow!(
                "{} is damaged: it has {error}; copy it again from its source, or keep what comes before with \
                 `head -c OFFSET`",
                self.file_name(file)
            ),
            Error::Compressed => anyhow!("{name} has {error} that cannot be read"),
            Error::NoPtEvent => {
                anyhow!("{name} is damaged: none of its events is the Intel PT event; copy it again")
            }
            Error::TooManyQueues(_) => anyhow!("{name} has {error}, which is the limit; record fewer"),
            Error::TooManyBuffers(_) => anyhow!(
                "{name} has {error}, which is the limit; record for a shorter time, or with a larger ring (-m ,SIZE)"
            ),
            Error::TooManyStamps(_) => anyhow!(
                "{name} holds {error}, which is the limit; record for a shorter time, or with a \
                 longer psb_period"
            ),
            Error::StampsTooDense(_) | Error::TooManyClocks(_) => {
                anyhow!("{name} holds {error}, which is past the limit; no CPU sends such trace")
            }
            Error::NoRoom => {
                anyhow!(
                    "{name} needs more memory than this process may have; raise the limit, or record less"
                )
            }
        }
    }

    /// A sentence for each thing that a cut or unfinished recording lacks.
    pub fn missing(&self, recording: &Recording<'_>) -> Vec<String> {
        let mut missing =
            Vec::from_iter(recording.data.as_ref().and_then(|data| cut(data.header.completeness())));
        missing.extend(recording.shortfalls.iter().map(|shortfall| self.shortfall(*shortfall)));
        let unreadable = recording.losses.unreadable_samples;
        if unreadable != 0 {
            missing.push(format!("{} that may hold trace could not be read", counted(unreadable, "sample")));
        }
        missing
    }

    /// The sentence for one [`Shortfall`].
    pub fn shortfall(&self, shortfall: Shortfall) -> String {
        match shortfall {
            Shortfall::LooseBytes { file, offset, count } => {
                let (name, count) = (self.file_name(file), counted(count, "byte"));
                format!("{name} ends in {count} of no whole record, at offset {offset:#x}")
            }
            Shortfall::CutPayload { file, offset, count } => {
                let (name, count) = (self.file_name(file), counted(count, "byte"));
                format!("the payload of the record at offset {offset:#x} of {name} lacks {count}")
            }
            Shortfall::OtherFiles => format!(
                "{} is only the main file of `perf record --threads`: the data.N files, with most records, are missing",
                self.name()
            ),
            Shortfall::CutExpansion(file) => {
                format!("the compressed records of {} end inside a record", self.file_name(file))
            }
        }
    }

    /// Fails, with the reason, if the recording has no Intel PT trace.
    pub fn require_intel_pt(&self, recording: &Recording<'_>) -> Result<()> {
        let Err(reason) = recording.check_intel_pt() else { return Ok(()) };
        let name = self.name();
        let cut = self.missing(recording).first().map(|missing| format!(" ({missing})")).unwrap_or_default();
        let none = format!("{name} holds no Intel PT data{cut}");
        match reason {
            NoTrace::NotRecorded => bail!("{none}; record with `perf record -e intel_pt//`"),
            NoTrace::CoreSight => {
                bail!("{name} holds Arm CoreSight trace, not Intel PT; `ptcorr extract` writes it out")
            }
            NoTrace::Undescribed => {
                bail!("{name} has AUX trace but no AUXTRACE_INFO record to say what it is; record again")
            }
            NoTrace::NoSnapshot => bail!("{none}: take a snapshot, by sending SIGUSR2 to perf record -S"),
            NoTrace::OffInVmx => {
                bail!("{none}: {OFF_IN_VMX}; `ptcorr record` uses KVM's tracepoints instead")
            }
            NoTrace::NotSaved => {
                bail!(
                    "{none}: the kernel traced, but perf saved none of it; record again, and let perf finish"
                )
            }
            NoTrace::NothingTraced => bail!("{none}: nothing was traced; check the CPUs and filters"),
        }
    }

    /// As [`require_intel_pt`](Self::require_intel_pt), for work that needs timestamps.
    pub fn require_timed_intel_pt(&self, recording: &Recording<'_>) -> Result<()> {
        self.require_intel_pt(recording)?;
        ensure!(
            recording.pt_config().is_none_or(|config| config.tsc),
            "{} was recorded with tsc=0, so it has no timestamps; record again with tsc=1",
            self.name()
        );
        Ok(())
    }

    /// Fails, with the reason, if some trace cannot be changed where it lies.
    pub fn require_rewritable(&self, recording: &Recording<'_>) -> Result<()> {
        ensure!(
            recording.parts.iter().all(|part| part.place != Place::Compressed),
            "the trace of {} lies inside compressed records, where it cannot be rewritten; record without \
             -z, or have `ptcorr extract` write it out in host time",
            self.name()
        );
        Ok(())
    }
}

/// The sentence for a header that promises more than there is.
pub fn cut(completeness: Completeness) -> Option<String> {
    Some(match completeness {
        Completeness::Unfinished => {
            "the recorder did not finish (the data size is 0): the last records and the \
                                     machine's description are missing"
                .to_owned()
        }
        Completeness::RecordsCut(bytes) => format!(
            "the file is cut short: {} of records and the machine's description are missing",
            counted(bytes, "byte")
        ),
        Completeness::FeaturesCut => {
            "the file is cut short after its last record: some feature sections are missing".to_owned()
        }
        _ => return None,
    })
}

/// A sentence for each reason why the trace may not show all that ran. Every report of a trace should give them.
pub fn blind_spots(recording: &Recording<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    if recording.check_intel_pt().is_err() {
        return notes;
    }
    let losses = recording.losses;
    if losses.partial > 0 {
        notes.push(format!("the trace has gaps: {OFF_IN_VMX}"));
    }
    if losses.full_ring > 0 {
        notes.push(format!(
            "the trace ring filled up {}, and what ran meanwhile is missing; record with a larger ring (-m ,SIZE)",
            counted(losses.full_ring, "time")
        ));
    }
    if !recording.has_psb() {
        notes.push(
            "the trace has no sync point (PSB), so none of it can be decoded; record for longer, or with a larger \
             snapshot or a smaller psb_period"
                .to_owned(),
        );
    }
    notes
}
