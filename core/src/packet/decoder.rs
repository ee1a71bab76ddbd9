//! A stream of packets from chunks that may be cut at any byte.

use super::parse::{Fault, PebsBlock, WINDOW, parse, parse_common};
use super::{PSB, Packet};
use crate::search::{Engine, Needle};

/// A packet and its place in the stream.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Decoded {
    /// The stream offset of its first byte.
    pub offset: u64,
    /// Its length in bytes.
    pub len: u8,
    /// The packet.
    pub packet: Packet,
}

/// Bytes that are no packet. Decoding resumes at the next PSB.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Damage {
    /// The stream offset of the first bad byte.
    pub offset: u64,
    /// What is wrong.
    pub fault: Fault,
}

type Item = Result<Decoded, Damage>;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum DecoderState {
    /// At a packet boundary.
    Ready,
    /// The first bytes of a packet are in `carry`.
    Carrying(u8),
    /// Looking for a PSB, of which this many bytes have matched.
    Seeking(u8),
    /// The next byte is no packet.
    BeforeStrayByte,
}

/// Decodes one CPU's stream, starting at its first PSB.
///
/// ```
/// use ptcorr_core::packet::{Decoder, PSB, Packet};
///
/// let mut decoder = Decoder::new();
/// assert_eq!(decoder.packets(&PSB).count() + decoder.packets(&[0x59]).count(), 1);
/// let mtc = decoder.packets(&[7]).next().unwrap().unwrap();
/// assert_eq!((mtc.offset, mtc.packet), (16, Packet::Mtc(7)));
/// ```
#[derive(Clone, Debug)]
pub struct Decoder {
    /// The stream offset of the next byte of input.
    offset: u64,
    state: DecoderState,
    block: PebsBlock,
    carry: [u8; WINDOW],
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new()
    }
}

impl Decoder {
    /// A decoder at stream offset 0.
    pub const fn new() -> Self {
        Self::at(0)
    }

    /// A decoder whose first byte has this stream offset. Use a new one after lost data.
    pub const fn at(offset: u64) -> Self {
        Self { offset, state: DecoderState::Seeking(0), block: PebsBlock::None, carry: [0; WINDOW] }
    }

    /// As [`at`](Self::at), for a first byte that is known to start a packet.
    pub(crate) const fn at_packet(offset: u64) -> Self {
        Self { state: DecoderState::Ready, ..Self::at(offset) }
    }

    /// The stream offset of the next byte of input.
    pub const fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes of an unfinished packet it holds.
    pub const fn pending(&self) -> usize {
        match self.state {
            DecoderState::Carrying(len) => len as usize,
            // An `02` after a run of pairs may start the packet that follows the PSB.
            DecoderState::Seeking(matched) => matched as usize % 2,
            DecoderState::Ready | DecoderState::BeforeStrayByte => 0,
        }
    }

    /// The packets that end in `chunk`. Run it to its end before giving the next chunk.
    pub fn packets<'a>(&'a mut self, chunk: &'a [u8]) -> Packets<'a> {
        Packets { decoder: self, chunk }
    }

    /// Takes the next packet off the front of `input`. `None` means that `input` is used up.
    #[inline(always)]
    pub fn decode(&mut self, input: &mut &[u8]) -> Option<Result<Decoded, Damage>> {
        if self.is_between_packets()
            && let Some(window) = input.first_chunk()
            && let (Some(packet), len) = parse_common(window)
        {
            let offset = self.offset;
            self.skip(input, len);
            return Some(Ok(Decoded { offset, len: len as u8, packet }));
        }
        // Working on copies keeps the caller's loop variables in registers.
        let (mut decoder, mut rest) = (self.clone(), *input);
        let item = decoder.decode_any(&mut rest);
        (*self, *input) = (decoder, rest);
        item
    }

    /// As `decode`, for a caller that has skipped the common packets and so meets mostly rare ones.
    #[inline(always)]
    pub(crate) fn decode_rare(&mut self, input: &mut &[u8]) -> Option<Item> {
        // Firmware would rather have one copy of the parser than the speed of two.
        if cfg!(target_pointer_width = "64")
            && let (DecoderState::Ready, Some(window)) = (self.state, input.first_chunk())
            && let (Ok(packet), len) = parse(window, self.block)
        {
            let offset = self.offset;
            self.block = self.block.after(&packet);
            self.skip(input, len);
            return Some(Ok(Decoded { offset, len: len as u8, packet }));
        }
        self.decode_any(input)
    }

    /// Whether it is at a packet boundary outside any block, where packets may be skipped.
    #[inline(always)]
    pub(crate) fn is_between_packets(&self) -> bool {
        self.state == DecoderState::Ready && self.block == PebsBlock::None
    }

    /// Passes over the byte after the last packet, whichever chunk holds it.
    pub(crate) fn drop_next_byte(&mut self) {
        self.state = DecoderState::BeforeStrayByte;
    }

    pub(crate) fn awaits_stray_byte(&self) -> bool {
        self.state == DecoderState::BeforeStrayByte
    }

    /// Passes over bytes that the caller knows to be whole packets.
    #[inline(always)]
    pub(crate) fn skip(&mut self, input: &mut &[u8], len: usize) {
        *input = input.get(len..).unwrap_or_default();
        self.offset = self.offset.wrapping_add(len as u64);
    }

    /// Also takes rare packets, the end of a chunk and the start of the next, damage, and the search for a PSB.
    #[inline(never)]
    fn decode_any(&mut self, input: &mut &[u8]) -> Option<Item> {
        if let DecoderState::Seeking(matched) = self.state {
            return self.seek(input, matched);
        }
        if self.state == DecoderState::BeforeStrayByte {
            input.first()?;
            self.state = DecoderState::Ready;
            self.skip(input, 1);
        }
        let carried = self.pending();
        let window = input.first_chunk().filter(|_| carried == 0).copied().unwrap_or_else(|| {
            let mut window = [0; WINDOW];
            let bytes = self.carry.iter().take(carried).chain(*input);
            window.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
            window
        });
        let available = carried + input.len().min(WINDOW);
        let (verdict, len) = parse(&window, self.block);
        if len > available {
            self.carry = window;
            self.state =
                if available == 0 { DecoderState::Ready } else { DecoderState::Carrying(available as u8) };
            self.skip(input, input.len());
            return None;
        }
        let offset = self.offset.wrapping_sub(carried as u64);
        Some(match verdict {
            Ok(packet) => {
                (self.state, self.block) = (DecoderState::Ready, self.block.after(&packet));
                self.skip(input, len.saturating_sub(carried));
                Ok(Decoded { offset, len: len as u8, packet })
            }
            Err(fault) => {
                let matched =
                    window.iter().take(carried).skip(1).fold(0, |matched, &byte| extend(matched, byte));
                (self.state, self.block) = (DecoderState::Seeking(matched), PebsBlock::None);
                self.skip(input, usize::from(carried == 0));
                Err(Damage { offset, fault })
            }
        })
    }

    /// A PSB is known only once the byte after it ends the run of `02 82`.
    fn seek(&mut self, input: &mut &[u8], mut matched: u8) -> Option<Item> {
        loop {
            if matched == 0 {
                let all_but_last = input.len().saturating_sub(1);
                self.skip(input, Engine::best().find(input, Needle::PSB).unwrap_or(all_but_last));
            }
            let Some(&byte) = input.first() else {
                self.state = DecoderState::Seeking(matched);
                return None;
            };
            let extended = extend(matched, byte);
            if usize::from(matched) >= PSB.len() && usize::from(extended) < PSB.len() {
                self.carry = PSB;
                self.state = if matched % 2 == 1 { DecoderState::Carrying(1) } else { DecoderState::Ready };
                let offset = self.offset.wrapping_sub(matched.into());
                return Some(Ok(Decoded { offset, len: PSB.len() as u8, packet: Packet::Psb }));
            }
            matched = extended;
            self.skip(input, 1);
        }
    }
}

/// How much of a PSB has matched after one more byte. A longer run keeps its last 16 or 17 bytes.
fn extend(matched: u8, byte: u8) -> u8 {
    match (matched % 2, byte) {
        (0, 2) => matched + 1,
        (1, 0x82) => (matched + 1).min(PSB.len() as u8),
        _ => u8::from(byte == 2),
    }
}

/// The packets of one chunk; see [`Decoder::packets`].
#[derive(Debug)]
pub struct Packets<'a> {
    decoder: &'a mut Decoder,
    chunk: &'a [u8],
}

impl Iterator for Packets<'_> {
    type Item = Result<Decoded, Damage>;

    #[inline(always)]
    fn next(&mut self) -> Option<Item> {
        self.decoder.decode(&mut self.chunk)
    }

    /// Calls `each` from one place for each common kind of packet, so that a `match` inside it
    /// compiles away and costs no second unpredictable branch.
    #[inline]
    fn fold<B, F: FnMut(B, Item) -> B>(self, mut state: B, mut each: F) -> B {
        let Self { decoder, mut chunk } = self;
        loop {
            if decoder.is_between_packets() {
                let (start, end) = (chunk.len(), decoder.offset.wrapping_add(chunk.len() as u64));
                let mut rest = chunk;
                while let Some(window) = rest.first_chunk() {
                    let offset = end.wrapping_sub(rest.len() as u64);
                    let found = |packet, len: usize| Ok(Decoded { offset, len: len as u8, packet });
                    let len;
                    (state, len) = match parse_common(window) {
                        (Some(Packet::Tnt { bits, count }), _) => {
                            (each(state, found(Packet::Tnt { bits, count }, 1)), 1)
                        }
                        (Some(Packet::Pad), _) => (each(state, found(Packet::Pad, 1)), 1),
                        (Some(Packet::Tip(ip)), len) => (each(state, found(Packet::Tip(ip), len)), len),
                        (Some(Packet::Cyc(cycles)), len) => {
                            (each(state, found(Packet::Cyc(cycles), len)), len)
                        }
                        (Some(packet), len) => (each(state, found(packet, len)), len),
                        (None, _) => break,
                    };
                    rest = rest.get(len..).unwrap_or_default();
                }
                decoder.skip(&mut chunk, start - rest.len());
            }
            match decoder.decode_any(&mut chunk) {
                Some(item) => state = each(state, item),
                None => return state,
            }
        }
    }
}
