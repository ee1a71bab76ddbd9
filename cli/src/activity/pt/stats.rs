//! `stats` for VMs: from the model of guests to a report, as text or JSON.

use std::io::Write;

use anyhow::Result;
use ptcorr_core::room::Room;
use rayon::ThreadPoolBuilder;

use super::report::{Report, StatsRequest};
use super::source::Pt;
use crate::activity::layout;

/// Reports on `source` and, if there is a `baseline`, on what has changed since that one.
pub(crate) fn stats(
    source: &Pt<'_>,
    baseline: Option<&Pt<'_>>,
    request: &StatsRequest,
    out: &mut dyn Write,
) -> Result<()> {
    let pool = ThreadPoolBuilder::new().num_threads(source.input.room(source.threads).threads()).build()?;
    let report = pool.install(|| Report::new(source, baseline, request))?;
    if request.json { layout::json_report(out, &report) } else { Ok(report.write(request.each, out)?) }
}
