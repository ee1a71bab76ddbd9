//! Building a run of fields in either byte order.

/// Bytes under construction.
#[derive(Clone, Debug)]
pub struct Fields {
    /// What has been put so far.
    pub bytes: Vec<u8>,
    big_endian: bool,
}

impl Fields {
    /// No bytes yet.
    pub fn new(big_endian: bool) -> Self {
        Self { bytes: Vec::new(), big_endian }
    }

    /// Puts bytes as they are.
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn integer(mut self, value: u64, size: usize) -> Self {
        let little = value.to_le_bytes().into_iter().take(size);
        if self.big_endian {
            self.bytes.extend(little.rev());
        } else {
            self.bytes.extend(little);
        }
        self
    }

    /// Puts 16 bits.
    pub fn u16(self, value: u16) -> Self {
        self.integer(value.into(), 2)
    }

    /// Puts 32 bits.
    pub fn u32(self, value: u32) -> Self {
        self.integer(value.into(), 4)
    }

    /// Puts 64 bits.
    pub fn u64(self, value: u64) -> Self {
        self.integer(value, 8)
    }

    /// Puts 64-bit words.
    pub fn words(self, words: &[u64]) -> Self {
        words.iter().fold(self, |fields, &word| fields.u64(word))
    }

    /// Puts a word of C bit-fields, given as (value, width) in the order of their declaration.
    pub fn bit_fields(self, fields: impl IntoIterator<Item = (u64, u32)>) -> Self {
        let (mut word, mut used) = (0, 0);
        for (value, width) in fields {
            word |= value << if self.big_endian { 64 - used - width } else { used };
            used += width;
        }
        self.u64(word)
    }

    /// Puts a name and its NUL, padded to a multiple of 8.
    pub fn name(self, name: &[u8]) -> Self {
        self.raw(name).raw(&[0; 8][name.len() % 8..])
    }

    /// Puts a string as feature sections have it.
    pub fn string(self, text: &[u8]) -> Self {
        let length = (text.len() + 1).next_multiple_of(64);
        self.u32(length as u32).raw(text).raw(&vec![0; length - text.len()])
    }
}
