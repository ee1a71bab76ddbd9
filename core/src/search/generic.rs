//! The searches themselves. Everything is inlined into a caller that enables the instructions.

use super::Needle;

/// Bytes examined in one step: one bit each in a `u64`.
const STEP: usize = 64;

/// The CPU's own prefetcher stops at the end of each page.
const PREFETCH_DISTANCE: usize = 2048;

/// A row of bytes, or of the results of comparing them.
pub(super) trait Vector: Copy {
    const LANES: usize;

    /// The first `LANES` bytes, or zeros if there are fewer.
    fn load(bytes: &[u8]) -> Self;
    fn splat(byte: u8) -> Self;
    fn equals(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    /// One bit for each lane of a comparison's result.
    fn bits(self) -> u64;

    /// A hint, which may name any address.
    #[inline(always)]
    fn prefetch(_: *const u8) {}

    #[inline(always)]
    fn any(self) -> bool {
        self.bits() != 0
    }

    #[inline(always)]
    fn is(self, byte: u8) -> Self {
        self.equals(Self::splat(byte))
    }
}

pub(super) trait Task {
    type Output;

    fn run<V: Vector>(self) -> Self::Output;
}

#[inline(always)]
fn load_at<V: Vector>(bytes: &[u8], at: usize) -> V {
    V::load(bytes.get(at..).unwrap_or_default())
}

pub(super) struct Find<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) needle: Needle,
}

impl Task for Find<'_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run<V: Vector>(self) -> Option<usize> {
        // One copy of the loop for each needle, so that none tests the needle inside it.
        match self.needle {
            Needle::Psb => find::<V>(self.bytes, Needle::Psb),
            Needle::Landmark => find::<V>(self.bytes, Needle::Landmark),
            Needle::LandmarkOrTsc => find::<V>(self.bytes, Needle::LandmarkOrTsc),
        }
    }
}

#[inline(always)]
fn hits<V: Vector>(window: &[u8; STEP + 1], at: usize, needle: Needle) -> V {
    let (first, second): (V, V) = (load_at(window, at), load_at(window, at + 1));
    if needle == Needle::Psb {
        return first.is(2).and(second.is(0x82));
    }
    // 63 (BBP), 73 (TMA) and F3 (OVF) differ in two bits; the fourth value, E3, is no opcode.
    let opcodes = second.or(V::splat(0x90)).is(0xf3).or(second.is(0x82)).or(second.is(0xc8));
    let landmarks = first.is(2).and(opcodes);
    if needle == Needle::LandmarkOrTsc { landmarks.or(first.is(0x19)) } else { landmarks }
}

#[inline(always)]
fn find<V: Vector>(bytes: &[u8], needle: Needle) -> Option<usize> {
    let mut rest = bytes;
    while let Some(window) = rest.first_chunk() {
        V::prefetch(rest.as_ptr().wrapping_add(PREFETCH_DISTANCE));
        let mut all = V::splat(0);
        for row in 0..STEP / V::LANES {
            all = all.or(hits(window, row * V::LANES, needle));
        }
        if all.any() {
            break;
        }
        rest = rest.get(STEP..)?;
    }
    // Zeros after a short tail match no needle.
    let mut padded = [0; STEP + 1];
    let window = rest.first_chunk().unwrap_or_else(|| {
        padded.iter_mut().zip(rest).for_each(|(slot, byte)| *slot = *byte);
        &padded
    });
    let mut bits = 0;
    for row in 0..STEP / V::LANES {
        bits |= hits::<V>(window, row * V::LANES, needle).bits() << (row * V::LANES);
    }
    (bits != 0).then(|| bytes.len() - rest.len() + bits.trailing_zeros() as usize)
}

pub(super) struct SkipBranches<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) limit: usize,
}

/// The length of a TIP or FUP by its header; 0 for any other packet.
const BRANCH_LEN: [u8; 256] = {
    let mut table = [0; 256];
    let mut lengths: &[(usize, u8)] = &[(0, 1), (1, 3), (2, 5), (3, 7), (4, 7), (6, 9)];
    #[allow(clippy::indexing_slicing, reason = "runs at compile time")]
    while let [(compression, len), rest @ ..] = lengths {
        table[*compression << 5 | 0x0d] = *len;
        table[*compression << 5 | 0x1d] = *len;
        lengths = rest;
    }
    table
};

impl Task for SkipBranches<'_> {
    type Output = usize;

    #[inline(always)]
    fn run<V: Vector>(self) -> usize {
        let mut done = 0;
        // The margin holds the rest of a packet that starts in the last lane.
        while done < self.limit
            && let Some(window) = self.bytes.get(done..).and_then(<[u8]>::first_chunk::<{ STEP + 16 }>)
        {
            let mut long = !one_byte_packets::<V>(window);
            let mut next = 0;
            while long != 0 {
                let at = long.trailing_zeros() as usize % STEP;
                let Some(&[header, second, third]) = window.get(at..).and_then(<[u8]>::first_chunk) else {
                    return done;
                };
                let mut len = BRANCH_LEN.get(usize::from(header)).copied().unwrap_or(0);
                if len == 0 {
                    // Erratum SKD007 puts OVF where a CYC's second byte belongs; leave that to the parser.
                    let two_byte_cyc = header & 7 == 7 && second & 1 == 0 && [second, third] != [2, 0xf3];
                    if !two_byte_cyc {
                        return done + at;
                    }
                    len = 2;
                }
                next = at + usize::from(len);
                long &= u64::MAX << at << (len % 16);
            }
            done += next.max(STEP);
        }
        done
    }
}

/// A bit for each byte that, at a packet boundary, is a PAD, a TNT or a CYC of one byte.
#[inline(always)]
fn one_byte_packets<V: Vector>(window: &[u8]) -> u64 {
    let (mut short, mut extended) = (0, 0);
    for row in 0..STEP / V::LANES {
        let bytes: V = load_at(window, row * V::LANES);
        let even_or_cyc = bytes.and(V::splat(1)).is(0).or(bytes.and(V::splat(7)).is(3));
        short |= even_or_cyc.bits() << (row * V::LANES);
        extended |= bytes.is(2).bits() << (row * V::LANES);
    }
    short & !extended
}
