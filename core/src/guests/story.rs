//! One vCPU from start to end: its spans of time, and its exits.

use core::convert::Infallible;

use super::between::Sight;
use super::facts::{Activity, Basis, Exit, Reentry, Span, Vcpu, Wait, WaitCause};
use super::interval::Interval;
use super::laps::Lap;
use super::mark::Mark;
use super::model::Guests;
use super::ordered::{find, leading, with_key};
use super::stays::{Known, Stay};
use crate::tracepoint::KvmExit;

/// What [`Guests::tell`] tells of one vCPU, in order.
pub trait Listener {
    /// What stops it.
    type Error;

    /// The next span.
    fn span(&mut self, span: Span) -> Result<(), Self::Error>;

    /// An exit, after its last span.
    fn exit(&mut self, _exit: &Exit) {}

    /// Offers the commonest case in one call: a whole stay in the guest, and an exit that is handled with no wait, all
    /// of it traced. Unless this returns true, the two spans and the exit follow one by one.
    #[inline(always)]
    fn takes_round(&mut self, _in_guest: Interval, _exit: &Exit) -> bool {
        false
    }
}

struct OnlySpans<F>(F);

impl<E, F: FnMut(Span) -> Result<(), E>> Listener for OnlySpans<F> {
    type Error = E;

    fn span(&mut self, span: Span) -> Result<(), E> {
        self.0(span)
    }
}

impl<'a> Guests<'a> {
    /// The exit with this [`Exit::id`].
    pub fn exit(&self, id: usize) -> Option<Exit> {
        if self.basis == Basis::Trace {
            self.stays.get(id).filter(|stay| stay.known.contains(Known::EXIT))?;
            return self.first_exit(self.traced_laps(id));
        }
        let (thread, samples) = self.threads.locate(self.sample_at(id)?)?;
        samples.peek().filter(|sample| sample.is_exit())?;
        self.first_exit(self.sampled_laps(thread, *find(self.by_thread, thread.task)?, samples))
    }

    /// Visits a vCPU's spans in order. They fill the [`traced`](Self::traced) time exactly.
    ///
    /// A stay in the guest, or the handling of an exit, within which no timing packet fell has a span of no length.
    pub fn visit_spans<E>(&self, vcpu: usize, visit: impl FnMut(Span) -> Result<(), E>) -> Result<(), E> {
        self.tell(vcpu, &mut OnlySpans(visit))
    }

    /// Tells of a vCPU's spans, as [`visit_spans`](Self::visit_spans) does, and in the same pass of its exits.
    pub fn tell<L: Listener>(&self, vcpu: usize, listener: &mut L) -> Result<(), L::Error> {
        let Some((about, start)) = self.vcpus.get(vcpu).zip(self.starts.get(vcpu)) else { return Ok(()) };
        let (sight, waits) = (self.sight(about), with_key(self.waits, vcpu, |wait| wait.vcpu));
        let mut teller = Teller { about, sight, waits, traced: self.traced, listener };
        match self.threads.0.get(*start as usize) {
            Some(thread) => teller.tell_all(self.sampled_laps(thread, vcpu as u32, thread.samples)),
            None => teller.tell_all(self.traced_laps(*start as usize)),
        }
    }

    fn sight(&self, vcpu: &Vcpu<'_>) -> Sight<'_, 'a> {
        Sight {
            basis: self.basis,
            coverages: self.coverages,
            schedule: &self.schedule,
            has_switches: vcpu.has_switches,
        }
    }

    fn first_exit(&self, mut laps: impl Iterator<Item = Lap<'a>>) -> Option<Exit> {
        let lap = laps.find(|lap| lap.stay.known.contains(Known::EXIT))?;
        let (vcpu, is_timed) = (lap.stay.vcpu as usize, |stay: &Stay| stay.known.contains(Known::TIME));
        let about = self.vcpus.get(vcpu)?;
        let next = if is_timed(&lap.stay) { laps.map(|next| next.stay).find(is_timed) } else { None };
        let handling = next.as_ref().and_then(|next| {
            let over =
                self.waits.partition_point(|wait| (wait.vcpu, wait.time.end) <= (vcpu, lap.stay.time.start));
            let mut waits = leading(self.waits.get(over..)?, |wait| {
                wait.vcpu == vcpu && wait.time.start <= next.time.start
            });
            let ends = (Some(&lap.stay), Some(next));
            let Ok(handling) =
                self.sight(about).walk(ends, &mut waits, &mut |_, _, _| Ok::<(), Infallible>(()));
            handling
        });
        Some(exit_of(&lap, about, next.as_ref().zip(handling)))
    }
}

struct Teller<'t, 'a, L> {
    about: &'t Vcpu<'a>,
    sight: Sight<'t, 'a>,
    /// Those that are not over yet.
    waits: &'t [Wait],
    traced: &'t [Interval],
    listener: &'t mut L,
}

impl<'a, L: Listener> Teller<'_, 'a, L> {
    #[inline(never)]
    fn tell_all(&mut self, mut laps: impl Iterator<Item = Lap<'a>>) -> Result<(), L::Error> {
        let Some(mut lap) = self.next_timed(&mut laps) else {
            return self.tell_between(None, None).map(|_| ());
        };
        self.tell_between(None, Some(lap.stay))?;
        while let Some(next) = self.next_timed(&mut laps) {
            let time = Interval { start: lap.stay.time.start, end: next.stay.time.start };
            let is_plain = (lap.stay.known & (Known::ENTRY | Known::START_IS_ESTIMATE)) == Known::ENTRY
                && self
                    .traced
                    .first()
                    .is_some_and(|traced| traced.start <= time.start && time.end < traced.end)
                && self.sight.is_all_handling(&lap.stay, &next.stay, self.waits);
            let ending = Some((&next.stay, time.end.saturating_sub(lap.stay.time.end)));
            if !(is_plain && self.listener.takes_round(lap.stay.time, &exit_of(&lap, self.about, ending))) {
                self.tell_lap(lap, Some(next.stay))?;
            }
            lap = next;
        }
        self.tell_lap(lap, None)
    }

    /// An exit with no time has no spans.
    #[inline(always)]
    fn next_timed(&mut self, laps: &mut impl Iterator<Item = Lap<'a>>) -> Option<Lap<'a>> {
        loop {
            let lap = laps.next()?;
            if lap.stay.known.contains(Known::TIME) {
                return Some(lap);
            }
            self.listener.exit(&exit_of(&lap, self.about, None));
        }
    }

    #[inline(never)]
    fn tell_lap(&mut self, lap: Lap<'a>, next: Option<Stay>) -> Result<(), L::Error> {
        let known = lap.stay.known;
        let span = Span {
            activity: Activity::Guest,
            time: lap.stay.time,
            owner: lap.stay.owner,
            exit: known.contains(Known::EXIT).then_some(lap.id),
            handles_halt: false,
            is_partial: !known.contains(Known::ENTRY | Known::EXIT),
            is_estimate: known.intersects(Known::START_IS_ESTIMATE | Known::END_IS_ESTIMATE),
            is_nested: is_nested(&lap, self.about),
        };
        if span.time.length() > 0 || !span.is_partial {
            tell_traced(span, &mut self.traced, self.listener)?;
        }
        let handling = self.tell_between(Some(&lap), next)?;
        if known.contains(Known::EXIT) {
            self.listener.exit(&exit_of(&lap, self.about, next.as_ref().zip(handling)));
        }
        Ok(())
    }

    /// Returns the ticks of handling, if nothing is unknown.
    fn tell_between(
        &mut self,
        before: Option<&Lap<'a>>,
        after: Option<Stay>,
    ) -> Result<Option<u64>, L::Error> {
        let known = before.map_or(Known::empty(), |lap| lap.stay.known);
        let (mut exit, mut is_first) =
            (before.filter(|_| known.contains(Known::EXIT)).map(|lap| lap.id), true);
        let is_estimate = known.contains(Known::END_IS_ESTIMATE)
            || after.is_some_and(|stay| stay.known.contains(Known::START_IS_ESTIMATE));
        let may_block = self.about.has_switches && known.contains(Known::NO_HALT);
        let ends = (before.map(|lap| &lap.stay), after.as_ref());
        self.sight.walk(ends, &mut self.waits, &mut |mut activity, time: Interval, owner| {
            let is_handling = activity == Activity::Handling && exit.is_some();
            let is_exit_itself = core::mem::take(&mut is_first) && is_handling;
            match activity {
                _ if time.length() == 0 && !is_exit_itself => return Ok(()),
                Activity::Unknown => exit = None,
                Activity::SwitchedOut(WaitCause::Halted) if may_block && exit.is_some() => {
                    activity = Activity::SwitchedOut(WaitCause::Blocked);
                }
                _ => {}
            }
            let handles_halt = is_handling && known.contains(Known::HALT);
            let span = Span {
                activity,
                time,
                owner,
                exit,
                handles_halt,
                is_partial: false,
                is_estimate,
                is_nested: false,
            };
            tell_traced(span, &mut self.traced, self.listener)
        })
    }
}

/// `ending` is the next stay and the ticks of handling until then, if nothing in between is unknown.
#[inline(always)]
fn exit_of(lap: &Lap<'_>, vcpu: &Vcpu<'_>, ending: Option<(&Stay, u64)>) -> Exit {
    let Lap { stay, id, mark, told } = *lap;
    let (event, sampled) = (mark.and_then(Mark::event), told.map(|told| told.exit()).unwrap_or_default());
    let merged = KvmExit {
        reason: mark.and_then(Mark::traced_reason).or(sampled.reason),
        qualification: event.and_then(|event| event.exit_qualification).or(sampled.qualification),
        ..sampled
    };
    let is_estimate = stay.known.contains(Known::END_IS_ESTIMATE);
    Exit {
        id,
        vcpu: stay.vcpu as usize,
        owner: stay.owner,
        time: mark.map_or(Some(stay.time.end), Mark::time),
        is_estimate,
        is_lower_bound: stay.known.contains(Known::IS_LOWER_BOUND),
        vmcs: mark.and_then(Mark::vmcs),
        is_nested: is_nested(lap, vcpu),
        guest_ip: mark.and_then(Mark::guest_ip).or(merged.ip),
        guest_cr3: event.and_then(|event| event.guest_cr3),
        host_ip: event.and_then(|event| event.host_ip),
        reason: merged.reason,
        qualification: merged.qualification,
        access: merged.port().or_else(|| told?.access()),
        userspace: told.and_then(|told| told.userspace()),
        reentry: ending.map(|(next, handling)| Reentry {
            time: next.time.start,
            owner: next.owner,
            handling,
            is_estimate: is_estimate || next.known.contains(Known::START_IS_ESTIMATE),
        }),
    }
}

#[inline(always)]
fn is_nested(lap: &Lap<'_>, vcpu: &Vcpu<'_>) -> bool {
    vcpu.nested_vmcs.is_some() && lap.mark.and_then(Mark::vmcs).is_some_and(|vmcs| Some(vmcs) != vcpu.vmcs)
}

/// Tells of the parts of a span that are traced, and drops from `traced` what no later span can touch.
#[inline]
fn tell_traced<L: Listener>(span: Span, traced: &mut &[Interval], listener: &mut L) -> Result<(), L::Error> {
    while traced.first().is_some_and(|time| time.end < span.time.start) {
        traced.split_off_first();
    }
    let parts = traced.iter().map_while(|time| time.clip(span.time));
    parts
        .filter(|time| time.length() > 0 || span.time.length() == 0)
        .try_for_each(|time| listener.span(Span { time, ..span }))
}
