//! Every record of a perf.data, whatever file or compressed record it came from.

use core::slice;

use super::Error;
use super::pieces::{Kinds, Piece};
use crate::perf_data::{
    self, Attr, Completeness, ErrorKind, Feature, File, IdLayout, Record, RecordKind, Records, SampleId,
};
use crate::room::{Room, bytes_for, sort_by_key};

/// The most text, such as perf's own messages, that is taken for harmless after the last record.
const MAX_TRAILING_TEXT: usize = 4096;

/// Spreads IDs that lie close together over the top bits of a word.
pub(super) const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Records that lie side by side in memory.
#[derive(Clone, Copy, Debug)]
pub struct Section<'a> {
    /// The records, with no header before them.
    pub bytes: &'a [u8],
    /// The file that they came from: 0 for the main one, then each `data.N` of `perf record --threads`.
    pub file: u32,
    /// Where the first lies in that file or, if `expanded`, in its expanded stream.
    pub offset: u64,
    /// They came out of compressed records.
    pub expanded: bool,
}

impl<'a> Section<'a> {
    /// The records of the main file.
    pub fn main(header: &File<'a>) -> Self {
        let (bytes, offset) = header.records().rest();
        Self { bytes, file: 0, offset, expanded: false }
    }
}

/// A record, with what it takes to understand it.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The record.
    pub record: Record<'a>,
    /// Its [`Section::file`].
    pub file: u32,
    /// It came out of compressed records, so its offsets count in the expanded stream.
    pub compressed: bool,
    /// For a kernel record, its event's index and attr.
    pub event: Option<(usize, &'a Attr)>,
    /// Its time, CPU and thread.
    pub id: SampleId,
}

impl Entry<'_> {
    /// Whether it describes a guest's own tasks, as the records that `perf inject --guest-data` merges in do.
    ///
    /// A sample that the host took while a guest ran is the host's record.
    #[inline(always)]
    pub fn is_from_guest(&self) -> bool {
        self.record.mode().is_guest() && self.record.kind() != RecordKind::SAMPLE
    }
}

/// What a recording lacks because it was cut short.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Shortfall {
    /// A file ends in bytes that are no whole record.
    LooseBytes {
        /// Its index.
        file: u32,
        /// Where they start.
        offset: u64,
        /// How many they are.
        count: u64,
    },
    /// A file ends inside the payload of a record.
    CutPayload {
        /// Its index.
        file: u32,
        /// Where the record starts.
        offset: u64,
        /// How many bytes are missing.
        count: u64,
    },
    /// The compressed records of the file with this index end inside a record.
    CutExpansion(u32),
    /// It is the main file of `perf record --threads`, without the files that hold most of the records.
    OtherFiles,
}

/// The header, events and records of a perf.data.
#[derive(Clone, Debug)]
pub struct PerfData<'a> {
    /// The main file.
    pub header: File<'a>,
    /// Each event, in order.
    pub attrs: &'a [Attr],
    /// For each event.
    pub(super) layouts: &'a [IdLayout],
    /// Each event ID with its index in `attrs`, sorted.
    ids: &'a [(u64, u32)],
    /// By [`hint_slot`], an index into `ids` that spares most records the search.
    hints: &'a [u32],
    pub(super) sections: &'a [Section<'a>],
    /// The same records. Opening a [`Recording`](super::Recording) cuts them finer.
    pub(crate) pieces: &'a [Piece<'a>],
}

impl<'a> PerfData<'a> {
    /// A perf.data that is one file, with no compressed records.
    pub fn parse(bytes: &'a [u8], room: &impl Room<'a>) -> Result<Self, Error> {
        let header = File::parse(bytes).map_err(Error::Header)?;
        let sections = room.lend(1, Section::main(&header))?;
        Self::new(header, sections, room)
    }

    /// A perf.data whose records are these `sections`, the main file's among them.
    pub fn new(header: File<'a>, sections: &'a [Section<'a>], room: &impl Room<'a>) -> Result<Self, Error> {
        let (event_count, id_count) = count_events(&header);
        let mut attrs = header.events().map(|event| event.attr);
        let attrs = room.lend_with(event_count, |_| attrs.next().unwrap_or_default())?;
        let mut ids =
            header.events().zip(0..u32::MAX).flat_map(|(event, index)| event.ids.map(move |id| (id, index)));
        let ids = room.lend_with(id_count, |_| ids.next().unwrap_or_default())?;
        sort_by_key(ids, |id| *id);
        let hints = room.lend(hint_count(id_count), 0)?;
        for (&(id, _), index) in ids.iter().zip(0..u32::MAX) {
            hints.get_mut(hint_slot(id, hints.len())).into_iter().for_each(|hint| *hint = index);
        }
        let layouts = room.lend(event_count, IdLayout::of(&Attr::default()))?;
        layouts.iter_mut().zip(attrs.iter()).for_each(|(layout, attr)| *layout = IdLayout::of(attr));
        let pieces = room.lend(sections.len(), Piece::uncut(Section::main(&header)))?;
        pieces.iter_mut().zip(sections).for_each(|(piece, section)| *piece = Piece::uncut(*section));
        Ok(Self { header, attrs, layouts, ids, hints, sections, pieces })
    }

    /// The most room that [`parse`](Self::parse) takes.
    pub(super) fn bytes_for(header: &File<'_>) -> usize {
        let (events, ids) = count_events(header);
        bytes_for::<Section<'_>>(1)
            + bytes_for::<Piece<'_>>(1)
            + bytes_for::<Attr>(events)
            + bytes_for::<IdLayout>(events)
            + bytes_for::<(u64, u32)>(ids)
            + bytes_for::<u32>(hint_count(ids))
    }

    /// The text of a feature section.
    pub fn feature_text(&self, id: u32) -> Option<&'a [u8]> {
        self.header.feature(id)?.text()
    }

    /// Every record in file order, guests' too. That is time order only within one CPU or thread.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries_of(|_| true)
    }

    /// The [`entries`](Self::entries) of some kinds. Passing over the others takes next to no time.
    pub fn entries_of(&self, wanted: impl Fn(RecordKind) -> bool + Copy) -> impl Iterator<Item = Entry<'a>> {
        Entries {
            data: self,
            pieces: self.pieces.iter(),
            current: None,
            kinds: Kinds::wanted(wanted),
            wanted,
        }
    }

    /// Visits the [`entries`](Self::entries) up to the first damage, and tells what a cut has taken.
    pub fn check<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&Entry<'a>) -> Result<(), E>,
        mut lacks: impl FnMut(Shortfall) -> Result<(), E>,
    ) -> Result<(), E> {
        for section in self.sections {
            self.check_section(section, |entry, _| visit(entry), &mut lacks)?;
        }
        if self.is_part_of_folder() { lacks(Shortfall::OtherFiles) } else { Ok(()) }
    }

    /// `visit` also gets the records that follow, and may take some of them itself.
    #[inline(always)]
    pub(super) fn check_section<E: From<Error>>(
        &self,
        section: &Section<'a>,
        mut visit: impl FnMut(&Entry<'a>, &mut Records<'a>) -> Result<(), E>,
        mut lacks: impl FnMut(Shortfall) -> Result<(), E>,
    ) -> Result<(), E> {
        let is_whole = matches!(self.header.completeness(), Completeness::Whole | Completeness::FeaturesCut);
        let Section { file, expanded, .. } = *section;
        // Where all the data is there, a record that overruns it has a wrong size.
        let may_be_cut = file != 0 || expanded || !is_whole;
        let mut lacks = |shortfall| lacks(if expanded { Shortfall::CutExpansion(file) } else { shortfall });
        let mut records = self.records_in(section);
        while let Some(record) = records.next() {
            let record = match record {
                Ok(record) => record,
                Err(error) => {
                    let start = error.offset.wrapping_sub(section.offset) as usize;
                    let rest = section.bytes.get(start..).unwrap_or_default();
                    if !may_be_cut || (error.kind != ErrorKind::CutRecord && !is_filler(rest)) {
                        return Err(Error::Record { file, error }.into());
                    }
                    return lacks(Shortfall::LooseBytes {
                        file,
                        offset: error.offset,
                        count: rest.len() as u64,
                    });
                }
            };
            if record.missing() != 0 {
                let offset = record.offset();
                if !may_be_cut {
                    let error = perf_data::Error { kind: ErrorKind::OversizedPayload, offset };
                    return Err(Error::Record { file, error }.into());
                }
                lacks(Shortfall::CutPayload { file, offset, count: record.missing() })?;
            }
            visit(&self.entry(record, section), &mut records)?;
        }
        Ok(())
    }

    /// Whether its header says that `data.N` files hold more records, and none was given.
    pub fn is_part_of_folder(&self) -> bool {
        // Version 0 is a folder that only adds a copy of the kernel.
        let version = self.header.feature(Feature::DIR_FORMAT);
        version.is_some_and(|version| version.bytes().iter().any(|byte| *byte != 0))
            && !self.has_several_files()
    }

    pub(super) fn has_expanded_sections(&self) -> bool {
        self.sections.iter().any(|section| section.expanded)
    }

    pub(super) fn has_several_files(&self) -> bool {
        self.sections.iter().any(|section| section.file != 0)
    }

    fn records_in(&self, section: &Section<'a>) -> Records<'a> {
        Records::new(section.bytes, self.header.byte_order(), section.offset)
    }

    #[inline(always)]
    fn entry(&self, record: Record<'a>, section: &Section<'a>) -> Entry<'a> {
        let event = self.event_index(&record).and_then(|index| Some((index, self.attrs.get(index)?)));
        let id = event.and_then(|(index, _)| self.layouts.get(index)?.read(&record)).unwrap_or_default();
        Entry { record, file: section.file, compressed: section.expanded, event, id }
    }

    /// [`File::event_of`], with an index.
    #[inline(always)]
    fn event_index(&self, record: &Record<'_>) -> Option<usize> {
        let first = self.attrs.first().filter(|_| record.kind().is_kernel())?;
        match record.event_id(first) {
            Some(id) if self.attrs.len() > 1 => {
                let is_it = |found: &&(u64, u32)| found.0 == id;
                let guess = self
                    .hints
                    .get(hint_slot(id, self.hints.len()))
                    .and_then(|hint| self.ids.get(*hint as usize))
                    .filter(is_it);
                let search = || self.ids.get(self.ids.partition_point(|&(own, _)| own < id)).filter(is_it);
                guess.or_else(search).map(|&(_, index)| index as usize)
            }
            _ => Some(0),
        }
    }
}

#[cfg(feature = "guests")]
impl<'a> PerfData<'a> {
    /// The records of a piece, from the one at `offset` in its file on.
    #[inline(always)]
    pub(crate) fn records_from(&self, piece: &Piece<'a>, offset: u64) -> Records<'a> {
        let offset = offset.max(piece.section.offset);
        let bytes = piece.section.bytes.get((offset - piece.section.offset) as usize..).unwrap_or_default();
        Records::new(bytes, self.header.byte_order(), offset)
    }

    #[inline(always)]
    pub(crate) fn entry_in(&self, piece: &Piece<'a>, record: Record<'a>) -> Entry<'a> {
        self.entry(record, &piece.section)
    }

    /// What a sample of a tracepoint holds.
    #[inline(always)]
    pub(crate) fn raw_data(&self, sample: &Entry<'a>) -> Option<&'a [u8]> {
        let (index, attr) = sample.event?;
        sample.record.raw_data(attr, &self.layouts.get(index)?.head)
    }
}

/// Written out, since adapters leave several calls for each of a recording's millions of records.
struct Entries<'d, 'a, W> {
    data: &'d PerfData<'a>,
    pieces: slice::Iter<'a, Piece<'a>>,
    current: Option<(&'a Section<'a>, Records<'a>)>,
    wanted: W,
    kinds: Kinds,
}

impl<'a, W: Fn(RecordKind) -> bool> Iterator for Entries<'_, 'a, W> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        loop {
            if let Some((section, records)) = &mut self.current {
                while let Some(Ok(record)) = records.next() {
                    if (self.wanted)(record.kind()) {
                        return Some(self.data.entry(record, section));
                    }
                }
            }
            let section = &self.pieces.find(|piece| piece.may_have(self.kinds))?.section;
            self.current = Some((section, self.data.records_in(section)));
        }
    }
}

/// A power of two, with few IDs for each.
fn hint_count(ids: usize) -> usize {
    const MOST: usize = 1 << 16;
    ids.saturating_mul(8).min(MOST).next_power_of_two()
}

#[inline(always)]
fn hint_slot(id: u64, count: usize) -> usize {
    (id.wrapping_mul(SPREAD) >> 48) as usize & count.wrapping_sub(1)
}

/// The number of events, and of their IDs.
fn count_events(header: &File<'_>) -> (usize, usize) {
    header.events().fold((0, 0), |(events, ids), event| (events + 1, ids + event.ids.len()))
}

/// Whether bytes after the last record are only the zeros that a crash leaves, or a little text.
fn is_filler(rest: &[u8]) -> bool {
    let is_text = || rest.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    (rest.len() <= MAX_TRAILING_TEXT && is_text()) || rest.iter().all(|&byte| byte == 0)
}
