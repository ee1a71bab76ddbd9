//! Finding and linking the blocks of one image, for the fast path.

use super::block::Block;
use super::cache::{Cache, Tag, UNLINKED};
use super::code::Code;
use super::instruction::{Class, ExecMode};

/// A longer series of direct branches is left to the walk.
const MOST_DIRECT_BLOCKS: usize = 40;

/// It never clears the cache, so slots stay valid while it lives.
pub(super) struct Linker<'a, 'storage> {
    pub(super) code: &'a mut dyn Code,
    pub(super) cache: &'a mut Cache<'storage>,
    pub(super) image: u32,
    pub(super) mode: ExecMode,
}

impl Linker<'_, '_> {
    /// The slot of the block at an address, if the image holds that and the cache has room.
    #[inline(never)]
    pub(super) fn slot_at(&mut self, address: u64) -> Option<u32> {
        let tag = Tag::new(self.image, self.mode);
        match self.cache.search(tag, address) {
            Ok(index) => Some(index),
            Err(_) if self.cache.is_full() => None,
            Err(bucket) => {
                let block =
                    Block::decode(address, self.code.read(self.image, address), self.mode, usize::MAX);
                self.cache.insert_at(bucket, tag, &block.ok()?)
            }
        }
    }

    /// Links a block to its target if `taken`, and else to the next instruction.
    pub(super) fn link(&mut self, from: u32, taken: bool) -> Option<u32> {
        let to = self.successor(from, taken)?;
        self.cache.link(from, taken, to);
        Some(to)
    }

    /// Links a block that needs no trace, and those after it, if they lead to one that does.
    /// So no loop of links can be endless.
    pub(super) fn link_direct(&mut self, mut from: u32) -> Option<()> {
        let mut series = heapless::Vec::<u32, MOST_DIRECT_BLOCKS>::new();
        loop {
            let slot = self.cache.slot(from)?;
            let block = slot.block();
            if block.last.class.needs_trace() || slot.link(true) != UNLINKED {
                break;
            } else if block.last.class == Class::Call && !block.pushes_return() {
                return None;
            }
            series.push(from).ok()?;
            from = self.successor(from, true)?;
        }
        while let Some(before) = series.pop() {
            self.cache.link(before, true, core::mem::replace(&mut from, before));
        }
        Some(())
    }

    fn successor(&mut self, from: u32, taken: bool) -> Option<u32> {
        let block = self.cache.slot(from)?.block();
        self.slot_at(if taken { block.target(self.mode) } else { block.end() })
    }
}
