//! One formatter frame: 15 bytes of data and IDs, then a byte of flags.

use core::ops::RangeInclusive;

/// The length of a frame.
pub const FRAME_LEN: usize = 16;

/// The frame that a drain puts where trace was lost: four frame syncs.
pub const BARRIER: [u8; FRAME_LEN] = *b"\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f\xff\xff\xff\x7f";

const PAYLOAD_LEN: usize = FRAME_LEN - 1;
const SOURCE_IDS: RangeInclusive<u8> = 0x01..=0x6f;

/// Neighbouring bytes of one frame that share a trace ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Run {
    id: Option<u8>,
    len: u8,
    bytes: [u8; PAYLOAD_LEN],
}

impl Run {
    /// The trace ID, unless no frame has given one since the start or the last gap.
    pub const fn id(&self) -> Option<u8> {
        self.id
    }

    /// The trace ID, if it names a source. ID 0 is padding, and those from 0x70 are reserved.
    pub fn source(&self) -> Option<u8> {
        self.id.filter(|id| SOURCE_IDS.contains(id))
    }

    /// The data: 1 to 15 bytes.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }

    fn push(&mut self, byte: u8) {
        if let Some(slot) = self.bytes.get_mut(usize::from(self.len)) {
            *slot = byte;
            self.len += 1;
        }
    }
}

/// Takes frames apart, carrying the ID from each to the next.
#[derive(Clone, Debug)]
pub(super) struct Unpacker {
    frame: [u8; FRAME_LEN],
    /// The next byte of `frame` to look at.
    next: usize,
    id: Option<u8>,
}

impl Unpacker {
    pub(super) const NEW: Self = Self { frame: [0; FRAME_LEN], next: PAYLOAD_LEN, id: None };

    pub(super) fn load(&mut self, frame: [u8; FRAME_LEN]) {
        self.frame = frame;
        self.next = 0;
    }

    pub(super) fn next_run(&mut self) -> Option<Run> {
        let [payload @ .., flags] = self.frame;
        let mut run = Run { id: self.id, len: 0, bytes: [0; PAYLOAD_LEN] };
        while let Some(&byte) = payload.get(self.next) {
            let flag = (flags >> (self.next / 2)) & 1;
            let is_odd = self.next % 2 == 1;
            self.next += 1;
            if is_odd {
                run.push(byte);
            } else if byte & 1 == 0 {
                run.push(byte | flag);
            } else {
                // With its flag set, a new ID takes effect one byte late.
                if let (1, Some(&late)) = (flag, payload.get(self.next)) {
                    run.push(late);
                    self.next += 1;
                }
                self.id = Some(byte >> 1);
                if run.len > 0 {
                    break;
                }
                run.id = self.id;
            }
        }
        (run.len > 0).then_some(run)
    }
}
