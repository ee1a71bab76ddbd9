//! Writing trace out of a recording.

mod coresight;
mod drains;
mod dump;
mod file;
mod framing;
mod intel_pt;
mod report;
mod sinks;
mod sources;

use anyhow::{Result, bail};
pub(crate) use dump::from_dump;
pub(crate) use file::is_trace_file;
use ptcorr_core::recording::TraceKind;
use ptcorr_hosted::correlation::Options;
use ptcorr_hosted::input::Input;
use ptcorr_hosted::output::OutputFolder;
use report::{Extraction, cut_note};

/// Fills `folder`, or says why there is nothing to put in it.
pub(crate) fn from_recording(input: &Input, options: &Options, folder: &OutputFolder) -> Result<Extraction> {
    let (name, recording) = (input.name(), input.recording()?);
    let missing = input.missing(&recording);
    let repeated_bytes = recording.buffers.iter().map(|buffer| buffer.bytes().len() as u64).sum::<u64>()
        - recording.trace_bytes();
    let mut extraction = match recording.trace {
        TraceKind::CoreSight(_) => coresight::from_recording(input, &recording, folder)?,
        TraceKind::None if recording.queues.is_empty() => bail!(
            "{name} has nothing to extract: it holds no hardware trace{}; record with `perf record -e \
             intel_pt//` or `-e cs_etm//`",
            cut_note(&missing)
        ),
        TraceKind::Other(kind) => {
            bail!("{name} holds AUX trace of type {kind}; only Intel PT and CoreSight can be extracted")
        }
        _ => intel_pt::from_recording(input, recording, options, folder)?,
    };
    extraction.repeated_bytes = repeated_bytes;
    extraction.notes.splice(..0, missing);
    Ok(extraction)
}
