//! From a sample's raw data to a typed event.

use super::access::{Access, AccessKind};
use super::event::{KvmEntry, KvmExit, SchedSwitch, Tracepoint, UserspaceExit};
use super::format_text::FieldPlace;
use super::kind::{MAX_FIELDS, TracepointKind};
use super::reason::{ExitReason, Isa};
use crate::perf_data::ByteOrder;

/// `KVM_TRACE_MMIO_WRITE`. The two values below it are reads, before and after they are served.
const MMIO_WRITE: u64 = 2;
/// The bits of `prev_state` that say that a task sleeps. Kernels mark a preemption with a higher one.
const ASLEEP: u64 = 0xff;

/// One tracepoint's fields, in the order of [`TracepointKind::fields`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) id: Option<u64>,
    /// Arm's `kvm_entry` and `kvm_exit` share only their names with x86's.
    pub(super) arm: bool,
    pub(super) fields: [Option<FieldPlace>; MAX_FIELDS],
}

impl Layout {
    #[inline(always)]
    pub(super) fn decode<'a>(
        &self,
        kind: TracepointKind,
        raw: &'a [u8],
        order: ByteOrder,
    ) -> Option<Tracepoint<'a>> {
        use TracepointKind as Kind;
        let [first, second, third, fourth, fifth] = &self.fields;
        let long = |field: &Option<FieldPlace>| (*field)?.number(raw, order);
        let int = |field| long(field).map(|value| value as u32);
        let text = |field: &Option<FieldPlace>| (*field)?.text(raw, order);
        let access = |kind, write| Some(Tracepoint::Access(Access { kind, address: long(first)?, write }));
        Some(match kind {
            Kind::KvmEntry => Tracepoint::Entry(KvmEntry { ip: long(first), vcpu_id: int(second) }),
            Kind::KvmExit if self.arm => Tracepoint::Exit(KvmExit {
                ip: long(first),
                reason: int(second).and_then(|exception| ExitReason::of_arm(exception, int(third))),
                qualification: None,
                vcpu_id: None,
            }),
            Kind::KvmExit => Tracepoint::Exit(KvmExit {
                ip: long(first),
                reason: int(second).map(|code| ExitReason { isa: Isa::of_x86(long(third)), code }),
                qualification: long(fourth),
                vcpu_id: int(fifth),
            }),
            Kind::KvmMsr => access(AccessKind::Msr, long(second)? != 0)?,
            Kind::KvmPio => access(AccessKind::Port, long(second)? != 0)?,
            Kind::KvmMmio => access(AccessKind::Mmio, long(second)? == MMIO_WRITE)?,
            Kind::KvmFastMmio => access(AccessKind::Mmio, true)?,
            Kind::KvmHypercall | Kind::KvmHvcArm64 => access(AccessKind::Hypercall, false)?,
            Kind::KvmHvHypercall => access(AccessKind::HyperVCall, false)?,
            Kind::KvmUserspaceExit => Tracepoint::UserspaceExit(UserspaceExit {
                reason: int(first)?,
                errno: int(second)?.cast_signed(),
            }),
            Kind::KvmVcpuWakeup => {
                Tracepoint::HaltEnd { nanoseconds: long(first)?, slept: long(second)? != 0 }
            }
            Kind::KvmWriteTscOffset => {
                Tracepoint::TscOffset { vcpu_id: int(first)?, previous: long(second)?, next: long(third)? }
            }
            Kind::SchedWaking | Kind::SchedWakeup => Tracepoint::Wakeup { tid: int(first)? },
            Kind::SchedSwitch => Tracepoint::Switch(SchedSwitch {
                previous_tid: int(first)?,
                next_tid: int(second)?,
                preempted: long(third)? & ASLEEP == 0,
                previous_name: text(fourth).unwrap_or_default(),
                next_name: text(fifth).unwrap_or_default(),
            }),
        })
    }
}
