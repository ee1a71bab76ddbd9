//! KVM's tracepoints, as they are stored.

use super::interval::Interval;
use super::schedule::Schedule;
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::tracepoint::{Access, AccessKind, ExitReason, Isa, KvmExit, Tracepoint, UserspaceExit};

/// Stands for the CPU where perf followed threads. No host has so many.
const NO_CPU: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Topic {
    Entry,
    Exit(Option<Isa>),
    QualifiedExit(Option<Isa>),
    Read(AccessKind),
    Write(AccessKind),
    Userspace,
    Sleep,
}

/// A sample in the least space: there may be many millions. Its thread is that of its list.
#[derive(Clone, Copy, Debug)]
pub(super) struct KvmSample {
    pub(super) time: u64,
    /// An IP or 0, an address, an errno, or the nanoseconds of a sleep.
    value: u64,
    qualification: u64,
    reason: u32,
    cpu: u16,
    topic: Topic,
}

const _: () = assert!(size_of::<KvmSample>() == 32);

/// What samples tell of an exit.
#[derive(Clone, Copy, Default)]
pub(super) struct Told {
    pub(super) exit: KvmExit,
    pub(super) access: Option<Access>,
    pub(super) userspace: Option<UserspaceExit>,
}

impl KvmSample {
    pub(super) const EMPTY: Self =
        Self { time: 0, value: 0, qualification: 0, reason: 0, cpu: NO_CPU, topic: Topic::Entry };

    #[inline(always)]
    pub(super) fn new(time: u64, owner: Owner, tracepoint: &Tracepoint<'_>) -> Option<Self> {
        let cpu = match owner {
            Owner::Cpu(cpu) => u16::try_from(cpu).ok().filter(|cpu| *cpu != NO_CPU)?,
            Owner::Thread(_) => NO_CPU,
        };
        let with = |topic, value| Self { time, cpu, topic, value, ..Self::EMPTY };
        Some(match *tracepoint {
            Tracepoint::Entry(entry) => with(Topic::Entry, entry.ip.unwrap_or(0)),
            Tracepoint::Exit(KvmExit { ip, reason, qualification, .. }) => {
                let isa = reason.map(|reason| reason.isa);
                let topic =
                    if qualification.is_some() { Topic::QualifiedExit(isa) } else { Topic::Exit(isa) };
                Self {
                    qualification: qualification.unwrap_or(0),
                    reason: reason.map_or(0, |reason| reason.code),
                    ..with(topic, ip.unwrap_or(0))
                }
            }
            Tracepoint::Access(Access { kind, address, write }) => {
                with(if write { Topic::Write(kind) } else { Topic::Read(kind) }, address)
            }
            Tracepoint::UserspaceExit(exit) => {
                Self { reason: exit.reason, ..with(Topic::Userspace, exit.errno.cast_unsigned().into()) }
            }
            Tracepoint::HaltEnd { nanoseconds, slept: true } => with(Topic::Sleep, nanoseconds),
            _ => return None,
        })
    }

    #[inline(always)]
    pub(super) fn owner(&self, task: Task) -> Owner {
        if self.cpu == NO_CPU { Owner::Thread(task.tid) } else { Owner::Cpu(self.cpu.into()) }
    }

    #[inline(always)]
    pub(super) const fn is_entry(&self) -> bool {
        matches!(self.topic, Topic::Entry)
    }

    #[inline(always)]
    pub(super) const fn is_exit(&self) -> bool {
        matches!(self.topic, Topic::Exit(_) | Topic::QualifiedExit(_))
    }

    #[inline(always)]
    pub(super) const fn is_transition(&self) -> bool {
        self.is_entry() | self.is_exit()
    }

    #[inline(always)]
    pub(super) const fn is_sleep(&self) -> bool {
        matches!(self.topic, Topic::Sleep)
    }

    /// For a sleep, where ticks are nanoseconds.
    pub(super) const fn slept(&self) -> Interval {
        Interval { start: self.time.saturating_sub(self.value), end: self.time }
    }

    /// For an entry or an exit.
    #[inline(always)]
    pub(super) fn ip(&self) -> Option<u64> {
        Some(self.value).filter(|ip| *ip != 0)
    }

    #[inline(always)]
    pub(super) fn exit(&self) -> Option<KvmExit> {
        let (Topic::Exit(isa) | Topic::QualifiedExit(isa)) = self.topic else { return None };
        Some(KvmExit {
            ip: self.ip(),
            reason: isa.map(|isa| ExitReason { isa, code: self.reason }),
            qualification: matches!(self.topic, Topic::QualifiedExit(_)).then_some(self.qualification),
            vcpu_id: None,
        })
    }

    /// For an exit: it, with the first access and the first return to user space that follow on its thread.
    ///
    /// `later` loses all before the next entry or exit. Samples after `until` or after lost records may be another exit's.
    #[inline(always)]
    pub(super) fn tell(&self, task: Task, later: &mut &[Self], until: u64, schedule: &Schedule<'_>) -> Told {
        let (mut access, mut userspace) = (None::<&Self>, None::<&Self>);
        while let [detail, rest @ ..] = *later
            && !detail.is_transition()
        {
            *later = rest;
            let is_userspace = matches!(detail.topic, Topic::Userspace);
            access = access.or(Some(detail).filter(|_| !is_userspace));
            userspace = userspace.or(Some(detail).filter(|_| is_userspace));
        }
        let is_its_own = |detail: &&Self| {
            let since = Interval { start: self.time, end: detail.time };
            detail.time <= until && !schedule.has_loss(detail.owner(task), since)
        };
        Told {
            exit: self.exit().unwrap_or_default(),
            access: access.filter(is_its_own).and_then(|detail| match detail.topic {
                Topic::Read(kind) | Topic::Write(kind) => Some(Access {
                    kind,
                    address: detail.value,
                    write: matches!(detail.topic, Topic::Write(_)),
                }),
                _ => None,
            }),
            userspace: userspace
                .filter(is_its_own)
                .map(|detail| UserspaceExit { reason: detail.reason, errno: detail.value as i32 }),
        }
    }
}
