//! Properties that hold for any bytes at all. The fuzzers drive them, and so do quick seeded tests.

mod c_api;
mod correlation;
mod formats;
pub mod mixes;
pub mod monitor;
mod packets;

pub use c_api::c_api;
pub use correlation::correlation;
pub use formats::{deformatter, perf_data, pkvm_text};
pub use packets::packets;

/// Takes settings off the front of the input. Zeros follow its end.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn number(&mut self, bytes: u32) -> u64 {
        (0..bytes).fold(0, |number, index| number | u64::from(self.byte()) << (8 * index))
    }

    /// A length to cut chunks to.
    fn chunk_len(&mut self) -> usize {
        1 + usize::from(self.byte())
    }
}
