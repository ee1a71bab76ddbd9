//! What really happened. Times are host TSC values.

use std::ops::Range;

use super::Cause;

/// A thread of the host.
#[derive(Clone, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct TrueTask {
    pub pid: u32,
    /// 0 for the idle task.
    pub tid: u32,
    pub name: String,
}

/// A time for which one task held a CPU.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct TrueTurn {
    /// The task's thread; 0 when the CPU was idle.
    pub tid: u32,
    /// From the switch to it until the next switch, or the CPU's end.
    pub ticks: Range<u64>,
}

/// Why a vCPU's thread was not on a CPU.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum WaitKind {
    /// Asleep after a halt, until its wake-up.
    Halted,
    /// Asleep for another reason, until its wake-up.
    Blocked,
    /// From a wake-up until it runs.
    Woken,
    /// Switched out though it could have run on.
    Preempted,
}

/// A time off the CPU within an exit.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct TrueWait {
    /// Why.
    pub kind: WaitKind,
    /// When.
    pub ticks: Range<u64>,
    /// The CPU on which it ran next.
    pub cpu: u32,
}

/// A VM entry or exit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct TrueCrossing {
    /// Where.
    pub cpu: u32,
    /// When, as PT shows it.
    pub tsc: u64,
    /// When its tracepoint fired: a little before an entry, and after an exit.
    pub tracepoint_tsc: u64,
    /// Whether the recording has that tracepoint's sample.
    pub recorded: bool,
    /// Where the guest stopped or resumed.
    pub guest_ip: u64,
}

/// A VM exit, with the stay in the guest before it and all until the next entry.
#[derive(Clone, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "most names say it")]
pub struct TrueExit {
    /// An index into the simulation's VMs.
    pub vm: usize,
    pub vcpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub vmcs: u64,
    pub cause: Cause,
    pub entry_before: TrueCrossing,
    pub exit: TrueCrossing,
    /// `None` if the run or the VM ended first.
    pub entry_after: Option<TrueCrossing>,
    /// Whether `KVM_RUN` returned: for its cause, or because the VM ended.
    pub to_user_space: bool,
    /// Whether the recording has every sample that tells of its port, MSR, address, hypercall or way to user space.
    pub details_recorded: bool,
    /// In order, without one that had not ended when the run did.
    pub waits: Vec<TrueWait>,
}

impl TrueExit {
    /// The ticks until the next entry.
    pub fn latency(&self) -> Option<u64> {
        self.entry_after.map(|entry| entry.tsc - self.exit.tsc)
    }

    /// The ticks of its waits of one kind.
    pub fn waited(&self, kind: WaitKind) -> u64 {
        self.waits.iter().filter(|wait| wait.kind == kind).map(|wait| wait.ticks.end - wait.ticks.start).sum()
    }
}
