//! The vector type, and the searches. Everything is inlined into a caller that enables the instructions.

use super::Needle;

/// Bytes examined in one step: one bit each in a `u64`.
pub(crate) const STEP: usize = 64;

/// The CPU's own prefetcher stops at the end of each page.
const PREFETCH_DISTANCE: usize = 2048;

/// A row of bytes, or of the results of comparing them.
pub(crate) trait Vector: Copy {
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

pub(crate) trait Task {
    type Output;

    fn run<V: Vector>(self) -> Self::Output;
}

/// One bit for each of the first [`STEP`] bytes that passes `test`.
#[inline(always)]
pub(crate) fn bits_where<V: Vector>(bytes: &[u8], test: impl Fn(V) -> V) -> u64 {
    let mut bits = 0;
    for row in 0..STEP / V::LANES {
        bits |= test(load_at(bytes, row * V::LANES)).bits() << (row * V::LANES);
    }
    bits
}

#[inline(always)]
fn load_at<V: Vector>(bytes: &[u8], at: usize) -> V {
    V::load(bytes.get(at..).unwrap_or_default())
}

/// Finds the first hit or, `BACKWARDS`, the last.
pub(super) struct Find<'a, const BACKWARDS: bool> {
    pub(super) bytes: &'a [u8],
    pub(super) needle: Needle,
}

impl<const BACKWARDS: bool> Task for Find<'_, BACKWARDS> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run<V: Vector>(self) -> Option<usize> {
        // One copy of the loop for each needle, so that none tests the needle inside it.
        match self.needle {
            Needle::Pair(one, other) if BACKWARDS => rfind::<V>(self.bytes, Needle::Pair(one, other)),
            Needle::Byte(byte) if BACKWARDS => rfind::<V>(self.bytes, Needle::Byte(byte)),
            _ if BACKWARDS => None,
            Needle::Byte(byte) => find::<V>(self.bytes, Needle::Byte(byte)),
            Needle::Pair(one, other) => find::<V>(self.bytes, Needle::Pair(one, other)),
            Needle::Landmark => find::<V>(self.bytes, Needle::Landmark),
            Needle::LandmarkOrTsc => find::<V>(self.bytes, Needle::LandmarkOrTsc),
        }
    }
}

#[inline(always)]
fn hits<V: Vector>(window: &[u8; STEP + 1], at: usize, needle: Needle) -> V {
    let (first, second): (V, V) = (load_at(window, at), load_at(window, at + 1));
    // 63 (BBP), 73 (TMA) and F3 (OVF) differ in two bits; the fourth value, E3, is no opcode.
    let opcodes = match needle {
        Needle::Pair(one, other) => second.is(one).or(second.is(other)),
        Needle::Byte(byte) => return first.is(byte),
        Needle::Landmark => second.or(V::splat(0x90)).is(0xf3).or(second.is(0x82)).or(second.is(0x03)),
        Needle::LandmarkOrTsc => second.is(0x63).or(second.is(0x82)),
    };
    let pairs = first.is(2).and(opcodes);
    if needle == Needle::LandmarkOrTsc { pairs.or(first.is(0x19)) } else { pairs }
}

#[inline(always)]
fn any_hit<V: Vector>(window: &[u8; STEP + 1], needle: Needle) -> bool {
    let mut all = V::splat(0);
    for row in 0..STEP / V::LANES {
        all = all.or(hits(window, row * V::LANES, needle));
    }
    all.any()
}

/// One bit for each hit in the first [`STEP`] bytes.
#[inline(always)]
fn hit_bits<V: Vector>(bytes: &[u8], needle: Needle) -> u64 {
    // Zeros after a short tail match no needle.
    let mut padded = [0; STEP + 1];
    let window = bytes.first_chunk().unwrap_or_else(|| {
        padded.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
        &padded
    });
    let mut bits = 0;
    for row in 0..STEP / V::LANES {
        bits |= hits::<V>(window, row * V::LANES, needle).bits() << (row * V::LANES);
    }
    bits
}

#[inline(always)]
fn find<V: Vector>(bytes: &[u8], needle: Needle) -> Option<usize> {
    let mut rest = bytes;
    while let Some(window) = rest.first_chunk() {
        V::prefetch(rest.as_ptr().wrapping_add(PREFETCH_DISTANCE));
        if any_hit::<V>(window, needle) {
            break;
        }
        rest = rest.get(STEP..)?;
    }
    let bits = hit_bits::<V>(rest, needle);
    (bits != 0).then(|| bytes.len() - rest.len() + bits.trailing_zeros() as usize)
}

#[inline(always)]
fn rfind<V: Vector>(bytes: &[u8], needle: Needle) -> Option<usize> {
    // A window's last byte only ends a pair.
    if matches!(needle, Needle::Byte(byte) if bytes.last() == Some(&byte)) {
        return Some(bytes.len() - 1);
    }
    let mut rest = bytes;
    while let Some(window) = rest.last_chunk()
        && !any_hit::<V>(window, needle)
    {
        rest = rest.get(..rest.len() - STEP)?;
    }
    let start = rest.len().saturating_sub(STEP + 1);
    Some(start + hit_bits::<V>(rest.get(start..)?, needle).checked_ilog2()? as usize)
}
