//! The records inside the compressed records of `perf record -z`.

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use ptcorr_core::perf_data::{Body, ByteOrder, ErrorKind, RecordKind, Records};
use ptcorr_core::recording::Section;
use zstd::stream::raw::{Decoder, Operation};

use super::spool::Spool;

/// How much is expanded at a time.
const STEP: usize = 128 << 10;
/// The stream may expand to this, plus `MAX_RATIO` times its own size: a small file cannot fill the disk.
const FREE_EXPANSION: usize = 256 << 20;
const MAX_RATIO: usize = 1024;

/// Where a compressed record ends, and how far the stream has expanded by then.
struct Milestone {
    record: u64,
    record_end: u64,
    expanded: usize,
}

/// What the compressed records of a recording hold, in a temporary file.
pub(super) struct Expansion {
    map: Mmap,
    /// For each of the recording's files.
    milestones: Vec<Vec<Milestone>>,
}

impl Expansion {
    /// Expands the one zstd stream of each file. `name` names a file by its index.
    pub(super) fn new(files: &[Section<'_>], order: ByteOrder, name: impl Fn(u32) -> String) -> Result<Self> {
        let (mut spool, mut step, mut allowance) = (Spool::new()?, vec![0; STEP], FREE_EXPANSION);
        let mut milestones = Vec::new();
        for file in files {
            let (mut decoder, mut own) = (Decoder::new()?, Vec::new());
            for record in Records::new(file.bytes, order, file.offset).map_while(Result::ok) {
                if !is_compressed(record.kind()) {
                    continue;
                }
                let place = || cannot_expand(record.offset(), &name(file.file));
                let Body::Compressed(mut rest) = record.body().with_context(place)? else { continue };
                allowance = allowance.saturating_add(rest.len() * MAX_RATIO);
                loop {
                    let status = decoder.run_on_buffers(rest, &mut step).with_context(place)?;
                    rest = &rest[status.bytes_read..];
                    spool.append(&step[..status.bytes_written])?;
                    ensure!(
                        spool.len() <= allowance,
                        "{}: it expands over {MAX_RATIO} times, which is the limit; record without -z",
                        place()
                    );
                    if rest.is_empty() && status.bytes_written < STEP {
                        break;
                    }
                }
                let (record, record_end) = (record.offset(), record.payload_offset());
                own.push(Milestone { record, record_end, expanded: spool.len() });
            }
            milestones.push(own);
        }
        Ok(Self { map: spool.map()?, milestones })
    }

    /// The files' records, with each inner one after the compressed record that completes it.
    pub(super) fn sections<'a>(
        &'a self,
        files: &[Section<'a>],
        order: ByteOrder,
        name: impl Fn(u32) -> String,
    ) -> Result<Vec<Section<'a>>> {
        let (mut sections, mut start) = (Vec::new(), 0);
        for (file, milestones) in files.iter().zip(&self.milestones) {
            let end = milestones.last().map_or(start, |last| last.expanded);
            let mut outer = *file;
            let mut inner = Section { bytes: &self.map[start..end], offset: 0, expanded: true, ..outer };
            for milestone in milestones {
                let ready = &inner.bytes[..milestone.expanded - start - inner.offset as usize];
                let mut whole_end = inner.offset;
                for record in Records::new(ready, order, inner.offset) {
                    match record {
                        Ok(record) if record.missing() == 0 => {
                            whole_end = record.payload_offset() + record.payload().len() as u64;
                        }
                        Err(error) if error.kind != ErrorKind::CutRecord => {
                            let place = cannot_expand(milestone.record, &name(file.file));
                            bail!("{place}: its expanded stream has {error}")
                        }
                        _ => break,
                    }
                }
                if whole_end > inner.offset {
                    sections.extend([
                        split_off(&mut outer, milestone.record_end),
                        split_off(&mut inner, whole_end),
                    ]);
                }
            }
            sections.extend([outer, inner]);
            start = end;
        }
        Ok(sections)
    }
}

pub(super) fn is_compressed(kind: RecordKind) -> bool {
    matches!(kind, RecordKind::COMPRESSED | RecordKind::COMPRESSED2)
}

fn cannot_expand(offset: u64, name: &str) -> String {
    format!("cannot expand the record at offset {offset:#x} of {name}")
}

/// Takes the records before an offset from the front of a section.
fn split_off<'a>(section: &mut Section<'a>, offset: u64) -> Section<'a> {
    let (head, bytes) = section.bytes.split_at((offset - section.offset) as usize);
    let head = Section { bytes: head, ..*section };
    *section = Section { bytes, offset, ..*section };
    head
}
