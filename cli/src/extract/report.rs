//! What was written, for a person or as JSON.

use std::io::{self, Write};
use std::path::Path;

use ptcorr_core::recording::Owner;
use ptcorr_hosted::text::{Hex, counted, shown};
use serde::Serialize;

use crate::outcome::Outcome;

/// A person gets this many of a file's gaps; JSON has them all.
const GAPS_SHOWN: usize = 4;

#[derive(Clone, Copy, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TraceFormat {
    IntelPt,
    Coresight,
}

#[derive(Serialize)]
pub(crate) struct Extraction {
    trace: TraceFormat,
    pub(super) files: Vec<FileReport>,
    /// Left out because snapshots held them twice.
    pub(super) repeated_bytes: u64,
    /// Left out because the start of the trace or a gap took what a decoder needs to read them.
    pub(super) undecodable_bytes: u64,
    /// `None` for CoreSight.
    pub(super) guest_stamps: Option<GuestStamps>,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct GuestStamps {
    pub(super) rewritten: u64,
    pub(super) estimated: u64,
    pub(super) unsolved: u64,
}

impl GuestStamps {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.rewritten > 0 {
            let estimates =
                if self.estimated > 0 { format!(", {} by estimate", self.estimated) } else { String::new() };
            writeln!(out, "Put {} in host time{estimates}", counted(self.rewritten, "guest stamp"))?;
        }
        if self.unsolved > 0 {
            let count = counted(self.unsolved, "stamp");
            writeln!(
                out,
                "Left {count} unsolved, perhaps in guest time; `ptcorr correlate` shows which, and --offsets can solve them"
            )?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub(super) struct FileReport {
    pub(super) name: String,
    pub(super) cpu: Option<u32>,
    pub(super) thread: Option<u32>,
    pub(super) trace_id: Option<u8>,
    pub(super) bytes: u64,
    pub(super) gaps: u64,
    pub(super) stretches: Vec<FileStretch>,
}

/// File offsets between two gaps.
#[derive(Serialize)]
pub(super) struct FileStretch {
    pub(super) start: Hex,
    pub(super) end: Hex,
    /// The first PSB or A-sync.
    pub(super) sync: Option<Hex>,
}

impl FileReport {
    pub(super) fn new(name: String, owner: Option<Owner>, trace_id: Option<u8>) -> Self {
        let (cpu, thread) = match owner {
            Some(Owner::Cpu(cpu)) => (Some(cpu), None),
            Some(Owner::Thread(tid)) => (None, Some(tid)),
            None => (None, None),
        };
        Self { name, cpu, thread, trace_id, bytes: 0, gaps: 0, stretches: Vec::new() }
    }

    fn describe(&self, kind: TraceFormat) -> String {
        let mut facts = vec![counted(self.bytes, "byte")];
        if let (Some(cpu), Some(_)) = (self.cpu, self.trace_id) {
            facts.push(format!("CPU {cpu}"));
        }
        if kind == TraceFormat::Coresight {
            let sync = self.stretches.iter().find_map(|stretch| stretch.sync);
            facts
                .push(sync.map_or_else(|| "no ETMv4 or ETE sync".into(), |at| format!("first sync at {at}")));
        }
        if self.gaps > 0 {
            let places: Vec<_> =
                self.stretches[1..].iter().take(GAPS_SHOWN).map(|it| it.start.to_string()).collect();
            let more = if self.gaps > GAPS_SHOWN as u64 { " ... (--json lists all)" } else { "" };
            facts.push(format!("{} at {}{more}", counted(self.gaps, "gap"), places.join(" ")));
        }
        facts.join(", ")
    }
}

impl Extraction {
    pub(super) fn new(trace: TraceFormat) -> Self {
        Self {
            trace,
            files: Vec::new(),
            repeated_bytes: 0,
            undecodable_bytes: 0,
            guest_stamps: None,
            notes: Vec::new(),
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        if self.guest_stamps.as_ref().is_some_and(|stamps| stamps.unsolved > 0) {
            Outcome::Unsolved
        } else {
            Outcome::Done
        }
    }

    pub(crate) fn write(&self, folder: &Path, out: &mut impl Write) -> io::Result<()> {
        let (trace, undecodable) = match self.trace {
            TraceFormat::IntelPt => ("Intel PT", "before a first PSB or in a cut packet"),
            TraceFormat::Coresight => ("CoreSight", "before a first trace ID or in a cut frame"),
        };
        writeln!(
            out,
            "Wrote {} of {trace} trace to {}",
            counted(self.files.len() as u64, "file"),
            shown(folder)
        )?;
        let width = self.files.iter().map(|file| file.name.len()).max().unwrap_or(0);
        for file in &self.files {
            writeln!(out, "  {:width$}  {}", file.name, file.describe(self.trace))?;
        }
        for (bytes, why) in
            [(self.repeated_bytes, "that snapshots repeat"), (self.undecodable_bytes, undecodable)]
        {
            if bytes > 0 {
                writeln!(out, "Left out {} {why}", counted(bytes, "byte"))?;
            }
        }
        self.guest_stamps.iter().try_for_each(|stamps| stamps.write(out))?;
        self.notes.iter().try_for_each(|note| writeln!(out, "Note: {note}"))
    }
}

/// What a cut file lacks, to put into a sentence.
pub(super) fn cut_note(missing: &[String]) -> String {
    missing.first().map(|missing| format!(" ({missing})")).unwrap_or_default()
}
