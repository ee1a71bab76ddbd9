//! `info` for pKVM.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use ptcorr_hosted::input::Input;
use ptcorr_hosted::text::{counted, json_path};
use serde::Serialize;

use super::contents::list;
use super::describe::word;
use super::faults::Faults;
use super::source::{Format, Pkvm};
use super::text::Unreadable;
use crate::activity::layout::{self, Unit, seconds};

#[derive(Serialize)]
struct PkvmInfo {
    input: String,
    /// `None` for a live stream.
    bytes: Option<u64>,
    source: Format,
    first_time_ns: u64,
    last_time_ns: u64,
    cpus: BTreeSet<u64>,
    vcpus: BTreeSet<u64>,
    kinds: BTreeMap<&'static str, u64>,
    slices: u64,
    faults: Faults,
    unreadable_lines: Unreadable,
    notes: Vec<String>,
}

/// Describes pKVM text or a Perfetto trace. Says whether the input is one of those.
pub(crate) fn info(input: &Input, json: bool, out: &mut dyn Write) -> Result<bool> {
    let Some(format) = Format::of(input.bytes()) else { return Ok(false) };
    let mut slices = 0;
    let findings = Pkvm::whole(input, format).run(|step| {
        slices += u64::from(step.slice.is_some());
        Ok(())
    })?;
    let (contents, traced) = (findings.contents, findings.traced);
    let info = PkvmInfo {
        input: json_path(input.path()),
        bytes: input.rest().is_none().then(|| input.size()),
        source: format,
        first_time_ns: traced.map_or(0, |it| it.start),
        last_time_ns: traced.map_or(0, |it| it.end),
        cpus: contents.cpus,
        vcpus: contents.vcpus,
        kinds: contents.kinds.into_iter().map(|(kind, count)| (word(kind.name()), count)).collect(),
        slices,
        faults: findings.faults,
        unreadable_lines: findings.unreadable,
        notes: findings.notes,
    };
    if json { layout::json_report(out, &info) } else { info.write(&input.name(), out) }?;
    Ok(true)
}

impl PkvmInfo {
    fn write(&self, name: &str, out: &mut dyn Write) -> Result<()> {
        let form = match self.source {
            Format::TracePipe => "as text",
            Format::Perfetto => "in a Perfetto trace",
        };
        let (first, last) = (self.first_time_ns, self.last_time_ns);
        let events: Vec<_> = self.kinds.iter().map(|(name, count)| format!("{count} {name}")).collect();
        writeln!(out, "{name}: pKVM hypervisor events {form}")?;
        writeln!(
            out,
            "  time    {} to {} ({})",
            seconds(first),
            seconds(last),
            Unit::Nanoseconds.show(last - first)
        )?;
        writeln!(out, "  CPUs    {}", list(&self.cpus))?;
        if !self.vcpus.is_empty() {
            writeln!(out, "  vCPUs   threads {}", list(&self.vcpus))?;
        }
        writeln!(out, "  events  {}; {}", events.join(", "), counted(self.slices, "slice"))?;
        layout::notes(out, &self.notes)?;
        Ok(writeln!(out, "`ptcorr stats`, `events` and `timeline` read it. It needs no correlation.")?)
    }
}
