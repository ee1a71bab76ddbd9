//! The time that a queue's trace covers. Its sideband often covers far more.

use super::{Correlated, Part, Queue};
use crate::clock::host::HostClock;
use crate::packet::rfind_psb;
use crate::search::Engine;
use crate::stream::{Interpreter, Step, starts_with_time};

/// How many PSBs from the end are tried for one after which the time is known.
const MAX_TRIES: usize = 8;

impl<'a> Correlated<'a> {
    /// The host TSC of the first and the last moment that a queue's trace tells. It decodes only the two ends.
    pub fn span(&self, queue: &Queue) -> Option<(u64, u64)> {
        let parts = self.recording.parts.get(queue.buffers.clone())?;
        let first = self.time_in(parts.iter().copied(), true)?;
        let mut tails = parts.iter().enumerate().rev().flat_map(|(index, part)| {
            let starts =
                core::iter::successors(rfind_psb(part.bytes), |end| rfind_psb(part.bytes.get(..*end)?));
            let later = parts.iter().skip(index + 1).copied();
            starts.map(move |start| [part.slice(start..usize::MAX)].into_iter().chain(later.clone()))
        });
        let last = tails.by_ref().take(MAX_TRIES).find_map(|tail| self.time_in(tail, false));
        Some((first, last.or_else(|| self.time_in(parts.iter().copied(), false))?.max(first)))
    }

    /// The first or the last time in some parts.
    fn time_in(&self, parts: impl Iterator<Item = Part<'a>>, wants_first: bool) -> Option<u64> {
        let config = &self.recording.config;
        let mut stream = Interpreter::new(0, &config.timing, config.errata, Engine::best());
        let (mut clock, mut last) = (HostClock::new(config.timing), None);
        for (index, part) in parts.filter(|part| !part.bytes.is_empty()).enumerate() {
            if index == 0 || part.gap_before {
                stream.restart(part.position, starts_with_time(part.bytes));
                clock.forget();
            }
            let mut stamps = self.solution.host_stamps(stream.decoded());
            let mut input = part.bytes;
            while let Some((offset, step)) = stream.next(&mut input) {
                match step {
                    Step::Tsc(value) => clock.on_stamp(stamps(offset + 1, value)),
                    Step::Damage(_) => clock.forget(),
                    Step::Overflow => clock.on_overflow(),
                    _ => _ = clock.on_step(&mut stream, step),
                }
                last = clock.now().or(last);
                if wants_first && last.is_some() {
                    return last;
                }
            }
        }
        last
    }
}
