//! One file of trace, and its name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;
use ptcorr_hosted::input::{Owner, Queue};
use ptcorr_hosted::output::OutputFolder;
use ptcorr_hosted::text::Hex;

use super::report::{FileReport, Stretch};

/// Whether `extract` could have made a file of this name.
pub(crate) fn is_trace_file(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    let stem = name.strip_suffix(".pt").or_else(|| name.strip_suffix(".bin"));
    let number = ["cpu", "thread", "id-0x"].into_iter().find_map(|prefix| stem?.strip_prefix(prefix));
    number.is_some_and(|number| number.starts_with(|first: char| first.is_ascii_digit()))
}

/// A name for each queue: `cpu3` or `thread42`, and `cpu3-2` for a second queue of the same owner.
pub(super) fn queue_names(queues: &[Queue<'_>]) -> Vec<String> {
    let mut seen = HashMap::new();
    let name = |queue: &Queue<'_>| {
        let owner = match queue.owner {
            Owner::Cpu(cpu) => format!("cpu{cpu}"),
            Owner::Thread(tid) => format!("thread{tid}"),
        };
        let count = seen.entry(queue.owner).and_modify(|count| *count += 1).or_insert(1);
        if *count == 1 { owner } else { format!("{owner}-{count}") }
    };
    queues.iter().map(name).collect()
}

/// A file that keeps count of its stretches. It comes to be with its first byte.
pub(super) struct TraceFile<'a> {
    folder: &'a OutputFolder,
    out: Option<BufWriter<File>>,
    report: FileReport,
    after_gap: bool,
}

impl<'a> TraceFile<'a> {
    pub(super) fn new(folder: &'a OutputFolder, report: FileReport) -> Self {
        Self { folder, out: None, report, after_gap: true }
    }

    /// The next byte starts a new stretch.
    pub(super) fn mark_gap(&mut self) {
        self.after_gap = true;
    }

    /// Notes where a decoder can start, counted from the start of the current stretch.
    pub(super) fn mark_sync(&mut self, offset: u64) {
        if let Some(stretch) = self.report.stretches.last_mut() {
            stretch.sync = Some(Hex(stretch.start.0 + offset));
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let out = match &mut self.out {
            Some(out) => out,
            None => self
                .out
                .insert(BufWriter::with_capacity(1 << 16, self.folder.create_file(&self.report.name)?)),
        };
        out.write_all(bytes).map_err(|error| self.folder.write_error(&error))?;
        let start = Hex(self.report.bytes);
        self.report.bytes += bytes.len() as u64;
        let end = Hex(self.report.bytes);
        match self.report.stretches.last_mut() {
            Some(stretch) if !self.after_gap => stretch.end = end,
            _ => self.report.stretches.push(Stretch { start, end, sync: None }),
        }
        self.after_gap = false;
        Ok(())
    }

    /// `None` if nothing was written.
    pub(super) fn finish(self) -> Result<Option<FileReport>> {
        let Some(mut out) = self.out else { return Ok(None) };
        out.flush().map_err(|error| self.folder.write_error(&error))?;
        Ok(Some(FileReport { gaps: self.report.stretches.len() as u64 - 1, ..self.report }))
    }
}
