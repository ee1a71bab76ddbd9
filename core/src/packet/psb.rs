//! Finding PSB, the only place where decoding can start.
//!
//! A payload just before a PSB may end in the same two bytes, so the packet is the last 16 bytes
//! of a run of `02 82` pairs.

/// The bytes of a PSB packet.
pub const PSB: [u8; 16] = [2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82];

/// The offset of the first PSB.
pub fn find_psb(bytes: &[u8]) -> Option<usize> {
    const PAIRS: u64 = 0x8202_8202_8202_8202;
    // A PSB covers one of these words whole. Payloads full of pairs slow this down less than a search for one.
    bytes.as_chunks().0.iter().zip((0..).step_by(8)).find_map(|(word, at)| {
        let word = u64::from_le_bytes(*word);
        let pair = if word == PAIRS { at } else { (word == PAIRS.swap_bytes()).then_some(at + 1)? };
        let start = (pair + run_len(bytes.get(pair..)?)).checked_sub(PSB.len())?;
        bytes.get(start..)?.starts_with(&PSB).then_some(start)
    })
}

/// The offset of the last PSB.
pub fn rfind_psb(bytes: &[u8]) -> Option<usize> {
    bytes.array_windows().rposition(|window| *window == PSB)
}

/// The length of the run of whole `02 82` pairs at the start of `bytes`.
pub(crate) fn run_len(bytes: &[u8]) -> usize {
    2 * bytes.as_chunks().0.iter().take_while(|pair| **pair == [2, 0x82]).count()
}
