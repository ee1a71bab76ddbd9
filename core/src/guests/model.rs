//! The model, and the questions that it answers.

use core::num::NonZeroU64;

use super::between::Sight;
use super::coverage::Coverage;
use super::error::NONE;
use super::facts::{
    Activity, Basis, Exit, Gaps, GuestEvent, Reentry, Span, Unmatched, Vcpu, Vm, Wait, WaitCause,
};
use super::identity::reason_of;
use super::interval::{Interval, touching};
use super::mark::{Has, Mark};
use super::ordered::{find, with_key};
use super::sample::{KvmSample, Said};
use super::schedule::Schedule;
use super::stays::{Known, Stay};
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::search::prefetch;
use crate::tracepoint::{ExitReason, TracepointKind};
use crate::vmx::{Event, Kind};

/// The guests of a recording: its VMs and vCPUs, their exits, and where their time went.
///
/// Times are in ticks, which [`basis`](Self::basis) explains.
#[derive(Clone, Debug)]
pub struct Guests<'a> {
    pub(super) basis: Basis,
    pub(super) vms: &'a [Vm<'a>],
    pub(super) vcpus: &'a [Vcpu<'a>],
    pub(super) schedule: Schedule<'a>,
    /// By queue. With no trace, only the losses of records.
    pub(super) marks: &'a [Mark],
    pub(super) order: &'a [(u64, u32)],
    pub(super) samples: &'a [KvmSample],
    /// With no trace: each thread's vCPU.
    pub(super) by_thread: &'a [(Task, u32)],
    pub(super) coverages: &'a [Coverage],
    pub(super) traced: &'a [Interval],
    pub(super) waits: &'a [Wait],
    pub(super) stays: &'a [Stay],
    pub(super) first_stays: &'a [u32],
    pub(super) unmatched: Unmatched,
    pub(super) has_too_many_vcpus: bool,
    pub(super) owners: &'a [Owner],
    /// A bit for each [`TracepointKind`].
    pub(super) recorded: u64,
}

impl<'a> Guests<'a> {
    /// What gives the entries and exits.
    pub const fn basis(&self) -> Basis {
        self.basis
    }

    /// The VMs that ran, in the order of their numbers.
    pub const fn vms(&self) -> &'a [Vm<'a>] {
        self.vms
    }

    /// The vCPUs that ran, VM by VM.
    pub const fn vcpus(&self) -> &'a [Vcpu<'a>] {
        self.vcpus
    }

    /// Whether there are more than [`MAX_VCPUS`](super::MAX_VCPUS), so that only [`events`](Self::events) is whole.
    pub const fn has_too_many_vcpus(&self) -> bool {
        self.has_too_many_vcpus
    }

    /// The CPUs, or the threads that perf followed, in order.
    pub fn owners(&self) -> impl Iterator<Item = Owner> + use<'a> {
        self.owners.iter().copied()
    }

    /// Whether a tracepoint was recorded, even if it never fired.
    pub const fn records(&self, kind: TracepointKind) -> bool {
        self.recorded >> kind as u32 & 1 != 0
    }

    /// Which thread held each CPU.
    pub const fn schedule(&self) -> &Schedule<'a> {
        &self.schedule
    }

    /// The exits and tracepoints that found no partner.
    pub const fn unmatched(&self) -> Unmatched {
        self.unmatched
    }

    /// How many entries and exits have no time.
    pub fn untimed_transitions(&self) -> u64 {
        let is_untimed =
            |mark: &&Mark| (mark.is(Kind::Entry) || mark.is(Kind::Exit)) && mark.time().is_none();
        self.marks.iter().filter(is_untimed).count() as u64
    }

    /// When the recording was watching on any CPU, in order.
    ///
    /// That leaves out the time between snapshots, lost trace, and pauses, except those of a thread that is off its CPU.
    pub const fn traced(&self) -> &'a [Interval] {
        self.traced
    }

    /// How many ticks of an interval are [`traced`](Self::traced).
    pub fn traced_within(&self, time: Interval) -> u64 {
        touching(self.traced, time, |own| *own)
            .iter()
            .map(|own| own.overlap(time))
            .fold(0, u64::saturating_add)
    }

    /// From the first time that is traced to the last.
    pub fn extent(&self) -> Option<Interval> {
        Some(self.traced.first()?.hull(*self.traced.last()?))
    }

    /// Counts the gaps in an interval, on the CPUs or threads that are `wanted`.
    pub fn gaps(&self, time: Interval, wanted: impl Fn(Owner) -> bool) -> Gaps {
        let mut gaps = Gaps::default();
        for mark in self.marks.iter().filter(|mark| mark.is_gap() && !mark.has.contains(Has::HIDES_NOTHING)) {
            let is_wanted =
                wanted(mark.owner) && mark.time().map_or(time == Interval::ALL, |own| time.contains(own));
            *match mark.kind {
                Some(Kind::Overflow) => &mut gaps.overflows,
                Some(Kind::Lost) => &mut gaps.losses,
                Some(Kind::TraceOff) => &mut gaps.trace_offs,
                _ => &mut gaps.time_gaps,
            } += u64::from(is_wanted);
        }
        gaps
    }

    /// The vCPU that uses a VMCS, as a guest or a nested guest. Of several, the last to have begun by that time.
    pub fn vcpu_at(&self, vmcs: u64, time: Option<u64>) -> Option<usize> {
        let users = self.vcpus.iter().zip(self.first_stays).enumerate();
        let users = users.filter(|(_, (vcpu, _))| [vcpu.vmcs, vcpu.nested_vmcs].contains(&Some(vmcs)));
        let began = |first: u32| self.stays.get(first as usize).map_or(0, |stay| stay.time.start);
        let time = time.unwrap_or(0);
        users
            .min_by_key(|(_, (_, first))| (began(**first) > time, began(**first).abs_diff(time)))
            .map(|(index, _)| index)
    }

    /// Every exit, in order of time.
    pub fn exits(&self) -> impl Iterator<Item = Exit> {
        self.exits_from(0)
    }

    /// The exits whose [`Exit::id`] is at least `id`, in order of time.
    pub fn exits_from(&self, id: usize) -> impl Iterator<Item = Exit> {
        (id..self.stays.len()).filter_map(|id| self.exit(id))
    }

    /// The exit with this [`Exit::id`].
    #[inline]
    pub fn exit(&self, id: usize) -> Option<Exit> {
        let stay = self.stays.get(id).filter(|stay| stay.known.contains(Known::EXIT))?;
        let mark = self.mark_of(stay);
        let sample = self.samples.get(mark.map_or(stay.source, |mark| mark.sample) as usize);
        let (mut told, event) =
            (sample.and_then(KvmSample::exit).unwrap_or_default(), mark.and_then(Mark::event));
        let (access, userspace) =
            sample.map(|sample| sample.details(self.samples, self.details_end(stay))).unwrap_or_default();
        told.reason = self.reason(stay);
        told.qualification = event.and_then(|event| event.exit_qualification).or(told.qualification);
        let next = self.stays.get(stay.next as usize).filter(|_| stay.known.contains(Known::HANDLING));
        Some(Exit {
            id,
            vcpu: stay.vcpu as usize,
            owner: stay.owner,
            time: mark.map_or(Some(stay.time.end), Mark::time),
            is_estimate: stay.known.contains(Known::END_IS_ESTIMATE),
            is_lower_bound: stay.known.contains(Known::IS_LOWER_BOUND),
            vmcs: mark.and_then(Mark::vmcs),
            is_nested: self.is_nested(stay),
            guest_ip: mark.and_then(Mark::guest_ip).or(told.ip),
            guest_cr3: event.and_then(|event| event.guest_cr3),
            host_ip: event.and_then(|event| event.host_ip),
            reason: told.reason,
            qualification: told.qualification,
            access: told.port().or(access),
            userspace,
            reentry: next.map(|next| Reentry {
                time: next.time.start,
                owner: next.owner,
                handling: stay.handling,
                is_estimate: stay.known.contains(Known::END_IS_ESTIMATE)
                    || next.known.contains(Known::START_IS_ESTIMATE),
            }),
        })
    }

    /// Every event in order of time. On each CPU, time runs back only just after a `TimeGap` or a loss.
    pub fn events(&self) -> impl Iterator<Item = GuestEvent> {
        let mut marks = self
            .order
            .iter()
            .filter_map(|(time, index)| Some((*time, *index, self.marks.get(*index as usize)?)))
            .peekable();
        let samples = if self.basis == Basis::Tracepoints { self.samples } else { &[] };
        let mut samples = samples.iter().zip(0..u32::MAX).peekable();
        let mut exits = self.exits().peekable();
        core::iter::from_fn(move || {
            loop {
                // `Peekable::next_if` has an assertion that the optimiser cannot always remove.
                let is_due = |(sample, _): &(&KvmSample, u32)| {
                    marks.peek().is_none_or(|(time, ..)| sample.time <= *time)
                };
                let (source, found) = if samples.peek().is_some_and(is_due) {
                    samples.next().map(|(sample, index)| (index, self.event_of_sample(sample)))?
                } else {
                    marks.next().map(|(_, index, mark)| (index, self.event_of_mark(mark)))?
                };
                let Some(mut found) = found else { continue };
                let stay = exits.peek().and_then(|exit| self.stays.get(exit.id));
                if found.event.kind == Kind::Exit && stay.is_some_and(|stay| stay.source == source) {
                    found.exit = exits.next();
                }
                return Some(found);
            }
        })
    }

    /// When a vCPU's thread was on no CPU, over all the time that the switch records cover, in order.
    ///
    /// Exits are not consulted here, so none is [`WaitCause::Blocked`].
    pub fn waits(&self, vcpu: usize) -> &'a [Wait] {
        match with_key(self.waits, vcpu, |wait| wait.vcpu) {
            [_before, waits @ .., _after] if self.vcpus.get(vcpu).is_some_and(|vcpu| vcpu.has_switches) => {
                waits
            }
            _ => &[],
        }
    }

    /// Visits a vCPU's spans in order. They fill the [`traced`](Self::traced) time exactly.
    ///
    /// A stay in the guest, or the handling of an exit, within which no timing packet fell has a span of no length.
    pub fn visit_spans<E>(&self, vcpu: usize, mut visit: impl FnMut(Span) -> Result<(), E>) -> Result<(), E> {
        let Some((about, first)) = self.vcpus.get(vcpu).zip(self.first_stays.get(vcpu)) else {
            return Ok(());
        };
        let sight = Sight {
            basis: self.basis,
            coverages: self.coverages,
            schedule: &self.schedule,
            has_switches: about.has_switches,
        };
        let (mut waits, mut traced) = (with_key(self.waits, vcpu, |wait| wait.vcpu), self.traced);
        let (mut before, mut after) = (None::<(usize, &Stay)>, *first as usize);
        loop {
            let next = self.stays.get(after);
            next.and_then(|stay| self.stays.get(stay.next as usize))
                .into_iter()
                .for_each(|later| prefetch(later, 0));
            let exited = before.filter(|(_, stay)| stay.known.contains(Known::EXIT));
            let (mut exit, mut is_first) = (exited.map(|(id, _)| id), true);
            let is_estimate = before.is_some_and(|(_, stay)| stay.known.contains(Known::END_IS_ESTIMATE))
                || next.is_some_and(|stay| stay.known.contains(Known::START_IS_ESTIMATE));
            sight.walk(
                (before.map(|(_, stay)| stay), next),
                &mut waits,
                &mut |mut activity, time: Interval, owner| {
                    let is_exit_itself =
                        core::mem::take(&mut is_first) && activity == Activity::Handling && exit.is_some();
                    match activity {
                        _ if time.length() == 0 && !is_exit_itself => return Ok(()),
                        Activity::Unknown => exit = None,
                        Activity::SwitchedOut(WaitCause::Halted) if exit.is_some() => {
                            let is_no_halt =
                                exited.is_some_and(|(_, stay)| stay.known.contains(Known::NO_HALT));
                            if about.has_switches && is_no_halt {
                                activity = Activity::SwitchedOut(WaitCause::Blocked);
                            }
                        }
                        _ => {}
                    }
                    let span = Span {
                        activity,
                        time,
                        owner,
                        exit,
                        is_partial: false,
                        is_estimate,
                        is_nested: false,
                    };
                    visit_traced(span, &mut traced, &mut visit)
                },
            )?;
            let Some(stay) = next else { return Ok(()) };
            let span = Span {
                activity: Activity::Guest,
                time: stay.time,
                owner: stay.owner,
                exit: stay.known.contains(Known::EXIT).then_some(after),
                is_partial: !stay.known.contains(Known::ENTRY | Known::EXIT),
                is_estimate: stay.known.intersects(Known::START_IS_ESTIMATE | Known::END_IS_ESTIMATE),
                is_nested: self.is_nested(stay),
            };
            if span.time.length() > 0 || !span.is_partial {
                visit_traced(span, &mut traced, &mut visit)?;
            }
            (before, after) = (Some((after, stay)), stay.next as usize);
        }
    }

    /// If the next exit's `kvm_exit` was lost, the samples that follow that exit seem to be of this one.
    #[inline]
    fn details_end(&self, stay: &Stay) -> u64 {
        let next = self.stays.get(stay.next as usize);
        let is_bare = |next: &&Stay| self.mark_of(next).is_some_and(|mark| mark.sample == NONE);
        next.filter(is_bare).map_or(u64::MAX, |next| next.time.end)
    }

    fn mark_of(&self, stay: &Stay) -> Option<&'a Mark> {
        if self.basis == Basis::Trace { self.marks.get(stay.source as usize) } else { None }
    }

    #[inline]
    fn reason(&self, stay: &Stay) -> Option<ExitReason> {
        match self.mark_of(stay) {
            Some(mark) => reason_of(mark, self.samples),
            None => self.samples.get(stay.source as usize)?.exit()?.reason,
        }
    }

    #[inline]
    fn is_nested(&self, stay: &Stay) -> bool {
        let nesting = self.vcpus.get(stay.vcpu as usize).filter(|vcpu| vcpu.nested_vmcs.is_some());
        nesting.is_some_and(|vcpu| {
            self.mark_of(stay).and_then(Mark::vmcs).is_some_and(|vmcs| Some(vmcs) != vcpu.vmcs)
        })
    }

    fn event_of_mark(&self, mark: &Mark) -> Option<GuestEvent> {
        let vcpu = Some(mark.vcpu as usize).filter(|vcpu| *vcpu < self.vcpus.len());
        Some(GuestEvent { event: mark.event()?, owner: mark.owner, vcpu, exit: None })
    }

    fn event_of_sample(&self, sample: &KvmSample) -> Option<GuestEvent> {
        let (kind, ip) = match sample.said {
            Said::Entry { ip } => (Kind::Entry, ip),
            Said::Exit { ip, .. } => (Kind::Exit, ip),
            _ => return None,
        };
        let bare = Mark::loss(sample.owner(), sample.time).event()?;
        let event = Event { kind, guest_ip: ip.map(NonZeroU64::get), ..bare };
        let vcpu = find(self.by_thread, sample.task).map(|vcpu| *vcpu as usize);
        Some(GuestEvent { event, owner: sample.owner(), vcpu, exit: None })
    }
}

/// Visits the parts of a span that are traced, and drops from `traced` what no later span can touch.
#[inline]
fn visit_traced<E>(
    span: Span,
    traced: &mut &[Interval],
    visit: &mut impl FnMut(Span) -> Result<(), E>,
) -> Result<(), E> {
    while traced.first().is_some_and(|time| time.end < span.time.start) {
        traced.split_off_first();
    }
    let parts = traced.iter().map_while(|time| time.clip(span.time));
    parts
        .filter(|time| time.length() > 0 || span.time.length() == 0)
        .try_for_each(|time| visit(Span { time, ..span }))
}
