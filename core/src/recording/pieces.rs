//! Records cut into pieces, which threads can share out and a search can pass over.

use super::Section;
use crate::perf_data::{Record, RecordKind};
use crate::room::{List, NoRoom, Room};

/// The most records of a piece. What is made of them then stays in a core's own cache.
pub(crate) const PIECE_RECORDS: usize = 1 << 12;

/// A set of record kinds. The last bit stands for all those that are greater.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kinds(u128);

impl Kinds {
    const LAST: u32 = u128::BITS - 1;

    pub(super) fn wanted(wanted: impl Fn(RecordKind) -> bool) -> Self {
        let kinds = (0..Self::LAST).filter(|kind| wanted(RecordKind(*kind)));
        Self(kinds.fold(1 << Self::LAST, |bits, kind| bits | 1 << kind))
    }
}

/// Whole records that lie side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece<'a> {
    pub(super) section: Section<'a>,
    kinds: Kinds,
}

impl<'a> Piece<'a> {
    /// A section that has not been read yet.
    pub(super) const fn uncut(section: Section<'a>) -> Self {
        Self { section, kinds: Kinds(u128::MAX) }
    }

    pub(super) const fn may_have(&self, kinds: Kinds) -> bool {
        self.kinds.0 & kinds.0 != 0
    }
}

/// Cuts one section as its records go by.
pub(super) struct Cutter<'a> {
    rest: Section<'a>,
    kinds: u128,
    records: usize,
}

impl<'a> Cutter<'a> {
    pub(super) const fn new(section: Section<'a>) -> Self {
        Self { rest: section, kinds: 0, records: 0 }
    }

    #[inline(always)]
    pub(super) fn note(
        &mut self,
        record: &Record<'_>,
        pieces: &mut List<'a, Piece<'a>>,
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        if self.records == PIECE_RECORDS {
            pieces.push(room, self.cut(record.offset()))?;
        }
        self.kinds |= 1 << record.kind().0.min(Kinds::LAST);
        self.records += 1;
        Ok(())
    }

    /// How many more records the piece takes.
    pub(super) const fn space(&self) -> usize {
        PIECE_RECORDS.saturating_sub(self.records)
    }

    pub(super) fn note_samples(&mut self, count: usize) {
        self.kinds |= u128::from(count > 0) << RecordKind::SAMPLE.0;
        self.records += count;
    }

    #[cold]
    fn cut(&mut self, offset: u64) -> Piece<'a> {
        let length = offset.wrapping_sub(self.rest.offset) as usize;
        let (bytes, later) = self.rest.bytes.split_at_checked(length).unwrap_or_default();
        let piece = Piece { section: Section { bytes, ..self.rest }, kinds: Kinds(self.kinds) };
        *self = Self::new(Section { bytes: later, offset, ..self.rest });
        piece
    }

    pub(super) const fn finish(self) -> Piece<'a> {
        Piece { section: self.rest, kinds: Kinds(self.kinds) }
    }
}
