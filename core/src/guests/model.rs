//! The model, and the questions that it answers.

use super::coverage::Coverage;
use super::exit_sample::ExitSample;
use super::facts::{Basis, Exit, Gaps, GuestEvent, Unmatched, Vcpu, Vm, Wait};
use super::interval::{Interval, touching};
use super::mark::{Has, Mark};
use super::ordered::{find, with_key};
use super::schedule::Schedule;
use super::stays::{Known, Stay};
use super::threads::KvmThreads;
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::tracepoint::TracepointKind;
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
    pub(super) samples: &'a [ExitSample<'a>],
    /// Only with no trace.
    pub(super) threads: KvmThreads<'a>,
    /// With no trace: the time and number of each entry and exit in order, and each sample's place among those.
    /// Both are empty if no order was asked for.
    pub(super) sample_order: &'a [(u64, u32)],
    pub(super) ranks: &'a [u32],
    /// With no trace: each thread's vCPU.
    pub(super) by_thread: &'a [(Task, u32)],
    pub(super) coverages: &'a [Coverage],
    pub(super) traced: &'a [Interval],
    pub(super) waits: &'a [Wait],
    pub(super) stays: &'a [Stay],
    /// For each vCPU, the index of its first stay or, with no trace, of its thread.
    pub(super) starts: &'a [u32],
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
        let users = self.vcpus.iter().zip(self.starts).enumerate();
        let users = users.filter(|(_, (vcpu, _))| [vcpu.vmcs, vcpu.nested_vmcs].contains(&Some(vmcs)));
        let began = |first: u32| {
            let mut stays = core::iter::successors(self.stays.get(first as usize), |stay| {
                self.stays.get(stay.next as usize)
            });
            stays.find(|stay| stay.known.contains(Known::TIME)).map_or(0, |stay| stay.time.start)
        };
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
        let end = if self.basis == Basis::Trace { self.stays.len() } else { self.threads.count() };
        (id..end).filter_map(|id| self.exit(id))
    }

    /// Every event in order of time. On each CPU, time runs back only just after a `TimeGap` or a loss.
    pub fn events(&self) -> impl Iterator<Item = GuestEvent> {
        let mut marks = self
            .order
            .iter()
            .filter_map(|(time, index)| Some((*time, *index, self.marks.get(*index as usize)?)))
            .peekable();
        let mut sampled = (0..self.threads.count()).filter_map(|id| self.event_of_sample(id)).peekable();
        let mut exits =
            self.stays.iter().enumerate().filter(|(_, stay)| stay.known.contains(Known::EXIT)).peekable();
        core::iter::from_fn(move || {
            loop {
                // `Peekable::next_if` has an assertion that the optimiser cannot always remove.
                let is_due =
                    |found: &GuestEvent| marks.peek().is_none_or(|(time, ..)| found.event.tsc <= Some(*time));
                if sampled.peek().is_some_and(is_due) {
                    return sampled.next();
                }
                let (_, index, mark) = marks.next()?;
                let Some(mut found) = self.event_of_mark(mark) else { continue };
                if exits.peek().is_some_and(|(_, stay)| stay.source == index) {
                    found.exit = exits.next().and_then(|(id, _)| self.exit(id));
                }
                return Some(found);
            }
        })
    }

    /// The [`events`](Self::events) that are gaps, without the work for the others.
    pub fn gap_events(&self) -> impl Iterator<Item = GuestEvent> {
        let marks = self.order.iter().filter_map(|(_, index)| self.marks.get(*index as usize));
        marks.filter(|mark| mark.is_gap()).filter_map(|mark| self.event_of_mark(mark))
    }

    /// When a vCPU's thread was on no CPU, over all the time that the switch records cover, in order.
    ///
    /// Exits are not consulted here, so none is [`Blocked`](super::WaitCause::Blocked).
    pub fn waits(&self, vcpu: usize) -> &'a [Wait] {
        match with_key(self.waits, vcpu, |wait| wait.vcpu) {
            [_before, waits @ .., _after] if self.vcpus.get(vcpu).is_some_and(|vcpu| vcpu.has_switches) => {
                waits
            }
            _ => &[],
        }
    }

    fn event_of_mark(&self, mark: &Mark) -> Option<GuestEvent> {
        let vcpu = Some(mark.vcpu as usize).filter(|vcpu| *vcpu < self.vcpus.len());
        Some(GuestEvent { event: mark.event()?, owner: mark.owner, vcpu, exit: None })
    }

    /// With no trace: the number of the sample that an [`Exit::id`] stands for, or would if it were an exit.
    pub(super) fn sample_at(&self, id: usize) -> Option<u32> {
        if self.ranks.is_empty() { u32::try_from(id).ok() } else { Some(self.sample_order.get(id)?.1) }
    }

    fn event_of_sample(&self, id: usize) -> Option<GuestEvent> {
        let (task, sample) =
            self.threads.sample(self.sample_at(id)?).filter(|(_, sample)| sample.is_transition())?;
        let (kind, owner) = (if sample.is_exit() { Kind::Exit } else { Kind::Entry }, sample.owner(task));
        let event = Event { kind, guest_ip: sample.ip(), ..Mark::loss(owner, sample.time).event()? };
        let vcpu = find(self.by_thread, task).map(|vcpu| *vcpu as usize);
        Some(GuestEvent { event, owner, vcpu, exit: self.exit(id) })
    }
}
