//! The kernel's changes to its own code.

use std::slice;

use ptcorr_core::perf_data::TextPoke;

/// What one record did to one byte. `None` where there is no code.
#[derive(Clone)]
struct PokedByte {
    address: u64,
    tsc: u64,
    old: Option<u8>,
    new: Option<u8>,
}

/// By address and then by time, so that the code of any moment can be read without replaying the records.
#[derive(Clone, Default)]
pub(super) struct Pokes(Vec<PokedByte>);

impl Pokes {
    pub(super) fn add(&mut self, tsc: u64, poke: &TextPoke<'_>) {
        self.0.extend((0..poke.old.len().max(poke.new.len())).map(|index| PokedByte {
            address: poke.address.wrapping_add(index as u64),
            tsc,
            old: poke.old.get(index).copied(),
            new: poke.new.get(index).copied(),
        }));
    }

    pub(super) fn sort(&mut self) {
        self.0.sort_by_key(|byte| (byte.address, byte.tsc));
    }

    /// Some of the code from an address on at a time, given the `saved` code from there on.
    ///
    /// Where the records know a byte they are trusted, since the copy may be from before or after them.
    pub(super) fn apply<'c>(&'c self, saved: &'c [u8], address: u64, tsc: u64) -> &'c [u8] {
        let later = &self.0[self.0.partition_point(|byte| byte.address < address)..];
        let Some(first) = later.first() else { return saved };
        if first.address != address {
            return &saved[..(first.address - address).min(saved.len() as u64) as usize];
        }
        let done = &later[..later.partition_point(|byte| (byte.address, byte.tsc) <= (address, tsc))];
        done.last().map_or(&first.old, |byte| &byte.new).as_ref().map_or(&[], slice::from_ref)
    }
}
