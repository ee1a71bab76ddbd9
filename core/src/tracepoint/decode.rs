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
    pub(super) fn decode<'a>(
        &self,
        kind: TracepointKind,
        raw: &'a [u8],
        order: ByteOrder,
    ) -> Option<Tracepoint<'a>> {
        let mut tracepoint = self.numbers(kind, raw, order).meaning()?;
        if let Tracepoint::Switch(switch) = &mut tracepoint {
            let [.., previous, next] = self.fields.map(|field| field?.text(raw, order));
            (switch.previous_name, switch.next_name) =
                (previous.unwrap_or_default(), next.unwrap_or_default());
        }
        Some(tracepoint)
    }

    pub(super) fn numbers(&self, kind: TracepointKind, raw: &[u8], order: ByteOrder) -> Numbers {
        Numbers { kind, arm: self.arm, fields: self.fields.map(|field| field?.number(raw, order)) }
    }
}

/// The values of a sample's fields, in the order of [`TracepointKind::fields`].
#[derive(Clone, Copy)]
pub(crate) struct Numbers {
    pub(crate) kind: TracepointKind,
    pub(crate) arm: bool,
    pub(crate) fields: [Option<u64>; MAX_FIELDS],
}

impl Numbers {
    /// A switch lacks its names.
    #[inline(always)]
    pub(crate) fn meaning<'a>(self) -> Option<Tracepoint<'a>> {
        use TracepointKind as Kind;
        let Self { kind, fields: [first, second, third, fourth, fifth], .. } = self;
        let int = |field: Option<u64>| field.map(|value| value as u32);
        let access = |kind, write| Some(Tracepoint::Access(Access { kind, address: first?, write }));
        Some(match kind {
            Kind::KvmEntry => Tracepoint::Entry(KvmEntry { ip: first, vcpu_id: int(second) }),
            Kind::KvmExit if self.arm => Tracepoint::Exit(KvmExit {
                ip: first,
                reason: int(second).and_then(|exception| ExitReason::of_arm(exception, int(third))),
                qualification: None,
                vcpu_id: None,
            }),
            Kind::KvmExit => Tracepoint::Exit(KvmExit {
                ip: first,
                reason: int(second).map(|code| ExitReason { isa: Isa::of_x86(third), code }),
                qualification: fourth,
                vcpu_id: int(fifth),
            }),
            Kind::KvmMsr => access(AccessKind::Msr, second? != 0)?,
            Kind::KvmPio => access(AccessKind::Port, second? != 0)?,
            Kind::KvmMmio => access(AccessKind::Mmio, second? == MMIO_WRITE)?,
            Kind::KvmFastMmio => access(AccessKind::Mmio, true)?,
            Kind::KvmHypercall | Kind::KvmHvcArm64 => access(AccessKind::Hypercall, false)?,
            Kind::KvmHvHypercall => access(AccessKind::HyperVCall, false)?,
            Kind::KvmUserspaceExit => Tracepoint::UserspaceExit(UserspaceExit {
                reason: int(first)?,
                errno: int(second)?.cast_signed(),
            }),
            Kind::KvmVcpuWakeup => Tracepoint::HaltEnd { nanoseconds: first?, slept: second? != 0 },
            Kind::KvmWriteTscOffset => {
                Tracepoint::TscOffset { vcpu_id: int(first)?, previous: second?, next: third? }
            }
            Kind::SchedWaking | Kind::SchedWakeup => Tracepoint::Wakeup { tid: int(first)? },
            Kind::SchedSwitch => Tracepoint::Switch(SchedSwitch {
                previous_tid: int(first)?,
                next_tid: int(second)?,
                preempted: third? & ASLEEP == 0,
                ..SchedSwitch::default()
            }),
        })
    }
}
