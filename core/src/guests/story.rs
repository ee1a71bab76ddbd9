//! One vCPU from start to end: its spans of time, and its exits.

use core::convert::Infallible;

use super::between::Sight;
use super::facts::{Activity, Basis, Exit, Reentry, Span, Vcpu, Wait, WaitCause};
use super::interval::Interval;
use super::laps::Lap;
use super::mark::Mark;
use super::model::Guests;
use super::ordered::{find, with_key};
use super::stays::{Known, Stay};
use crate::recording::Owner;
use crate::tracepoint::{ExitReason, Isa, KvmExit};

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
        self.visit_vcpu(vcpu, visit, |_| {})
    }

    /// As [`visit_spans`](Self::visit_spans), and in the same pass each of its exits, once that has ended.
    #[inline]
    pub fn visit_vcpu<E>(
        &self,
        vcpu: usize,
        mut on_span: impl FnMut(Span) -> Result<(), E>,
        mut on_exit: impl FnMut(&Exit),
    ) -> Result<(), E> {
        let Some((about, start)) = self.vcpus.get(vcpu).zip(self.starts.get(vcpu)) else { return Ok(()) };
        match self.threads.0.get(*start as usize).filter(|_| self.basis == Basis::Tracepoints) {
            Some(thread) => self.tell(
                vcpu,
                about,
                self.sampled_laps(thread, vcpu as u32, thread.samples),
                &mut on_span,
                &mut on_exit,
            ),
            None => self.tell(vcpu, about, self.traced_laps(*start as usize), &mut on_span, &mut on_exit),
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
            let waits = with_key(self.waits, vcpu, |wait| wait.vcpu);
            let mut waits =
                waits.get(waits.partition_point(|wait| wait.time.end <= lap.stay.time.start)..)?;
            let ends = (Some(&lap.stay), Some(next));
            let Ok(handling) =
                self.sight(about).walk(ends, &mut waits, &mut |_, _, _| Ok::<(), Infallible>(()));
            handling
        });
        Some(exit_of(&lap, about, next.as_ref().zip(handling)))
    }

    #[inline(never)]
    fn tell<E>(
        &self,
        vcpu: usize,
        about: &Vcpu<'_>,
        mut laps: impl Iterator<Item = Lap<'a>>,
        on_span: &mut impl FnMut(Span) -> Result<(), E>,
        on_exit: &mut impl FnMut(&Exit),
    ) -> Result<(), E> {
        let (mut waits, mut traced) = (with_key(self.waits, vcpu, |wait| wait.vcpu), self.traced);
        let (sight, mut before) = (self.sight(about), None::<Lap<'a>>);
        loop {
            let next = laps.next();
            if let Some(untimed) = next.as_ref().filter(|lap| !lap.stay.known.contains(Known::TIME)) {
                on_exit(&exit_of(untimed, about, None));
                continue;
            }
            let ends = (before.as_ref().map(|lap| &lap.stay), next.as_ref().map(|lap| &lap.stay));
            let exited = before.as_ref().filter(|lap| lap.stay.known.contains(Known::EXIT));
            let first = handling_span(exited, ends);
            let handling = if sight.is_all_handling(ends, waits) {
                visit_traced(first, &mut traced, on_span)?;
                Some(first.time.length())
            } else {
                let stays = (ends.0.copied(), ends.1.copied());
                tell_between(&sight, stays, first, &mut waits, &mut |span| {
                    visit_traced(span, &mut traced, on_span)
                })?
            };
            if let Some(lap) = exited {
                on_exit(&exit_of(lap, about, ends.1.zip(handling)));
            }
            let Some(lap) = next else { return Ok(()) };
            let known = lap.stay.known;
            let span = Span {
                activity: Activity::Guest,
                time: lap.stay.time,
                owner: lap.stay.owner,
                exit: known.contains(Known::EXIT).then_some(lap.id),
                handles_halt: false,
                is_partial: !known.contains(Known::ENTRY | Known::EXIT),
                is_estimate: known.intersects(Known::START_IS_ESTIMATE | Known::END_IS_ESTIMATE),
                is_nested: is_nested(&lap, about),
            };
            if span.time.length() > 0 || !span.is_partial {
                visit_traced(span, &mut traced, on_span)?;
            }
            before = next;
        }
    }
}

/// The time between two stays, if all of it went to handling an exit.
#[inline(always)]
fn handling_span(exited: Option<&Lap<'_>>, (before, after): (Option<&Stay>, Option<&Stay>)) -> Span {
    let has = |stay: Option<&Stay>, flag| stay.is_some_and(|stay| stay.known.contains(flag));
    Span {
        activity: Activity::Handling,
        time: Interval {
            start: before.map_or(0, |stay| stay.time.end),
            end: after.map_or(u64::MAX, |stay| stay.time.start),
        },
        owner: before.map_or(Owner::Cpu(0), |stay| stay.owner),
        exit: exited.map(|lap| lap.id),
        handles_halt: has(before, Known::HALT),
        is_partial: false,
        is_estimate: has(before, Known::END_IS_ESTIMATE) || has(after, Known::START_IS_ESTIMATE),
        is_nested: false,
    }
}

/// Cuts that time up at each wait and gap. Returns the ticks of handling, if nothing is unknown.
#[inline(never)]
fn tell_between<E>(
    sight: &Sight<'_, '_>,
    (before, after): (Option<Stay>, Option<Stay>),
    mut whole: Span,
    waits: &mut &[Wait],
    visit: &mut impl FnMut(Span) -> Result<(), E>,
) -> Result<Option<u64>, E> {
    let may_block = sight.has_switches && before.is_some_and(|stay| stay.known.contains(Known::NO_HALT));
    let mut is_first = true;
    sight.walk((before.as_ref(), after.as_ref()), waits, &mut |mut activity, time: Interval, owner| {
        let is_handling = activity == Activity::Handling && whole.exit.is_some();
        let is_exit_itself = core::mem::take(&mut is_first) && is_handling;
        match activity {
            _ if time.length() == 0 && !is_exit_itself => return Ok(()),
            Activity::Unknown => whole.exit = None,
            Activity::SwitchedOut(WaitCause::Halted) if may_block && whole.exit.is_some() => {
                activity = Activity::SwitchedOut(WaitCause::Blocked);
            }
            _ => {}
        }
        visit(Span { activity, time, owner, handles_halt: whole.handles_halt && is_handling, ..whole })
    })
}

/// `ending` is the next stay and the ticks of handling until then, if nothing in between is unknown.
#[inline(always)]
fn exit_of(lap: &Lap<'_>, vcpu: &Vcpu<'_>, ending: Option<(&Stay, u64)>) -> Exit {
    let Lap { stay, id, mark, told } = *lap;
    let (event, sampled) = (mark.and_then(Mark::event), told.map(|told| told.exit()).unwrap_or_default());
    let traced_reason = mark.and_then(Mark::reason).map(|code| ExitReason { isa: Isa::Vmx, code });
    let merged = KvmExit {
        reason: traced_reason.or(sampled.reason),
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

/// Visits the parts of a span that are traced, and drops from `traced` what no later span can touch.
#[inline(always)]
fn visit_traced<E>(
    span: Span,
    traced: &mut &[Interval],
    visit: &mut impl FnMut(Span) -> Result<(), E>,
) -> Result<(), E> {
    if traced.first().is_some_and(|time| time.start <= span.time.start && span.time.end < time.end) {
        visit(span)
    } else {
        visit_parts(span, traced, visit)
    }
}

#[cold]
#[inline(never)]
fn visit_parts<E>(
    span: Span,
    traced: &mut &[Interval],
    visit: &mut dyn FnMut(Span) -> Result<(), E>,
) -> Result<(), E> {
    while traced.first().is_some_and(|time| time.end < span.time.start) {
        traced.split_off_first();
    }
    let parts = traced.iter().map_while(|time| time.clip(span.time));
    parts
        .filter(|time| time.length() > 0 || span.time.length() == 0)
        .try_for_each(|time| visit(Span { time, ..span }))
}
