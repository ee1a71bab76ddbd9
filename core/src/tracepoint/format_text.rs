//! The text of one format, as in tracefs: its name, its ID and where each field lies.

use crate::perf_data::ByteOrder;

/// Where a field lies in a sample's raw data.
#[derive(Clone, Copy, Debug)]
pub(super) struct FieldPlace {
    pub(super) offset: u16,
    pub(super) size: u16,
    /// A `__data_loc` field holds the place of its bytes: their length in the top half, their offset below.
    indirect: bool,
}

impl FieldPlace {
    fn bytes(self, raw: &[u8]) -> Option<&[u8]> {
        raw.get(self.offset.into()..)?.get(..self.size.into())
    }

    /// Its value, not sign-extended.
    #[inline]
    pub(super) fn number(self, raw: &[u8], order: ByteOrder) -> Option<u64> {
        let (value, unused_bits) = match *self.bytes(raw)? {
            [a] => (a.into(), 56),
            [a, b] => (u16::from_le_bytes([a, b]).into(), 48),
            [a, b, c, d] => (u32::from_le_bytes([a, b, c, d]).into(), 32),
            ref bytes => (u64::from_le_bytes(bytes.try_into().ok()?), 0),
        };
        Some(match order {
            ByteOrder::Little => value,
            ByteOrder::Big => value.swap_bytes() >> unused_bits,
        })
    }

    /// Its text, up to the first NUL.
    pub(super) fn text(self, raw: &[u8], order: ByteOrder) -> Option<&[u8]> {
        let mut field = self;
        if self.indirect {
            let place = self.number(raw, order)?;
            (field.offset, field.size) = (place as u16, (place >> 16) as u16);
        }
        field.bytes(raw)?.split(|&byte| byte == 0).next()
    }

    /// Whether [`number`](Self::number) can read it.
    pub(super) fn is_number(self) -> bool {
        matches!(self.size, 1 | 2 | 4 | 8)
    }
}

/// One format's text.
#[derive(Clone, Copy)]
pub(super) struct FormatText<'a>(pub(super) &'a [u8]);

impl<'a> FormatText<'a> {
    pub(super) fn name(self) -> Option<&'a [u8]> {
        self.values(b"name:").next()
    }

    pub(super) fn id(self) -> Option<u64> {
        decimal(self.values(b"ID:").next()?)
    }

    /// Finds a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    pub(super) fn field(self, name: &[u8]) -> Option<FieldPlace> {
        self.values(b"field:").find_map(|line| {
            let mut parts = line.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
            let declaration = parts.next().filter(|declaration| declared_name(declaration) == name)?;
            let number = |key: &[u8]| {
                u16::try_from(decimal(parts.clone().find_map(|part| part.strip_prefix(key))?)?).ok()
            };
            let indirect = declaration.starts_with(b"__data_loc");
            Some(FieldPlace { offset: number(b"offset:")?, size: number(b"size:")?, indirect })
        })
    }

    /// The rest of each line that starts with `key`.
    fn values(self, key: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
        let lines = self.0.split(|&byte| byte == b'\n');
        lines.filter_map(move |line| line.trim_ascii().strip_prefix(key).map(<[u8]>::trim_ascii))
    }
}

/// The name in a C declaration such as `unsigned long rip` or `char comm[16]`.
fn declared_name(declaration: &[u8]) -> &[u8] {
    let last_word = declaration.rsplit(|&byte| matches!(byte, b' ' | b'\t' | b'*')).next();
    last_word.and_then(|word| word.split(|&byte| byte == b'[').next()).unwrap_or_default()
}

fn decimal(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.trim_ascii().iter().try_fold(0u64, |value, digit| {
        value.checked_mul(10)?.checked_add(digit.checked_sub(b'0').filter(|&digit| digit < 10)?.into())
    })
}
