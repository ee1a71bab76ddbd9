//! Exit reasons from the hypervisor, for CPUs whose trace does not give them.

use crate::vmx::{Event, Kind};

/// What the hypervisor read from the VMCS at one exit.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct ExitNote {
    /// The host's TSC, read in the handler of this exit.
    pub tsc: u64,
    /// Bits 51:12 of the VMCS's address.
    pub vmcs: u64,
    /// The exit qualification.
    pub qualification: u64,
    /// The exit reason field.
    pub reason: u32,
}

/// One CPU's notes, from when their exits happen until the trace of those is read.
///
/// Note every exit, before its trace is read. An exit gets the first note from its time on. One whose note is
/// gone, or cannot be told from its neighbours', gets none.
#[derive(Debug)]
pub struct ExitNotes<'a> {
    ring: &'a mut [ExitNote],
    oldest: usize,
    len: usize,
    /// The time of the last note that was overwritten.
    overwritten_until: Option<u64>,
    /// The last exit got its note, and no trace or note has been lost since.
    is_in_step: bool,
}

impl<'a> ExitNotes<'a> {
    /// Keeps as many notes as `storage` holds; a further one overwrites the oldest.
    pub const fn new(storage: &'a mut [ExitNote]) -> Self {
        Self { ring: storage, oldest: 0, len: 0, overwritten_until: None, is_in_step: false }
    }

    /// Adds the note of the latest exit.
    pub fn push(&mut self, note: ExitNote) {
        if self.len == self.ring.len() {
            (self.overwritten_until, self.is_in_step) = (self.pop().map(|lost| lost.tsc), false);
        }
        let place = (self.oldest + self.len).checked_rem(self.ring.len());
        if let Some(slot) = place.and_then(|place| self.ring.get_mut(place)) {
            *slot = note;
            self.len += 1;
        }
    }

    /// Takes each of the CPU's events in turn, and gives an exit its reason unless the trace has.
    pub fn explain(&mut self, event: &mut Event) {
        self.is_in_step &= !event.kind.is_gap() || event.kind == Kind::TimeGap;
        if event.kind != Kind::Exit {
            return;
        }
        let tsc = event.tsc.filter(|_| !event.tsc_is_lower_bound);
        while self.first().is_some_and(|note| Some(note.tsc) < tsc) {
            self.pop();
        }
        let is_placed = self.is_in_step || tsc > self.overwritten_until;
        let note = self.first().filter(|note| is_placed && event.vmcs.is_none_or(|vmcs| vmcs == note.vmcs));
        self.is_in_step = note.is_some();
        if let Some(note) = note {
            self.pop();
            event.exit_reason = event.exit_reason.or(Some(note.reason));
            event.exit_qualification = event.exit_qualification.or(Some(note.qualification));
        }
    }

    fn first(&self) -> Option<ExitNote> {
        self.ring.get(self.oldest).filter(|_| self.len > 0).copied()
    }

    fn pop(&mut self) -> Option<ExitNote> {
        let note = self.first()?;
        self.oldest = (self.oldest + 1).checked_rem(self.ring.len())?;
        self.len -= 1;
        Some(note)
    }
}
