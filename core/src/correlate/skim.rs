//! Passing over the bytes between stamps without parsing them.
//!
//! A search finds bytes that may start a packet of interest, and [`boundary_from`] says whether they do.

use super::gather::TMA_REACH;
use crate::packet::parse::{PebsBlock, WINDOW, parse};
use crate::packet::{PSB, Packet, boundary_from, psb_run_len};
use crate::search::{Engine, Needle};

const TSC: u8 = 0x19;
const MTC: u8 = 0x59;
// These follow an `02`.
const PIP: u8 = 0x43;
const VMCS: u8 = 0xc8;
const OVF: u8 = 0xf3;
const BBP: u8 = 0x63;

/// The most bytes from the start of a TSC to the start of the landmark after it.
const TSC_REACH: usize = TMA_REACH + 1;

/// Proving a hit takes about as long as parsing this many bytes.
pub(super) const PROOF_BYTES: usize = 32;

/// Whether it is quicker to parse so many bytes than to go on proving their hits false. A few may be chance.
const fn are_too_dense(hits: usize, bytes: usize) -> bool {
    hits > 8 + bytes / PROOF_BYTES
}

/// What to do from a packet boundary: skip some whole packets, then parse at least `walk` bytes.
pub(super) struct Plan {
    pub(super) skip: usize,
    pub(super) walk: usize,
    /// A PSB comes next, so the context in the skipped bytes does not matter.
    pub(super) is_psb: bool,
}

/// Only parsing the bytes can tell whether a hit is a packet.
pub(super) struct Unproven;

/// Bytes that start at a boundary outside any block.
#[derive(Clone, Copy)]
pub(super) struct Skim<'a> {
    pub(super) engine: Engine,
    pub(super) bytes: &'a [u8],
}

impl Skim<'_> {
    /// Plans the way to the next packet of interest.
    #[inline(always)]
    pub(super) fn plan(self, needle: Needle) -> Plan {
        let Self { engine, bytes } = self;
        // The next chunk may hold the landmark of a TSC in this one.
        let tail = bytes.len().saturating_sub(TSC_REACH + 2);
        let (mut from, mut hits) = (0, 0);
        while let Some(found) = engine.find(bytes.get(from..).unwrap_or_default(), needle) {
            let hit = from + found;
            hits += 1;
            if are_too_dense(hits, hit) {
                return Plan { skip: 0, walk: hit, is_psb: false };
            }
            let rest = bytes.get(hit..).unwrap_or_default();
            from = hit + 1;
            let start = match rest {
                [2, 0x82, ..] => match psb_run_len(rest) {
                    run if run + 2 > rest.len() => return self.walk(hit.min(tail), bytes.len()),
                    // No payload is long enough to spell a PSB.
                    run if run >= PSB.len() => {
                        return Plan { skip: hit + run - PSB.len(), walk: 1, is_psb: true };
                    }
                    run => {
                        from = hit + run;
                        continue;
                    }
                },
                [2, BBP, ..] | [TSC, ..] => hit,
                _ => match self.possible_tsc_before(hit) {
                    Some(start) => start,
                    None => continue,
                },
            };
            let plan = self.walk(start.min(tail), hit);
            if plan.walk > 0 {
                return plan;
            }
        }
        self.walk(tail, bytes.len())
    }

    /// The plan that parses each packet which starts from `first` to `last`. If there is none, it walks nothing.
    fn walk(self, first: usize, last: usize) -> Plan {
        // A boundary that is found lies less than a window beyond its target, so it is within the bytes.
        let skip = boundary_from(self.bytes, first).filter(|skip| *skip <= self.bytes.len()).unwrap_or(0);
        Plan { skip, walk: (last + 1).saturating_sub(skip), is_psb: false }
    }

    fn possible_tsc_before(self, landmark: usize) -> Option<usize> {
        let start = landmark.saturating_sub(TSC_REACH);
        Some(start + self.engine.find(self.bytes.get(start..landmark)?, Needle::Byte(TSC))?)
    }

    /// The last VMCS, and the last PIP or OVF, in the order in which they come.
    pub(super) fn last_context(self) -> Result<[Option<Packet>; 2], Unproven> {
        let (one, other) = (self.last(Needle::Pair(VMCS, VMCS))?, self.last(Needle::Pair(PIP, OVF))?);
        Ok(if one < other { [one, other] } else { [other, one] }.map(|at| self.packet_at(at?)))
    }

    /// The payloads of the first MTC, unless that is known, and of the last.
    pub(super) fn outer_mtcs(self, first: Option<u8>) -> Result<Option<[u8; 2]>, Unproven> {
        let payload = |at: Option<usize>| self.bytes.get(at? + 1).copied();
        let last = payload(self.last(Needle::Byte(MTC))?);
        let first =
            if first.is_none() && last.is_some() { payload(self.first(Needle::Byte(MTC))?) } else { first };
        Ok(first.zip(last).map(Into::into))
    }

    fn first(self, needle: Needle) -> Result<Option<usize>, Unproven> {
        let (mut from, mut hits) = (0, 0);
        while let Some(found) = self.engine.find(self.bytes.get(from..).unwrap_or_default(), needle) {
            if self.starts_packet(from + found)? {
                return Ok(Some(from + found));
            }
            (from, hits) = (from + found + 1, hits + 1);
            if are_too_dense(hits, from) {
                return Err(Unproven);
            }
        }
        Ok(None)
    }

    fn last(self, needle: Needle) -> Result<Option<usize>, Unproven> {
        let (mut end, mut hits) = (self.bytes.len(), 0);
        while let Some(hit) = self.engine.rfind(self.bytes.get(..end).unwrap_or_default(), needle) {
            if self.starts_packet(hit)? {
                return Ok(Some(hit));
            }
            (end, hits) = (hit, hits + 1);
            if are_too_dense(hits, self.bytes.len() - end) {
                return Err(Unproven);
            }
        }
        Ok(None)
    }

    fn starts_packet(self, at: usize) -> Result<bool, Unproven> {
        // The bytes are whole packets, and those that are sought have more than one.
        Ok(at + 1 < self.bytes.len() && boundary_from(self.bytes, at).ok_or(Unproven)? == at)
    }

    fn packet_at(self, at: usize) -> Option<Packet> {
        let mut window = [0; WINDOW];
        window.iter_mut().zip(self.bytes.get(at..)?).for_each(|(slot, byte)| *slot = *byte);
        parse(&window, PebsBlock::None).0.ok()
    }
}
