//! Finding frames in a stream of bytes.

use super::frame::{BARRIER, FRAME_LEN, Run, Unpacker};

const FRAME_SYNC: u32 = 0xffff_ff7f;
const HALF_SYNC: u16 = 0xff7f;
const FRAME_SYNC_START: u16 = 0xffff;

/// How frames are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Framing {
    /// An ETB, ETF or ETR: frames back to back, with barriers where trace was lost.
    Memory,
    /// A trace port: frames follow a frame sync, with syncs and half syncs as filler.
    Port,
}

/// What the deformatter found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// Bytes of one trace ID.
    Data(Run),
    /// Trace was lost here, so every source's decoder has to start again.
    Barrier,
    /// A port's syncs show that bytes were lost or damaged. As `Barrier`; data resumes at a frame sync.
    SyncLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PortState {
    Searching,
    InFrames,
    /// Between frames, half way through a frame sync.
    InSync,
}

/// Splits formatter frames into the bytes of each source. Input may be cut anywhere.
///
/// ```
/// use ptcorr_core::coresight::{Deformatter, Event, Framing};
///
/// let mut input = &b"\x21\xaa\x10\xbb\x23\xcc\x42\xdd\x21\xee\x00\x11\x22\x33\x01\x06"[..];
/// let mut deformatter = Deformatter::new(Framing::Memory);
/// let Some(Event::Data(run)) = deformatter.next(&mut input) else { panic!() };
/// assert_eq!((run.source(), run.bytes()), (Some(0x10), &b"\xaa\x11\xbb\xcc"[..]));
/// ```
#[derive(Clone, Debug)]
pub struct Deformatter {
    framing: Framing,
    unpacker: Unpacker,
    offset: u64,
    partial: [u8; FRAME_LEN],
    filled: usize,
    /// Memory only: whether the start of `partial` was lost.
    beheaded: bool,
    port: PortState,
    /// Port only: the last four bytes, the newest lowest.
    recent: u32,
}

impl Deformatter {
    /// Starts at offset 0, with no ID known.
    pub const fn new(framing: Framing) -> Self {
        Self {
            framing,
            unpacker: Unpacker::NEW,
            offset: 0,
            partial: [0; FRAME_LEN],
            filled: 0,
            beheaded: false,
            port: PortState::Searching,
            recent: 0,
        }
    }

    /// Starts again after a gap, at this stream offset.
    ///
    /// Memory frames lie at multiples of 16, so the rest of a frame that the gap cut is skipped.
    pub fn restart_at(&mut self, offset: u64) {
        *self = Self { offset, ..Self::new(self.framing) };
        if self.framing == Framing::Memory {
            self.filled = (offset % FRAME_LEN as u64) as usize;
            self.beheaded = self.filled != 0;
        }
    }

    /// The stream offset of the next input byte: just after the frame that gave the last event.
    pub const fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes wait for the rest of their frame. At the end of the input they are undecodable.
    pub const fn pending(&self) -> usize {
        if self.beheaded { 0 } else { self.filled }
    }

    /// Takes bytes from the front of `input` up to the next event. `None` means that all are used.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Event> {
        loop {
            if let Some(run) = self.unpacker.next_run() {
                return Some(Event::Data(run));
            }
            let before = input.len();
            let found = match self.framing {
                Framing::Memory => self.memory_frame(input),
                Framing::Port => self.port_frame(input),
            };
            self.offset = self.offset.wrapping_add((before - input.len()) as u64);
            match found? {
                Ok(frame) => self.unpacker.load(frame),
                Err(gap) => {
                    self.unpacker = Unpacker::NEW;
                    return Some(gap);
                }
            }
        }
    }

    fn memory_frame(&mut self, input: &mut &[u8]) -> Option<Result<[u8; FRAME_LEN], Event>> {
        let frame = loop {
            if let (0, Some((frame, rest))) = (self.filled, input.split_first_chunk()) {
                *input = rest;
                break *frame;
            }
            self.push(*input.split_off_first()?);
            if self.filled == FRAME_LEN {
                self.filled = 0;
                if !core::mem::take(&mut self.beheaded) {
                    break self.partial;
                }
            }
        };
        Some(if frame == BARRIER { Err(Event::Barrier) } else { Ok(frame) })
    }

    fn port_frame(&mut self, input: &mut &[u8]) -> Option<Result<[u8; FRAME_LEN], Event>> {
        loop {
            let byte = *input.split_off_first()?;
            self.recent = (self.recent << 8) | u32::from(byte);
            if self.port == PortState::Searching {
                self.search();
                continue;
            }
            self.push(byte);
            if self.filled % 2 == 1 {
                // No frame holds a frame sync, so one that ends here shows that a byte went missing.
                if self.recent == FRAME_SYNC {
                    return self.lose_sync();
                }
                continue;
            }
            match (self.port, self.recent as u16) {
                (_, HALF_SYNC) => (self.port, self.filled) = (PortState::InFrames, self.filled - 2),
                (PortState::InFrames, FRAME_SYNC_START) if self.filled == 2 => {
                    (self.port, self.filled) = (PortState::InSync, 0);
                }
                (PortState::InSync, _) | (_, FRAME_SYNC_START) => return self.lose_sync(),
                _ if self.filled == FRAME_LEN => {
                    self.filled = 0;
                    return Some(Ok(self.partial));
                }
                _ => {}
            }
        }
    }

    fn search(&mut self) {
        self.port = if self.recent == FRAME_SYNC { PortState::InFrames } else { PortState::Searching };
    }

    fn lose_sync(&mut self) -> Option<Result<[u8; FRAME_LEN], Event>> {
        self.filled = 0;
        self.search();
        Some(Err(Event::SyncLost))
    }

    fn push(&mut self, byte: u8) {
        if let Some(slot) = self.partial.get_mut(self.filled) {
            *slot = byte;
            self.filled += 1;
        }
    }
}
