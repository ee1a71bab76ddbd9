//! The fast path: packets of plain branches and time.
//!
//! It does nothing that `walk` would not. At anything else it stops between two blocks, and leaves the rest of
//! the packet to that.

use super::calls::Calls;
use super::chain::Chain;
use super::config::Detail;
use super::goal::Goal;
use super::reader::BlockReader;
use super::record::{FlowCounts, FlowRecord};
use super::walker::{Outcomes, Walker};
use crate::packet::Packet;
use crate::packet::parse::parse_common;
use crate::stream::{Interpreter, Step};

/// Takes packets off the front of `input`. Gives the number of records, and the goal of an unfinished packet.
pub(super) fn run(
    detail: Detail,
    stream: &mut Interpreter,
    input: &mut &[u8],
    at: &mut Walker,
    reader: &mut BlockReader<'_, '_>,
    counts: &mut FlowCounts,
    records: &mut [FlowRecord],
) -> (usize, Option<Goal>) {
    match detail {
        Detail::Branches => run_with::<true, true>(stream, input, at, reader, counts, records),
        Detail::Calls => run_with::<true, false>(stream, input, at, reader, counts, records),
        Detail::Counts => run_with::<false, false>(stream, input, at, reader, counts, records),
    }
}

#[inline(never)]
fn run_with<const RECORDS: bool, const ALL: bool>(
    stream: &mut Interpreter,
    input: &mut &[u8],
    at: &mut Walker,
    reader: &mut BlockReader<'_, '_>,
    counts: &mut FlowCounts,
    records: &mut [FlowRecord],
) -> (usize, Option<Goal>) {
    let Some(image) = reader.current(&at.run).filter(|_| at.has_time_like_clock()) else { return (0, None) };
    let mut linker = reader.linker(image.id, at.run.mode);
    let Some(index) = linker.slot_at(at.ip) else { return (0, None) };
    let mut calls = Calls::above(&mut at.returns);
    let mut chain = Chain::<RECORDS, ALL>::new(&mut linker, &mut calls, index, &at.run, records);
    let (clock, mut rest, mut last_ip) = (&mut at.clock, *input, stream.last_ip());
    let goal = loop {
        let Some(window) = rest.first_chunk() else { break None };
        let (packet, len) = parse_common(window);
        let after = rest.get(len..).unwrap_or_default();
        match packet {
            Some(Packet::Tnt { bits, count }) => {
                let now = clock.tell().unwrap_or(0);
                let mut outcomes = Outcomes::new(bits.into(), count);
                if now >= image.until || chain.use_outcomes(&mut outcomes, now).is_none() {
                    (rest, at.outcomes) = (after, outcomes);
                    break Some(Goal::Outcomes);
                }
            }
            Some(Packet::Tip(ip)) if let Some(target) = ip.expand(last_ip) => {
                let now = clock.tell().unwrap_or(0);
                last_ip = target;
                if now >= image.until || chain.use_target(target, now).is_none() {
                    rest = after;
                    break Some(Goal::Target(target));
                }
            }
            // An OVF may hide in it: erratum SKD007.
            Some(Packet::Cyc(cycles)) if window.get(len - 1..=len) != Some(&[0x02, 0xf3]) => {
                clock.on_step(stream, Step::Cyc(cycles));
            }
            Some(Packet::Mtc(payload)) if clock.is_steady() => {
                clock.on_step(stream, Step::Mtc(payload));
            }
            Some(Packet::Pad) => {}
            _ => break None,
        }
        rest = after;
    };
    stream.pass_read(input, input.len() - rest.len(), last_ip);
    let (count, ip, run) = chain.finish(counts);
    (at.ip, at.run) = (ip, run);
    (count, goal)
}
