//! Building a run of fields in either byte order.

use ptcorr_core::perf_data::ByteOrder;
use ptcorr_core::writer::Encoder;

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

    /// Puts whatever `put` encodes.
    pub fn with(mut self, put: impl for<'a, 'b> FnOnce(&'a mut Encoder<'b>) -> &'a mut Encoder<'b>) -> Self {
        let order = if self.big_endian { ByteOrder::Big } else { ByteOrder::Little };
        put(&mut Encoder::new(order, &mut |bytes| self.bytes.extend_from_slice(bytes)));
        self
    }

    /// Puts bytes as they are.
    pub fn raw(self, bytes: &[u8]) -> Self {
        self.with(|out| out.raw(bytes))
    }

    /// Puts 16 bits.
    pub fn u16(self, value: u16) -> Self {
        self.with(|out| out.u16(value))
    }

    /// Puts 32 bits.
    pub fn u32(self, value: u32) -> Self {
        self.with(|out| out.u32(value))
    }

    /// Puts 64 bits.
    pub fn u64(self, value: u64) -> Self {
        self.with(|out| out.u64(value))
    }

    /// Puts 64-bit words.
    pub fn words(self, words: &[u64]) -> Self {
        self.with(|out| out.words(words))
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
        self.with(|out| out.string(text))
    }
}
