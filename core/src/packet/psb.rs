//! Finding PSB, the only place where decoding can start.
//!
//! A payload just before a PSB may end in the same two bytes, so the packet is the last 16 bytes
//! of a run of `02 82` pairs.

use crate::search::{Engine, Needle};

/// The bytes of a PSB packet.
pub const PSB: [u8; 16] = [2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82];

/// The offset of the first PSB.
pub fn find_psb(bytes: &[u8]) -> Option<usize> {
    let engine = Engine::best();
    let mut from = 0;
    loop {
        let start = from + engine.find(bytes.get(from..)?, Needle::PSB)?;
        let run = run_len(bytes.get(start..)?);
        if run >= PSB.len() {
            return Some(start + run - PSB.len());
        }
        from = start + run.max(1);
    }
}

/// The offset of the last PSB.
pub fn rfind_psb(bytes: &[u8]) -> Option<usize> {
    bytes.array_windows().rposition(|window| *window == PSB)
}

/// The length of the run of whole `02 82` pairs at the start of `bytes`.
pub(crate) fn run_len(bytes: &[u8]) -> usize {
    2 * bytes.as_chunks().0.iter().take_while(|pair| **pair == [2, 0x82]).count()
}
