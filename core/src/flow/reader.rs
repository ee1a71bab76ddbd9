//! Blocks by address: from the cache, or else from the caller's code.

use super::block::Block;
use super::cache::{Cache, Tag};
use super::code::{Code, Image};
use super::instruction::{ExecMode, Instruction, Undecodable};
use super::linker::Linker;
use super::record::{FlowKind, FlowRecord};

/// What a decoder borrows for one call.
pub(super) struct BlockReader<'a, 'storage> {
    code: &'a mut dyn Code,
    cache: &'a mut Cache<'storage>,
    /// The image of the last block, while the next may be of it too.
    pub(super) image: Option<Image>,
}

impl<'a, 'storage> BlockReader<'a, 'storage> {
    pub(super) fn new(code: &'a mut dyn Code, cache: &'a mut Cache<'storage>, image: Option<Image>) -> Self {
        Self { code, cache, image }
    }

    /// The block at an address, in the space, mode and time of `run`. Or else the kind of gap.
    pub(super) fn block(&mut self, run: &FlowRecord, address: u64) -> Result<Block, FlowKind> {
        match self.current(run).map(|image| self.block_of(image.id, run, address)) {
            None | Some(Err(FlowKind::NoCode)) => {
                self.image = self.code.image(run.space(), address, run.tsc());
                self.block_of(self.image.ok_or(FlowKind::NoCode)?.id, run, address)
            }
            Some(found) => found,
        }
    }

    /// As `block`, but it ends where `stop` is, if it runs across that.
    pub(super) fn block_before(
        &mut self,
        run: &FlowRecord,
        address: u64,
        stop: u64,
    ) -> Result<Block, FlowKind> {
        let block = self.block(run, address)?;
        let distance = stop.wrapping_sub(address);
        let Some(image) = self.image.filter(|_| (1..u64::from(block.size)).contains(&distance)) else {
            return Ok(block);
        };
        let part = Block::decode(address, self.code.read(image.id, address), run.mode, distance as usize);
        Ok(part.unwrap_or(block))
    }

    pub(super) fn linker(&mut self, image: u32, mode: ExecMode) -> Linker<'_, 'storage> {
        Linker { code: self.code, cache: self.cache, image, mode }
    }

    /// The image of the last block, if it still holds at the run's time.
    pub(super) fn current(&self, run: &FlowRecord) -> Option<Image> {
        self.image.filter(|image| run.tsc().is_none_or(|tsc| tsc < image.until))
    }

    fn block_of(&mut self, image: u32, run: &FlowRecord, address: u64) -> Result<Block, FlowKind> {
        let tag = Tag::new(image, run.mode);
        if let Ok(index) = self.cache.search(tag, address)
            && let Some(slot) = self.cache.slot(index)
        {
            return Ok(slot.block());
        }
        let bytes = self.code.read(image, address);
        match Block::decode(address, bytes, run.mode, usize::MAX) {
            Ok(block) => Ok(self.store(tag, block)),
            Err(Undecodable::Invalid) => Err(FlowKind::BadInstruction),
            Err(Undecodable::Short) if bytes.is_empty() => Err(FlowKind::NoCode),
            Err(Undecodable::Short) => self.straddling(image, run, address),
        }
    }

    /// An instruction that takes more than one read.
    #[cold]
    fn straddling(&mut self, first_image: u32, run: &FlowRecord, address: u64) -> Result<Block, FlowKind> {
        let (mut bytes, mut image) = ([0; Instruction::LONGEST], first_image);
        for len in 1..=Instruction::LONGEST {
            let next = address.wrapping_add(len as u64 - 1);
            if self.code.read(image, next).is_empty() {
                image = self.code.image(run.space(), next, run.tsc()).ok_or(FlowKind::NoCode)?.id;
            }
            let known = bytes.get_mut(..len).ok_or(FlowKind::NoCode)?;
            *known.last_mut().ok_or(FlowKind::NoCode)? =
                *self.code.read(image, next).first().ok_or(FlowKind::NoCode)?;
            match Block::decode(address, known, run.mode, 1) {
                Ok(block) if image == first_image => {
                    return Ok(self.store(Tag::new(image, run.mode), block));
                }
                Ok(block) => return Ok(block),
                Err(Undecodable::Short) => {}
                Err(Undecodable::Invalid) => break,
            }
        }
        Err(FlowKind::BadInstruction)
    }

    fn store(&mut self, tag: Tag, block: Block) -> Block {
        if self.cache.is_full() {
            self.cache.clear();
        }
        if let Err(bucket) = self.cache.search(tag, block.start) {
            self.cache.insert_at(bucket, tag, &block);
        }
        block
    }
}
