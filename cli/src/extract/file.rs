//! One file of trace, and its name.

use std::collections::HashMap;
use std::fs::{File, FileType};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use ptcorr_core::packet::PSB;
use ptcorr_core::recording::{Owner, Queue};
use ptcorr_hosted::output::OutputFolder;
use ptcorr_hosted::text::Hex;

use super::report::{FileReport, FileStretch};

/// The permissions of the group and of others.
const SHARED_MODE: u32 = 0o077;

/// Whether `extract` could have made this entry of `folder`. The name alone does not decide: `cpu0.bin` may be firmware.
pub(crate) fn is_trace_file(folder: &Path, name: &Path, kind: FileType) -> bool {
    let path = folder.join(name);
    let starts_with_psb = || {
        let mut head = [0; PSB.len()];
        File::open(&path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == PSB
    };
    // CoreSight trace may start with any bytes.
    let is_private = || path.metadata().is_ok_and(|it| it.mode() & SHARED_MODE == 0);
    let name = name.to_str().unwrap_or_default();
    let is_source = |stem: &str| match stem.split_once("id-0x") {
        Some((ring, id)) => {
            u8::from_str_radix(id, 16).is_ok_and(|number| format!("{number:02x}") == id)
                && (ring.is_empty() || ring.strip_suffix('-').is_some_and(is_queue_name))
        }
        None => is_queue_name(stem),
    };
    kind.is_file()
        && ((name.strip_suffix(".pt").is_some_and(is_queue_name) && starts_with_psb())
            || (name.strip_suffix(".bin").is_some_and(is_source) && is_private()))
}

/// Whether [`queue_names`] could give this one.
fn is_queue_name(name: &str) -> bool {
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| number.to_string() == text);
    let (owner, count) = name.split_once('-').unwrap_or((name, "2"));
    // A higher count is more likely a year or a date that the user added.
    number(count).is_some_and(|count| (2..100).contains(&count))
        && owner.strip_prefix("cpu").or_else(|| owner.strip_prefix("thread")).and_then(number).is_some()
}

/// A name for each queue: `cpu3` or `thread42`, and `cpu3-2` for a second queue of the same owner.
pub(super) fn queue_names(queues: &[Queue]) -> Vec<String> {
    let mut seen = HashMap::new();
    let name = |queue: &Queue| {
        let owner = match queue.owner {
            Some(Owner::Cpu(cpu)) => format!("cpu{cpu}"),
            Some(Owner::Thread(tid)) => format!("thread{tid}"),
            None => "cpu0".to_owned(),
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
            _ => self.report.stretches.push(FileStretch { start, end, sync: None }),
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
