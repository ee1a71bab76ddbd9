//! Sorting CoreSight bytes into a file for each source.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use ptcorr_core::coresight::{Run, SyncFinder};
use ptcorr_core::recording::Owner;
use ptcorr_hosted::output::OutputFolder;

use super::file::TraceFile;
use super::report::{Extraction, FileReport};
use super::sinks::Sinks;

/// Each has a file open. The largest machines have under a thousand.
const MAX_SOURCES: usize = 4096;

/// One source's file.
pub(super) struct SourceFile<'a> {
    file: TraceFile<'a>,
    finder: SyncFinder,
}

impl<'a> SourceFile<'a> {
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

/// What has come from one sink, or from one ring whose sink is not known.
#[derive(Default)]
struct Feed {
    /// For each ID, its index in [`SourceFiles::files`].
    files: BTreeMap<u8, usize>,
    has_had_gap: bool,
}

pub(super) struct SourceFiles<'a> {
    folder: &'a OutputFolder,
    sinks: Sinks,
    first_rings: Vec<usize>,
    /// By the first ring of the sink.
    feeds: BTreeMap<usize, Feed>,
    files: Vec<SourceFile<'a>>,
    by_name: HashMap<String, usize>,
    undecodable: u64,
}

impl<'a> SourceFiles<'a> {
    pub(super) fn new(folder: &'a OutputFolder, sinks: Sinks) -> Self {
        let (first_rings, feeds, by_name) = (sinks.first_rings(), BTreeMap::new(), HashMap::new());
        Self { folder, sinks, first_rings, feeds, files: Vec::new(), by_name, undecodable: 0 }
    }

    fn first_ring(&self, ring: usize) -> usize {
        self.first_rings.get(ring).copied().unwrap_or(ring)
    }

    /// Trace is missing in a ring, and so for every source of its sink, in whichever ring that goes on.
    pub(super) fn mark_gap(&mut self, ring: usize) {
        let feed = self.feeds.entry(self.first_ring(ring)).or_default();
        feed.has_had_gap = true;
        feed.files.values().for_each(|&index| self.files[index].mark_gap());
    }

    pub(super) fn leave_out(&mut self, bytes: usize) {
        self.undecodable += bytes as u64;
    }

    pub(super) fn write(&mut self, ring: usize, run: &Run) -> Result<()> {
        let Some(id) = run.source() else {
            self.leave_out(if run.id().is_none() { run.bytes().len() } else { 0 });
            return Ok(());
        };
        let ring = self.first_ring(ring);
        let feed = self.feeds.entry(ring).or_default();
        if let Some(&index) = feed.files.get(&id) {
            return self.files[index].write(run.bytes());
        }
        let (name, cpu) = self.sinks.source(ring, id);
        let index = *self.by_name.entry(name).or_insert_with_key(|name| {
            self.files.push(SourceFile::new(
                self.folder,
                FileReport::new(name.clone(), cpu.map(Owner::Cpu), Some(id)),
            ));
            self.files.len() - 1
        });
        ensure!(index < MAX_SOURCES, "the trace has more than the limit of {MAX_SOURCES} CoreSight sources");
        feed.files.insert(id, index);
        if feed.has_had_gap {
            self.files[index].mark_gap();
        }
        self.files[index].write(run.bytes())
    }

    pub(super) fn finish(self, extraction: &mut Extraction) -> Result<()> {
        extraction.undecodable_bytes += self.undecodable;
        let finished = self.files.into_iter().filter_map(|file| file.finish().transpose());
        let mut files = finished.collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|file| (file.trace_id, file.cpu));
        extraction.files.extend(files);
        Ok(())
    }
}
