//! KVM's tracepoints, as they are stored.

use core::num::NonZeroU64;

use super::error::{MAX_VCPUS, NONE};
use super::ordered::SmallMap;
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::room::{NoRoom, Room};
use crate::tracepoint::{Access, ExitReason, Isa, KvmExit, Tracepoint, UserspaceExit};

/// What a sample says, in the least space: there may be many millions.
#[derive(Clone, Copy, Debug)]
pub(super) enum Said {
    Entry {
        ip: Option<NonZeroU64>,
    },
    Exit {
        ip: Option<NonZeroU64>,
        qualification: u64,
        has_qualification: bool,
        isa: Option<Isa>,
        code: u32,
    },
    Access(Access),
    Userspace(UserspaceExit),
    /// The thread has slept in a halt for so many nanoseconds.
    Slept(u64),
}

impl Said {
    #[inline]
    pub(super) fn of(tracepoint: &Tracepoint<'_>) -> Option<Self> {
        Some(match *tracepoint {
            Tracepoint::Entry(entry) => Self::Entry { ip: entry.ip.and_then(NonZeroU64::new) },
            Tracepoint::Exit(exit) => Self::Exit {
                ip: exit.ip.and_then(NonZeroU64::new),
                qualification: exit.qualification.unwrap_or(0),
                has_qualification: exit.qualification.is_some(),
                isa: exit.reason.map(|reason| reason.isa),
                code: exit.reason.map_or(0, |reason| reason.code),
            },
            Tracepoint::Access(access) => Self::Access(access),
            Tracepoint::UserspaceExit(exit) => Self::Userspace(exit),
            Tracepoint::HaltEnd { nanoseconds, slept: true } => Self::Slept(nanoseconds),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KvmSample {
    pub(super) time: u64,
    pub(super) task: Task,
    /// `NONE` where perf followed threads.
    cpu: u32,
    /// The next sample that tells more of the same exit.
    detail: u32,
    pub(super) said: Said,
}

impl KvmSample {
    pub(super) fn new(time: u64, owner: Owner, task: Task, said: Said) -> Self {
        let cpu = if let Owner::Cpu(cpu) = owner { cpu } else { NONE };
        Self { time, task, cpu, detail: NONE, said }
    }

    pub(super) const fn owner(&self) -> Owner {
        if self.cpu == NONE { Owner::Thread(self.task.tid) } else { Owner::Cpu(self.cpu) }
    }

    #[inline]
    pub(super) fn exit(&self) -> Option<KvmExit> {
        let Said::Exit { ip, qualification, has_qualification, isa, code } = self.said else { return None };
        Some(KvmExit {
            ip: ip.map(NonZeroU64::get),
            reason: isa.map(|isa| ExitReason { isa, code }),
            qualification: has_qualification.then_some(qualification),
            vcpu_id: None,
        })
    }

    /// For an exit: what it was about, and how it went out to user space, by the samples up to a time.
    #[inline]
    pub(super) fn details(&self, samples: &[Self], until: u64) -> (Option<Access>, Option<UserspaceExit>) {
        let (mut access, mut userspace, mut next) = (None, None, self.detail);
        while let Some(sample) = samples.get(next as usize).filter(|sample| sample.time <= until) {
            match sample.said {
                Said::Access(found) => access = Some(found),
                Said::Userspace(found) => userspace = Some(found),
                _ => {}
            }
            next = sample.detail;
        }
        (access, userspace)
    }
}

/// The exit that a thread is handling.
#[derive(Clone, Copy)]
pub(super) struct OpenExit {
    time: u64,
    /// Its last sample so far.
    last: u32,
    lacks_access: bool,
    lacks_userspace: bool,
}

impl OpenExit {
    const NONE: Self = Self { time: 0, last: NONE, lacks_access: false, lacks_userspace: false };
}

/// Links each exit to the first access and the first return to user space that follow on its thread.
///
/// `was_lost` says whether records are missing between two times, among which may be another exit.
pub(super) fn link_details<'a>(
    samples: &mut [KvmSample],
    room: &impl Room<'a>,
    was_lost: impl Fn(Owner, u64, u64) -> bool,
) -> Result<(), NoRoom> {
    let mut threads = SmallMap::new(MAX_VCPUS);
    for index in 0..samples.len() {
        let Some(&sample) = samples.get(index) else { break };
        let Some(open) = threads.entry(room, sample.task.tid, OpenExit::NONE)? else { continue };
        let lacks = match sample.said {
            Said::Exit { .. } => {
                *open = OpenExit {
                    time: sample.time,
                    last: index as u32,
                    lacks_access: true,
                    lacks_userspace: true,
                };
                continue;
            }
            Said::Entry { .. } => {
                *open = OpenExit::NONE;
                continue;
            }
            Said::Access(_) => &mut open.lacks_access,
            Said::Userspace(_) => &mut open.lacks_userspace,
            Said::Slept(_) => continue,
        };
        if core::mem::take(lacks) && !was_lost(sample.owner(), open.time, sample.time) {
            samples.get_mut(open.last as usize).into_iter().for_each(|last| last.detail = index as u32);
            open.last = index as u32;
        }
    }
    Ok(())
}
