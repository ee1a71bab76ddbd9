//! Decoded blocks in the caller's storage, linked to their successors.
//!
//! Blocks are stored in the order in which they first run, and leave only all at once, when the storage is
//! full. So neighbours in time share cache lines, and a link needs no check.

use super::block::Block;
use super::instruction::{Class, ExecMode, Instruction};

/// An image and a mode: with an address, the key of a block.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Tag(u64);

impl Tag {
    pub(super) fn new(image: u32, mode: ExecMode) -> Self {
        Self(u64::from(image) << 8 | mode as u64)
    }
}

/// The index of no slot.
pub(super) const UNLINKED: u32 = u32::MAX;
/// Words for each block: four for its slot, and two buckets, so that at least half are empty.
const WORDS_PER_BLOCK: usize = 6;

/// A block's start, its tag, two links, and its other fields.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a>(&'a [u64; 4]);

impl Slot<'_> {
    #[inline(always)]
    pub(super) fn start(self) -> u64 {
        self.0[0]
    }

    #[inline(always)]
    pub(super) fn end(self) -> u64 {
        self.0[0].wrapping_add(self.size().into())
    }

    #[inline(always)]
    fn is(self, tag: Tag, start: u64) -> bool {
        self.0[0] == start && self.0[1] == tag.0
    }

    /// The slot of the branch's target if `taken`, else of the next instruction.
    #[inline(always)]
    pub(super) fn link(self, taken: bool) -> u32 {
        (self.0[2] >> (32 * u32::from(taken))) as u32
    }

    /// The value of its last instruction's [`Class`].
    #[inline(always)]
    pub(super) fn class(self) -> u8 {
        self.0[3] as u8
    }

    #[inline(always)]
    pub(super) fn instructions(self) -> u8 {
        (self.0[3] >> 8) as u8
    }

    #[inline(always)]
    fn size(self) -> u8 {
        (self.0[3] >> 16) as u8
    }

    #[inline(always)]
    pub(super) fn last_len(self) -> u8 {
        (self.0[3] >> 24) as u8
    }

    #[inline(always)]
    pub(super) fn block(self) -> Block {
        let class = Class::ALL.get(usize::from(self.class())).copied().unwrap_or(Class::Other);
        let last = Instruction { len: self.last_len(), class, displacement: (self.0[3] >> 32) as i32 };
        Block { start: self.start(), size: self.size(), instructions: self.instructions(), last }
    }
}

/// All slots, for a loop that keeps them in registers. No link or search leads to one that is not in use.
#[derive(Clone, Copy)]
pub(super) struct Slots<'a>(&'a [[u64; 4]]);

impl<'a> Slots<'a> {
    #[inline(always)]
    pub(super) fn get(self, index: u32) -> Option<Slot<'a>> {
        self.0.get(index as usize).map(Slot)
    }
}

/// What decoders have learned of one [`Code`](super::Code). Any number may use it, one at a time.
///
/// Its size changes the speed and nothing else. A block takes 48 bytes, and a busy kernel runs some 50,000.
#[derive(Debug)]
pub struct Cache<'a> {
    slots: &'a mut [[u64; 4]],
    /// A hash table with linear probing: half a hash above one more than a slot's index, or 0.
    buckets: &'a mut [u64],
    len: u32,
}

impl<'a> Cache<'a> {
    /// An empty cache in storage of any size and content.
    pub fn new(storage: &'a mut [u64]) -> Self {
        let blocks = (storage.len() / WORDS_PER_BLOCK).min(1 << 28);
        let (slots, rest) = storage.split_at_mut_checked(4 * blocks).unwrap_or_default();
        let buckets = rest.get_mut(..2 * blocks).unwrap_or_default();
        let mut cache = Self { slots: slots.as_chunks_mut().0, buckets, len: 0 };
        cache.clear();
        cache
    }

    /// Forgets all code.
    pub fn clear(&mut self) {
        self.buckets.fill(0);
        self.len = 0;
    }

    #[inline(always)]
    pub(super) fn slot(&self, index: u32) -> Option<Slot<'_>> {
        self.slots().get(index)
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> Slots<'_> {
        Slots(self.slots)
    }

    pub(super) fn is_full(&self) -> bool {
        self.len as usize >= self.slots.len()
    }

    /// Stores a block in the bucket that a search for it has just given, and gives its index, if there is room.
    pub(super) fn insert_at(&mut self, bucket: usize, tag: Tag, block: &Block) -> Option<u32> {
        let index = self.len;
        let small = [block.last.class as u8, block.instructions, block.size, block.last.len];
        let fields = u64::from(u32::from_le_bytes(small)) | u64::from(block.last.displacement as u32) << 32;
        *self.slots.get_mut(index as usize)? = [block.start, tag.0, u64::MAX, fields];
        self.len += 1;
        *self.buckets.get_mut(bucket)? = hash(tag, block.start) << 32 | u64::from(self.len);
        Some(index)
    }

    /// Makes `to` a successor of `from`.
    pub(super) fn link(&mut self, from: u32, taken: bool, to: u32) {
        if let Some([_, _, links, _]) = self.slots.get_mut(from as usize) {
            let shift = 32 * u32::from(taken);
            *links = *links & !(u64::from(u32::MAX) << shift) | u64::from(to) << shift;
        }
    }

    /// The block's slot, or else the empty bucket where it belongs.
    #[inline(always)]
    pub(super) fn search(&self, tag: Tag, start: u64) -> Result<u32, usize> {
        let hash = hash(tag, start);
        let mut at = (((hash >> 32) * self.buckets.len() as u64) >> 32) as usize;
        while let Some(bucket @ 1..) = self.buckets.get(at).copied() {
            let index = (bucket as u32).wrapping_sub(1);
            if bucket >> 32 == hash & 0xffff_ffff && self.slot(index).is_some_and(|slot| slot.is(tag, start))
            {
                return Ok(index);
            }
            at = if at + 1 == self.buckets.len() { 0 } else { at + 1 };
        }
        Err(at)
    }
}

#[inline(always)]
fn hash(tag: Tag, start: u64) -> u64 {
    /// 2^64 divided by the golden ratio.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    (start ^ tag.0.rotate_right(24)).wrapping_mul(SPREAD)
}
