//! What KVM's samples tell of one exit.

use super::interval::Interval;
use super::sample::KvmSample;
use super::schedule::Schedule;
use super::strand::Strand;
use crate::perf_data::Task;
use crate::tracepoint::{Access, KvmExit, Tracepoint, TracepointKind, UserspaceExit};

/// A `kvm_exit`, with the first access and the first return to user space that follow on its thread.
#[derive(Clone, Copy, Debug)]
pub(super) struct Told<'a> {
    pub(super) sample: &'a KvmSample,
    access: Option<&'a KvmSample>,
    userspace: Option<&'a KvmSample>,
}

impl<'a> Told<'a> {
    /// `later` follows the exit's sample, and loses all before the next entry or exit.
    #[inline(always)]
    pub(super) fn read(
        sample: &'a KvmSample,
        later: &mut Strand<'a>,
        task: Task,
        schedule: &Schedule<'_>,
    ) -> Self {
        let (mut access, mut userspace) = (None, None);
        while let Some(detail) = later.peek().filter(|sample| !sample.is_transition()) {
            later.take();
            let is_userspace = detail.is(TracepointKind::KvmUserspaceExit);
            access = access.or(Some(detail).filter(|_| !is_userspace));
            userspace = userspace.or(Some(detail).filter(|_| is_userspace));
        }
        let told = Self { sample, access, userspace };
        if schedule.losses.is_empty() {
            return told;
        }
        // Among lost records may be another exit.
        told.keeping(|detail| {
            !schedule.has_loss(detail.owner(task), Interval { start: sample.time, end: detail.time })
        })
    }

    /// With only the details that pass a test.
    #[inline(always)]
    pub(super) fn keeping(self, test: impl Fn(&&KvmSample) -> bool) -> Self {
        Self { access: self.access.filter(&test), userspace: self.userspace.filter(&test), ..self }
    }

    #[inline(always)]
    pub(super) fn exit(&self) -> KvmExit {
        match self.sample.meaning_as(TracepointKind::KvmExit) {
            Some(Tracepoint::Exit(exit)) => KvmExit { ip: self.sample.ip(), ..exit },
            _ => KvmExit::default(),
        }
    }

    #[inline(always)]
    pub(super) fn access(&self) -> Option<Access> {
        if let Tracepoint::Access(access) = self.access?.meaning()? { Some(access) } else { None }
    }

    #[inline(always)]
    pub(super) fn userspace(&self) -> Option<UserspaceExit> {
        match self.userspace?.meaning_as(TracepointKind::KvmUserspaceExit)? {
            Tracepoint::UserspaceExit(exit) => Some(exit),
            _ => None,
        }
    }
}
