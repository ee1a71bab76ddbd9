//! Looking down the direct branches ahead, before any of them is given as having run.

use super::block::Block;
use super::instruction::Class;
use super::reader::BlockReader;
use super::record::FlowKind;
use super::walker::Walker;

/// No real code runs through this many blocks, up to 240 MiB, without a conditional branch.
const MOST_BLOCKS_WITHOUT_TRACE: u32 = 1 << 20;

/// What the code leads to before it needs more trace.
pub(super) enum Ahead {
    Found,
    Branch(Class),
    Gap(FlowKind),
}

/// Follows direct branches without executing them. Blocks end at `stop`. Loops are found by Brent's method.
pub(super) fn look_ahead(
    at: &Walker,
    reader: &mut BlockReader<'_, '_>,
    stop: Option<u64>,
    is_goal: impl Fn(&Block) -> bool,
) -> Ahead {
    let (mut address, mut mark, image) = (at.ip, at.ip, reader.image);
    let mut steps = 0_u32;
    let ahead = loop {
        let block = match reader.block_before(&at.run, address, stop.unwrap_or(address)) {
            Ok(block) if is_goal(&block) => break Ahead::Found,
            Ok(block) if block.last.class.needs_trace() => break Ahead::Branch(block.last.class),
            Ok(block) => block,
            Err(kind) => break Ahead::Gap(kind),
        };
        (address, steps) = (block.target(at.run.mode), steps + 1);
        if address == mark || steps == MOST_BLOCKS_WITHOUT_TRACE {
            break Ahead::Gap(FlowKind::EndlessLoop);
        }
        if steps.is_power_of_two() {
            mark = address;
        }
    };
    reader.image = image;
    ahead
}
