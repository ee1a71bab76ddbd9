//! Passing over routine packets at one byte a cycle: PAD, TNT, TIP, MTC and short CYC.
//!
//! A state machine finds the boundaries without a branch. Vectors then pick out the packets that matter.

use core::hint::select_unpredictable;

use crate::clock::MtcRun;
use crate::search::{STEP, Task, Vector, bits_where};

// A state is the shift that selects its successor in a row of `ROWS`.
const STATE_BITS: u8 = 6;
const BOUNDARY: u8 = 0;
/// Multiples 1 to 6 of `STATE_BITS` say that so many bytes of payload are left.
const IN_CYC: u8 = 7 * STATE_BITS;
/// A boundary, unless the CYC's last byte and the next are an OVF (erratum SKD007).
const AFTER_CYC_02: u8 = 8 * STATE_BITS;
const STOPPED: u8 = 9 * STATE_BITS;
/// A row has only four bits left for its successor, which is `BOUNDARY`.
const IN_MTC: u8 = 10 * STATE_BITS;

const MTC: u8 = 0x59;
/// The headers of TIP packets with 16, 32 and 48 bits of address.
const TIPS: [u8; 3] = [0x2d, 0x4d, 0x6d];
/// Holds the rest of a packet that starts in a block's last byte.
const MARGIN: usize = 8;

const fn successor(state: u8, byte: u8) -> u8 {
    match (state, byte) {
        (STOPPED, _) | (AFTER_CYC_02, 0xf3) | (BOUNDARY | AFTER_CYC_02, 2) => STOPPED,
        (BOUNDARY | AFTER_CYC_02, MTC) => IN_MTC,
        (BOUNDARY | AFTER_CYC_02, 0x0d | 0x2d | 0x4d | 0x6d) => (byte >> 5) * 2 * STATE_BITS,
        (BOUNDARY | AFTER_CYC_02, _) if byte & 1 == 0 || byte & 7 == 3 => BOUNDARY,
        (BOUNDARY | AFTER_CYC_02, _) if byte & 7 == 7 => IN_CYC,
        (IN_CYC, 2) => AFTER_CYC_02,
        (IN_CYC, _) if byte & 1 == 0 => BOUNDARY,
        (BOUNDARY | AFTER_CYC_02 | IN_CYC, _) => STOPPED,
        (payload, _) => payload - STATE_BITS,
    }
}

/// For each byte, the successor of every state.
#[allow(clippy::indexing_slicing, reason = "runs at compile time")]
static ROWS: [u64; 256] = {
    let (mut rows, mut byte) = ([0; 256], 0);
    while byte < 256 {
        let mut state = BOUNDARY;
        while state <= STOPPED {
            rows[byte] |= (successor(state, byte as u8) as u64) << state;
            state += STATE_BITS;
        }
        byte += 1;
    }
    rows
};

#[inline(always)]
fn row(byte: u8) -> u64 {
    ROWS.get(usize::from(byte)).copied().unwrap_or(0)
}

/// Whether there is enough to pass over, and its first packet is routine.
#[inline(always)]
pub(crate) fn is_ahead(bytes: &[u8]) -> bool {
    bytes.len() >= STEP + MARGIN && bytes.first().is_some_and(|byte| row(*byte) as u8 & 63 != STOPPED)
}

/// What was passed over.
#[derive(Clone, Copy)]
pub(crate) struct Passed {
    pub(crate) len: usize,
    pub(crate) mtcs: MtcRun,
    /// With `DETAILS`: where the last MTC ends, or 0.
    pub(crate) mtcs_end: usize,
    /// With `DETAILS`: one more than the offset of the last TIP of each size, narrowest first, or 0.
    pub(crate) tips: [usize; 3],
}

/// Passes over routine packets, from a boundary outside any block. It stops short of the end of the bytes.
pub(crate) struct Pass<'a, const DETAILS: bool>(pub(crate) &'a [u8]);

impl<const DETAILS: bool> Task for Pass<'_, DETAILS> {
    type Output = Passed;

    #[inline(always)]
    fn run<V: Vector>(self) -> Passed {
        let mut passed = Passed { len: 0, mtcs: MtcRun::EMPTY, mtcs_end: 0, tips: [0; 3] };
        let (mut start, mut state) = (0, u64::from(BOUNDARY));
        while let Some(rest) = self.0.get(start..)
            && let Some(block) = rest.first_chunk::<{ STEP + MARGIN }>()
        {
            V::prefetch(rest.as_ptr().wrapping_add(16 * STEP));
            // The state before each byte, and after the last.
            let mut states = [0; STEP + 1];
            for (slot, byte) in states[..STEP].iter_mut().zip(block) {
                *slot = state as u8;
                state = row(*byte).wrapping_shr(state as u32);
            }
            states[STEP] = state as u8;
            let [_, after @ ..] = &states;
            let mut mtcs = bits_where(after, |states: V| states.and(V::splat(63)).is(IN_MTC));
            // One more than the offset of the last set bit, or `otherwise`.
            let after_last = |bits: u64, otherwise| {
                select_unpredictable(bits == 0, otherwise, start + STEP - bits.leading_zeros() as usize)
            };
            let is_last = state as u8 & 63 == STOPPED || rest.len() < 2 * STEP + MARGIN;
            let mut starts = 0;
            if DETAILS || is_last {
                starts = bits_where(&states, |states: V| {
                    let states = states.and(V::splat(63));
                    states.is(BOUNDARY).or(states.is(AFTER_CYC_02))
                });
            }
            if is_last {
                // The packet that starts last is left to the parser. With none here, it is a long CYC just before.
                passed.len = after_last(starts, start).saturating_sub(1);
                starts &= (u64::MAX >> 1).checked_shr(starts.leading_zeros()).unwrap_or(0);
                mtcs &= starts;
            }
            add_mtcs(&mut passed.mtcs, block, mtcs);
            if DETAILS {
                passed.mtcs_end = after_last(mtcs, passed.mtcs_end.wrapping_sub(1)).wrapping_add(1);
                for (last, header) in passed.tips.iter_mut().zip(TIPS) {
                    *last = after_last(starts & bits_where(block, |bytes: V| bytes.is(header)), *last);
                }
            }
            if is_last {
                // The parser must see both halves of what may be erratum SKD007.
                if states.get(passed.len.wrapping_sub(start)).is_some_and(|state| state & 63 == AFTER_CYC_02)
                {
                    passed.len = passed.len.saturating_sub(2);
                }
                break;
            }
            start += STEP;
        }
        passed
    }
}

#[inline(always)]
fn add_mtcs(run: &mut MtcRun, block: &[u8; STEP + MARGIN], mut mtcs: u64) {
    let payload = |at: u32| block.get(at as usize + 1).copied().unwrap_or(0);
    if mtcs == 0 {
        return;
    }
    // Nearly always they count up by one, which takes a few instructions for each to see.
    let first = payload(mtcs.trailing_zeros());
    let (mut rest, mut periods, mut strays) = (mtcs & (mtcs - 1), 0, 0);
    while rest != 0 {
        periods += 1;
        strays |= payload(rest.trailing_zeros()) ^ first.wrapping_add(periods);
        rest &= rest - 1;
    }
    if strays == 0 {
        return run.append(MtcRun::counting(first, periods));
    }
    while mtcs != 0 {
        run.push(payload(mtcs.trailing_zeros()));
        mtcs &= mtcs - 1;
    }
}
