//! Sorting CoreSight bytes into a file for each source.

use std::collections::BTreeMap;

use anyhow::Result;
use ptcorr_core::coresight::{Deformatter, Event, Framing, SyncFinder};
use ptcorr_hosted::input::Owner;
use ptcorr_hosted::output::OutputFolder;

use super::file::TraceFile;
use super::report::{FileReport, Report};

/// One source's file.
pub(super) struct Source<'a> {
    file: TraceFile<'a>,
    finder: SyncFinder,
}

impl<'a> Source<'a> {
    pub(super) fn new(folder: &'a OutputFolder, report: FileReport) -> Self {
        Self { file: TraceFile::new(folder, report), finder: SyncFinder::new() }
    }

    pub(super) fn mark_gap(&mut self) {
        self.file.mark_gap();
        self.finder = SyncFinder::new();
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write(bytes)?;
        if let Some(offset) = self.finder.feed(bytes) {
            self.file.mark_sync(offset);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Option<FileReport>> {
        self.file.finish()
    }
}

/// One stream of frames: a dump, or a ring.
pub(super) struct Frames<'a> {
    /// The ring's name, for files whose ID does not tell their source.
    name: &'a str,
    deformatter: Deformatter,
    /// A bit for each ID that has had no bytes since the last gap.
    interrupted: u128,
}

impl<'a> Frames<'a> {
    pub(super) fn new(name: &'a str, framing: Framing) -> Self {
        Self { name, deformatter: Deformatter::new(framing), interrupted: 0 }
    }

    /// The first byte is at this offset, as in a snapshot of a ring that has wrapped.
    pub(super) fn begin_at(&mut self, offset: u64) {
        self.deformatter.restart_at(offset);
        self.interrupted = if offset == 0 { 0 } else { u128::MAX };
    }
}

pub(super) struct Sources<'a> {
    folder: &'a OutputFolder,
    /// The CPU of each ID. `None` where CPUs with different sinks share it.
    cpus: BTreeMap<u8, Option<u32>>,
    /// By ID and, for a shared ID, ring.
    files: BTreeMap<(u8, Option<&'a str>), Source<'a>>,
    undecodable: u64,
}

impl<'a> Sources<'a> {
    /// `trace_ids` has the ID of each CPU, as far as known.
    pub(super) fn new(folder: &'a OutputFolder, trace_ids: &BTreeMap<u32, u8>) -> Self {
        let mut cpus = BTreeMap::new();
        for (&cpu, &id) in trace_ids {
            cpus.entry(id).and_modify(|only| *only = None).or_insert(Some(cpu));
        }
        Self { folder, cpus, files: BTreeMap::new(), undecodable: 0 }
    }

    /// Trace is missing in `frames`, which go on from this offset.
    pub(super) fn mark_gap(&mut self, frames: &mut Frames<'a>, offset: u64) {
        self.end(frames);
        frames.deformatter.restart_at(offset);
        frames.interrupted = u128::MAX;
    }

    pub(super) fn end(&mut self, frames: &Frames<'a>) {
        self.undecodable += frames.deformatter.pending() as u64;
    }

    pub(super) fn feed(&mut self, frames: &mut Frames<'a>, mut bytes: &[u8]) -> Result<()> {
        while let Some(event) = frames.deformatter.next(&mut bytes) {
            let Event::Data(run) = event else {
                frames.interrupted = u128::MAX;
                continue;
            };
            if let Some(id) = run.source() {
                let source = self.source(id, frames.name);
                if frames.interrupted & (1 << id) != 0 {
                    frames.interrupted &= !(1 << id);
                    source.mark_gap();
                }
                source.write(run.bytes())?;
            } else if run.id().is_none() {
                self.undecodable += run.bytes().len() as u64;
            }
        }
        Ok(())
    }

    fn source(&mut self, id: u8, ring: &'a str) -> &mut Source<'a> {
        let cpu = self.cpus.get(&id).copied();
        let ring = (cpu == Some(None)).then_some(ring);
        self.files.entry((id, ring)).or_insert_with(|| {
            let prefix = ring.map(|ring| format!("{ring}-")).unwrap_or_default();
            let name = format!("{prefix}id-{id:#04x}.bin");
            Source::new(self.folder, FileReport::new(name, cpu.flatten().map(Owner::Cpu), Some(id)))
        })
    }

    pub(super) fn finish(self, report: &mut Report) -> Result<()> {
        report.undecodable_bytes += self.undecodable;
        for source in self.files.into_values() {
            report.files.extend(source.finish()?);
        }
        Ok(())
    }
}
