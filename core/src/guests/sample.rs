//! KVM's tracepoints, as they are stored.
//!
//! A sample keeps the numbers of its fields. Giving them meaning later lets all kinds be read without a branch.

use bitflags::bitflags;

use super::interval::Interval;
use crate::perf_data::Task;
use crate::recording::{Owner, Window, word_at};
use crate::tracepoint::{Formats, Numbers, Tracepoint, TracepointKind};

/// Stands for the CPU where perf followed threads. No host has so many.
const NO_CPU: u16 = u16::MAX;

bitflags! {
    /// The low bits hold the [`TracepointKind`].
    #[derive(Clone, Copy, Debug)]
    struct Form: u8 {
        const KIND = 0x0f;
        const ARM = 1 << 4;
        const SECOND = 1 << 5;
        const THIRD = 1 << 6;
        const FOURTH = 1 << 7;
    }
}

const _: () = assert!(TracepointKind::ALL.len() <= Form::KIND.bits() as usize + 1);
const _: () = assert!(TracepointKind::KvmEntry as u8 == 0 && TracepointKind::KvmExit as u8 == 1);

/// A sample in the least space: there may be many millions. Its thread is that of its list.
#[derive(Clone, Copy, Debug)]
pub(super) struct KvmSample {
    pub(super) time: u64,
    /// 0 for an IP that is missing.
    first: u64,
    fourth: u64,
    second: u32,
    cpu: u16,
    /// It is a small number wherever it is used.
    third: u8,
    form: Form,
}

impl KvmSample {
    pub(super) const EMPTY: Self =
        Self { time: 0, first: 0, fourth: 0, second: 0, cpu: NO_CPU, third: 0, form: Form::empty() };

    pub(super) fn new(time: u64, owner: Owner, numbers: Numbers) -> Option<Self> {
        let [first, second, third, fourth, _] = numbers.fields.map(Option::unwrap_or_default);
        Self::pack(time, owner, form_of(numbers)?, [first, second, third, fourth])
    }

    #[inline(always)]
    fn pack(time: u64, owner: Owner, form: Form, [first, second, third, fourth]: [u64; 4]) -> Option<Self> {
        let cpu = match owner {
            Owner::Cpu(cpu) => u16::try_from(cpu).ok().filter(|cpu| *cpu != NO_CPU)?,
            Owner::Thread(_) => NO_CPU,
        };
        let third = u8::try_from(third).unwrap_or(u8::MAX);
        Some(Self { time, first, fourth, second: second as u32, cpu, third, form })
    }

    #[inline(always)]
    pub(super) fn owner(&self, task: Task) -> Owner {
        if self.cpu == NO_CPU { Owner::Thread(task.tid) } else { Owner::Cpu(self.cpu.into()) }
    }

    #[inline(always)]
    pub(super) const fn is(&self, kind: TracepointKind) -> bool {
        self.form.bits() & Form::KIND.bits() == kind as u8
    }

    #[inline(always)]
    pub(super) const fn is_entry(&self) -> bool {
        self.is(TracepointKind::KvmEntry)
    }

    #[inline(always)]
    pub(super) const fn is_exit(&self) -> bool {
        self.is(TracepointKind::KvmExit)
    }

    #[inline(always)]
    pub(super) const fn is_transition(&self) -> bool {
        self.is_entry() | self.is_exit()
    }

    /// 2 for an entry, 1 for an exit, and else 0.
    #[inline(always)]
    pub(super) const fn rank(&self) -> u8 {
        2_u8.saturating_sub(self.form.bits() & Form::KIND.bits())
    }

    /// For an entry or an exit.
    #[inline(always)]
    pub(super) fn ip(&self) -> Option<u64> {
        Some(self.first).filter(|ip| *ip != 0)
    }

    /// For the end of a halt, where ticks are nanoseconds: when the thread slept.
    #[inline]
    pub(super) fn sleep(&self) -> Option<Interval> {
        let Tracepoint::HaltEnd { nanoseconds, slept: true } =
            self.meaning_as(TracepointKind::KvmVcpuWakeup)?
        else {
            return None;
        };
        Some(Interval { start: self.time.saturating_sub(nanoseconds), end: self.time })
    }

    #[inline(always)]
    pub(super) fn meaning(&self) -> Option<Tracepoint<'static>> {
        self.meaning_as(*TracepointKind::ALL.get(usize::from((self.form & Form::KIND).bits()))?)
    }

    /// The same, for one whose kind is known.
    #[inline(always)]
    pub(super) fn meaning_as(&self, kind: TracepointKind) -> Option<Tracepoint<'static>> {
        let field = |flag, value| self.form.contains(flag).then_some(value);
        let (second, third) =
            (field(Form::SECOND, self.second.into()), field(Form::THIRD, self.third.into()));
        let fields = [Some(self.first), second, third, field(Form::FOURTH, self.fourth), None];
        Numbers { kind, arm: self.form.contains(Form::ARM), fields }.meaning()
    }
}

/// `None` for a sample that the model has no use for.
fn form_of(numbers: Numbers) -> Option<Form> {
    use Tracepoint::{Access, Entry, Exit, HaltEnd, UserspaceExit};
    let (Entry(_) | Exit(_) | Access(_) | UserspaceExit(_) | HaltEnd { .. }) = numbers.meaning()? else {
        return None;
    };
    let [_, second, third, fourth, _] = numbers.fields;
    let mut form = Form::from_bits_retain(numbers.kind as u8);
    form.set(Form::ARM, numbers.arm);
    form.set(Form::SECOND, second.is_some());
    form.set(Form::THIRD, third.is_some());
    form.set(Form::FOURTH, fourth.is_some());
    Some(form)
}

/// How to store samples that have the kind and the size of one example.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    form: Form,
    offsets: [u8; 4],
    /// 0 for a field that is missing.
    masks: [u64; 4],
}

impl Recipe {
    /// `None` if a field is cut off, or lies beyond a [`Window`].
    pub(super) fn like(example: Numbers, formats: &Formats) -> Option<Self> {
        let (mut offsets, mut masks) = ([0; 5], [0; 5]);
        let places = formats.places(example.kind)?.into_iter().zip(example.fields);
        for ((offset, mask), (place, value)) in offsets.iter_mut().zip(&mut masks).zip(places) {
            if let Some((at, size)) = place {
                let unused_bits = value.and(u64::BITS.checked_sub(8 * u32::from(size)))?;
                (*offset, *mask) = (at.try_into().ok()?, u64::MAX.checked_shr(unused_bits)?);
            }
        }
        Some(Self { form: form_of(example)?, offsets: *offsets.first_chunk()?, masks: *masks.first_chunk()? })
    }

    #[inline(always)]
    pub(super) fn follow(&self, time: u64, owner: Owner, raw: &Window) -> Option<KvmSample> {
        let ([a, b, c, d], [first, second, third, fourth]) = (self.offsets, self.masks);
        let word = |offset| word_at(raw, offset).unwrap_or(0);
        KvmSample::pack(
            time,
            owner,
            self.form,
            [word(a) & first, word(b) & second, word(c) & third, word(d) & fourth],
        )
    }
}
