//! Every record of a perf.data, whatever file or compressed record it lies in.

use anyhow::{Result, anyhow, ensure};
use ptcorr_core::perf_data::{
    Attr, Body, Completeness, Error, ErrorKind, File, Record, RecordKind, Records, SampleId,
};

use super::Input;
use super::compressed::Expander;
use crate::text::counted;

/// The most text, such as perf's own messages, that is taken for harmless after the last record.
const MAX_TRAILING_TEXT: usize = 4096;

/// A record, with what it takes to understand it.
pub struct Entry<'r> {
    /// The record.
    pub record: Record<'r>,
    /// Its index in [`Input::files`].
    pub file: u32,
    /// It came out of compressed records, so its offsets count in the expanded stream.
    pub compressed: bool,
    /// For a kernel record, its event's index and attr.
    pub event: Option<(usize, &'r Attr)>,
    /// Its time, CPU and thread.
    pub id: SampleId,
}

/// The header and events of a perf.data.
pub struct PerfData<'a> {
    /// Its files.
    pub input: &'a Input,
    /// The main file.
    pub header: File<'a>,
    /// Each event, in order.
    pub attrs: Vec<Attr>,
    /// Each event ID with its index in `attrs`, sorted.
    ids: Vec<(u64, u32)>,
}

impl<'a> PerfData<'a> {
    /// Reads the header.
    pub fn new(input: &'a Input) -> Result<Self> {
        let header = File::parse(input.bytes()).map_err(|error| explain_header(input, error))?;
        let attrs = header.events().map(|event| event.attr).collect();
        let mut ids = Vec::with_capacity(header.events().map(|event| event.ids.len()).sum());
        for (event, index) in header.events().zip(0..) {
            ids.extend(event.ids.map(|id| (id, index)));
        }
        ids.sort_unstable();
        Ok(Self { input, header, attrs, ids })
    }

    /// The text of a feature section.
    pub fn feature_text(&self, id: u32) -> Option<&'a [u8]> {
        self.header.feature(id)?.text()
    }

    /// Visits every whole record, and any whose payload is cut short, in file order. That is time order only
    /// within one CPU or thread. Returns a sentence for each thing that is missing; fails on damage.
    pub fn walk(&self, mut visit: impl FnMut(&Entry<'_>) -> Result<()>) -> Result<Vec<String>> {
        let mut missing = Vec::from_iter(match self.header.completeness() {
            Completeness::Unfinished => Some(
                "the recorder did not finish (the data size is 0): the last records and the machine's \
                 description are missing"
                    .to_owned(),
            ),
            Completeness::RecordsCut(bytes) => Some(format!(
                "the file is cut short: {} of records and the machine's description are missing",
                counted(bytes, "byte")
            )),
            Completeness::FeaturesCut => Some(
                "the file is cut short after its last record: some feature sections are missing".to_owned(),
            ),
            _ => None,
        });
        for file in 0..self.input.files().len() as u32 {
            self.walk_file(file, &mut visit, &mut missing)?;
        }
        Ok(missing)
    }

    fn walk_file(
        &self,
        file: u32,
        visit: &mut impl FnMut(&Entry<'_>) -> Result<()>,
        missing: &mut Vec<String>,
    ) -> Result<()> {
        let (order, bytes) = (self.header.byte_order(), self.input.files()[file as usize].bytes());
        let records = if file == 0 { self.header.records() } else { Records::new(bytes, order, 0) };
        // Where all the data is there, a record that overruns it has a wrong size.
        let ends_early = file != 0
            || !matches!(self.header.completeness(), Completeness::Whole | Completeness::FeaturesCut);
        let name = || self.input.file_name(file);
        let mut expander = None;
        for record in records {
            let record = match record {
                Ok(record) => record,
                Err(error) => {
                    let rest = &bytes[error.offset as usize..];
                    ensure!(
                        ends_early && (error.kind == ErrorKind::CutRecord || is_filler(rest)),
                        damaged(&name(), &error)
                    );
                    let (count, at) = (counted(rest.len() as u64, "byte"), error.offset);
                    missing.push(format!("{} ends in {count} of no whole record, at offset {at:#x}", name()));
                    break;
                }
            };
            if record.missing() != 0 {
                let at = record.offset();
                ensure!(ends_early, damaged(&name(), &format!("an oversized payload at offset {at:#x}")));
                let count = counted(record.missing(), "byte");
                missing
                    .push(format!("the payload of the record at offset {at:#x} of {} lacks {count}", name()));
            }
            visit(&self.entry(record, file, false))?;
            if let RecordKind::COMPRESSED | RecordKind::COMPRESSED2 = record.kind()
                && let Body::Compressed(data) = record.body().map_err(|error| damaged(&name(), &error))?
            {
                let expander = match &mut expander {
                    Some(expander) => expander,
                    None => expander.insert(Expander::new(order)?),
                };
                let place =
                    || format!("cannot expand the record at offset {:#x} of {}", record.offset(), name());
                expander.feed(data, place, &mut |inner| visit(&self.entry(inner, file, true)))?;
            }
        }
        if let Some(expander) = expander {
            let mut is_cut = false;
            let left = expander.finish(&mut |inner| {
                is_cut = true;
                visit(&self.entry(inner, file, true))
            })?;
            if is_cut || left != 0 {
                missing.push(format!("the compressed records of {} end inside a record", name()));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn entry<'r>(&'r self, record: Record<'r>, file: u32, compressed: bool) -> Entry<'r> {
        let event = self.event_index(&record).map(|index| (index, &self.attrs[index]));
        let id = event.map(|(_, attr)| record.sample_id(attr)).unwrap_or_default();
        Entry { record, file, compressed, event, id }
    }

    /// [`File::event_of`], with an index.
    fn event_index(&self, record: &Record<'_>) -> Option<usize> {
        let first = self.attrs.first().filter(|_| record.kind().is_kernel())?;
        match record.event_id(first) {
            Some(id) if self.attrs.len() > 1 => {
                let found = self.ids.get(self.ids.partition_point(|&(own, _)| own < id));
                found.filter(|&&(own, _)| own == id).map(|&(_, index)| index as usize)
            }
            _ => Some(0),
        }
    }
}

/// Whether bytes after the last record are only the zeros that a crash leaves, or a little text.
fn is_filler(rest: &[u8]) -> bool {
    let is_text = || rest.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    (rest.len() <= MAX_TRAILING_TEXT && is_text()) || rest.iter().all(|&byte| byte == 0)
}

pub(super) fn damaged(name: &str, fault: &dyn std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{name} is damaged: it has {fault}; copy it again from its source, or keep what comes before with \
         `head -c OFFSET`"
    )
}

fn explain_header(input: &Input, error: Error) -> anyhow::Error {
    let name = input.file_name(0);
    match error.kind {
        ErrorKind::NotPerfData => anyhow!("{name} is not a perf.data; give a file that `perf record` wrote"),
        ErrorKind::ObsoleteFormat => anyhow!("{name} has {error}; record again with a newer perf"),
        ErrorKind::TooManyEvents => anyhow!("{name} has {error}; record fewer events"),
        _ => anyhow!("{name} is damaged: it has {error}; copy it again from its source"),
    }
}
