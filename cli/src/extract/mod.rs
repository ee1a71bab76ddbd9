//! Writing trace out of a recording.

mod coresight;
mod file;
mod intel_pt;
mod report;
mod sources;
mod stitch;

use anyhow::{Result, bail};

pub(crate) use coresight::from_dump;
pub(crate) use file::is_trace_file;
use report::Report;

use ptcorr_hosted::correlation::Options;
use ptcorr_hosted::input::{Recording, Trace};
use ptcorr_hosted::output::OutputFolder;
use ptcorr_hosted::text::counted;

/// Fills `folder`, or says why there is nothing to put in it.
pub(crate) fn from_recording(
    recording: &Recording<'_>,
    options: &Options,
    folder: &OutputFolder,
) -> Result<Report> {
    let name = recording.data.input.name();
    let mut report = match recording.trace {
        Trace::CoreSight(_) => coresight::from_recording(recording, folder)?,
        Trace::None if recording.queues.is_empty() => bail!(
            "{name} has nothing to extract: it holds no hardware trace{}; record with `perf record -e \
             intel_pt//` or `-e cs_etm//`",
            cut_note(recording)
        ),
        Trace::Other(kind) => {
            bail!("{name} holds AUX trace of type {kind}; only Intel PT and CoreSight can be extracted")
        }
        _ => intel_pt::from_recording(recording, options, folder)?,
    };
    report.notes.extend(recording.missing.iter().cloned());
    if recording.losses > 0 {
        let times = counted(recording.losses, "time");
        report.notes.push(format!("the kernel lost trace {times}; a larger AUX ring (-m,N) loses less"));
    }
    Ok(report)
}

/// What a cut file lacks, to put into a sentence.
fn cut_note(recording: &Recording<'_>) -> String {
    recording.missing.first().map(|missing| format!(" ({missing})")).unwrap_or_default()
}
