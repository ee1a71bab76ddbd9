//! Reading integers in the writer's byte order.

/// The byte order of the machine that wrote a recording.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ByteOrder {
    /// Least significant byte first.
    #[default]
    Little,
    /// Most significant byte first.
    Big,
}

impl ByteOrder {
    /// Reorders a word of C bit-fields, so that the first field is at bit 0. A big-endian compiler fills the
    /// word from its top, so a field wider than a bit comes out mirrored.
    pub(super) fn bit_fields(self, word: u64) -> u64 {
        match self {
            Self::Little => word,
            Self::Big => word.reverse_bits(),
        }
    }

    /// The bit-field of `width` bits, 1 to 63, that is declared after `start` bits of others.
    pub(super) fn bit_field(self, word: u64, start: u32, width: u32) -> u64 {
        let shift = match self {
            Self::Little => start,
            Self::Big => 64 - start - width,
        };
        (word >> shift) & ((1 << width) - 1)
    }
}

/// Takes fields from the front of some bytes. Each call gives `None` if too few are left.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a [u8],
    pub(super) order: ByteOrder,
}

macro_rules! integer_readers {
    ($($name:ident),*) => {$(
        #[inline]
        pub(super) fn $name(&mut self) -> Option<$name> {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(match self.order {
                ByteOrder::Little => $name::from_le_bytes(*bytes),
                ByteOrder::Big => $name::from_be_bytes(*bytes),
            })
        }
    )*};
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn new(rest: &'a [u8], order: ByteOrder) -> Self {
        Self { rest, order }
    }

    integer_readers!(u8, u16, u32, u64);

    #[inline]
    pub(super) fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(usize::try_from(count).ok()?)?;
        self.rest = rest;
        Some(taken)
    }

    /// A cursor `count` bytes further on.
    #[inline]
    pub(super) fn after(mut self, count: u64) -> Option<Self> {
        self.take(count).map(|_| self)
    }

    #[inline(always)]
    pub(super) fn u64_at(self, offset: u8) -> Option<u64> {
        self.after(offset.into())?.u64()
    }

    pub(super) fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words(Self::new(self.take(count.checked_mul(8)?)?, self.order)))
    }

    /// Reads an optional field: `Some(None)` if it is not `present`.
    #[inline(always)]
    pub(super) fn when<T>(
        &mut self,
        present: bool,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        if present { read(self).map(Some) } else { Some(None) }
    }
}

/// The text before the first NUL.
pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.iter().position(|&byte| byte == 0).and_then(|end| bytes.get(..end)).unwrap_or(bytes)
}

/// A CPU or thread number, where -1 stands for "any".
#[inline]
pub(super) fn unless_any(number: u32) -> Option<u32> {
    (number != u32::MAX).then_some(number)
}

/// An array of 64-bit words in a recording, which need not be aligned.
#[derive(Clone, Debug, Default)]
pub struct Words<'a>(pub(super) Cursor<'a>);

impl Words<'_> {
    /// The word at `index`.
    pub fn get(&self, index: usize) -> Option<u64> {
        self.0.after((index as u64).checked_mul(8)?)?.u64()
    }
}

impl Iterator for Words<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0.u64()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl ExactSizeIterator for Words<'_> {
    fn len(&self) -> usize {
        self.0.rest.len() / 8
    }
}
