//! Finding, in the model of guests, the exit that the decoder has come to.

use ptcorr_core::guests::Guests;

/// Where time is coarse many exits share one, and so many of them are tried for the right address.
const MAX_TRIED: usize = 64;

/// Each vCPU's exits that have not been met yet.
pub(super) struct ExitFinder<'f, 'a> {
    guests: &'f Guests<'a>,
    /// Each exit's time and ID, and how many are behind.
    by_vcpu: Vec<(Vec<(u64, usize)>, usize)>,
}

impl<'f, 'a> ExitFinder<'f, 'a> {
    pub(super) fn new(guests: &'f Guests<'a>) -> Self {
        let mut by_vcpu = vec![(Vec::new(), 0); guests.vcpus().len()];
        guests.exits().for_each(|exit| by_vcpu[exit.vcpu].0.push((exit.time.unwrap_or(0), exit.id)));
        Self { guests, by_vcpu }
    }

    /// The exit that ends a stay in the guest from `entered` to `tsc`.
    pub(super) fn ending(
        &mut self,
        vcpu: usize,
        entered: u64,
        tsc: u64,
        guest_ip: Option<u64>,
    ) -> Option<usize> {
        let (exits, behind) = &mut self.by_vcpu[vcpu];
        *behind += exits[*behind..].partition_point(|(time, _)| *time < entered);
        let rest = &exits[*behind..];
        // The model may take its time from a packet just after the decoder's.
        let near = rest.partition_point(|(time, _)| *time <= tsc) + 1;
        let fits = |id| {
            self.guests
                .exit(id)
                .is_some_and(|exit| exit.guest_ip.zip(guest_ip).is_none_or(|(one, other)| one == other))
        };
        let found = rest.iter().take(near.min(MAX_TRIED)).position(|(_, id)| fits(*id))?;
        *behind += found + 1;
        Some(rest[found].1)
    }

    /// The exit that a vCPU is handling at a time, for when decoding starts in the middle of one.
    /// One with the very same time may be yet to come.
    pub(super) fn open_at(&self, vcpu: usize, tsc: u64) -> Option<usize> {
        let exits = &self.by_vcpu[vcpu].0;
        let (_, id) = exits[..exits.partition_point(|(time, _)| *time < tsc)].last()?;
        self.guests.exit(*id)?.reentry.filter(|reentry| reentry.time >= tsc).map(|_| *id)
    }
}
