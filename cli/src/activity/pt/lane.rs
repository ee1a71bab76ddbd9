//! One queue's events, from the pieces of its correlated trace.

use ptcorr_core::clock::Timing;
use ptcorr_core::vmx::{Event, Tracker};
use ptcorr_hosted::correlation::Piece;

pub(super) struct Lane<'a> {
    tracker: Tracker,
    pieces: Box<dyn Iterator<Item = Piece<'a>> + 'a>,
    piece: Option<Piece<'a>>,
    /// How much of `piece` the tracker has taken.
    taken: usize,
    is_finished: bool,
}

impl<'a> Lane<'a> {
    pub(super) fn new(pieces: impl Iterator<Item = Piece<'a>> + 'a, timing: Timing) -> Self {
        let (tracker, pieces) = (Tracker::new(timing), Box::new(pieces));
        Self { tracker, pieces, piece: None, taken: 0, is_finished: false }
    }

    pub(super) fn now(&self) -> Option<u64> {
        self.tracker.now()
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            let event = self.feed();
            if event.is_some() || self.is_finished {
                return event;
            }
            if self.piece.as_mut().and_then(|piece| piece.unsolved_tscs.split_off_first()).is_some() {
                self.tracker.ignore_next_tsc();
            } else {
                self.next_piece();
            }
        }
    }

    /// Runs the tracker up to the next unsolved TSC, or the end of the piece.
    fn feed(&mut self) -> Option<Event> {
        let Some(Piece { bytes, position, unsolved_tscs, .. }) = &self.piece else {
            return self.tracker.next_event(&mut &[][..]);
        };
        let end = unsolved_tscs.first().map_or(bytes.len(), |stamp| (stamp - position) as usize);
        let mut input = &bytes[self.taken..end];
        let event = self.tracker.next_event(&mut input);
        self.taken = end - input.len();
        event
    }

    fn next_piece(&mut self) {
        (self.piece, self.taken) = (self.pieces.next(), 0);
        let Some(piece) = &self.piece else {
            self.tracker.finish();
            self.is_finished = true;
            return;
        };
        if piece.gap_before {
            self.tracker.mark_loss();
        }
        if let Some(reference) = piece.reference {
            self.tracker.set_reference(reference);
        }
    }
}
