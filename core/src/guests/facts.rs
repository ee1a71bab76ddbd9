//! What the model tells of VMs, their exits and their time.

use core::ops::Range;

use super::interval::Interval;
use crate::perf_data::Task;
use crate::recording::Owner;
use crate::tracepoint::{Access, ExitReason, UserspaceExit};
use crate::vmx::Event;

/// What gives the entries and exits, and so their times.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Basis {
    /// Intel PT. A tick is one of the host's TSC.
    Trace,
    /// `kvm_entry` and `kvm_exit` alone. A tick is a nanosecond of perf's time.
    Tracepoints,
}

/// A virtual machine.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Vm<'a> {
    /// Its number in every report on this recording, from 1.
    pub number: u32,
    /// The process that runs it.
    pub pid: Option<u32>,
    /// That process's name, which may hold any bytes.
    pub name: Option<&'a [u8]>,
    /// Its indices in [`Guests::vcpus`](super::Guests::vcpus).
    pub vcpus: Range<usize>,
}

/// A virtual CPU: a VMCS, and the thread that runs it. A VMCS page that another thread uses is another vCPU.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Vcpu<'a> {
    /// Its index in [`Guests::vms`](super::Guests::vms).
    pub vm: usize,
    /// Bits 51:12 of its VMCS's address.
    pub vmcs: Option<u64>,
    /// If its guest is a hypervisor: the VMCS under which its thread runs that one's guests (L2).
    pub nested_vmcs: Option<u64>,
    /// Its thread, where the recording proves it.
    pub tid: Option<u32>,
    /// That thread's name, which may hold any bytes.
    pub name: Option<&'a [u8]>,
    /// KVM's number for it, from the tracepoints.
    pub id: Option<u32>,
    /// Where it ran, if neither a VMCS nor a thread tells it from others.
    pub seen_on: Option<Owner>,
    /// Whether switch records show when its thread was off a CPU.
    pub has_switches: bool,
}

/// A VM exit, and what came of it. What the recording does not show is `None`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Exit {
    /// What [`Guests::exit`](super::Guests::exit) finds it by. Later exits have greater ones.
    pub id: usize,
    /// Its index in [`Guests::vcpus`](super::Guests::vcpus).
    pub vcpu: usize,
    /// The CPU, or the thread that perf followed.
    pub owner: Owner,
    /// When, in ticks.
    pub time: Option<u64>,
    /// The time rests on a guest's stamp whose host time is only an estimate.
    pub is_estimate: bool,
    /// The time may be much too early, as after an overflow.
    pub is_lower_bound: bool,
    /// The VMCS that was loaded.
    pub vmcs: Option<u64>,
    /// A nested guest (L2) made it.
    pub is_nested: bool,
    /// Where the guest stopped.
    pub guest_ip: Option<u64>,
    /// The guest's page table.
    pub guest_cr3: Option<u64>,
    /// Where the host resumed.
    pub host_ip: Option<u64>,
    /// Why, from `kvm_exit` or Event Trace.
    pub reason: Option<ExitReason>,
    /// VMX's exit qualification, or SVM's EXITINFO1.
    pub qualification: Option<u64>,
    /// The port, MSR, MMIO address or hypercall that it was about.
    pub access: Option<Access>,
    /// How `KVM_RUN` returned, if the exit went out to user space.
    pub userspace: Option<UserspaceExit>,
    /// The vCPU's next entry, if no gap hides anything before it.
    pub reentry: Option<Reentry>,
}

/// The entry that ends an exit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Reentry {
    /// When, in ticks.
    pub time: u64,
    /// Where.
    pub owner: Owner,
    /// The exit's latency: the ticks in between for which the thread was on a CPU.
    /// It is 0 if no timing packet came meanwhile.
    pub handling: u64,
    /// The exit's time or this one is only an estimate, and so is all that lies between them.
    pub is_estimate: bool,
}

/// An event of the trace, or a tracepoint in the same form, with what the model knows of it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct GuestEvent {
    /// The event. Its `tsc` is in ticks of the model's clock.
    pub event: Event,
    /// The CPU, or the thread that perf followed.
    pub owner: Owner,
    /// The vCPU that runs, stops or is loaded.
    pub vcpu: Option<usize>,
    /// For an exit, all that is known of it.
    pub exit: Option<Exit>,
}

/// Why a vCPU's thread is on no CPU.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum WaitCause {
    /// It went to sleep, and nothing says that its guest had work to do.
    Halted,
    /// It went to sleep in an exit that is known to be no halt, as for a lock or for I/O.
    Blocked,
    /// It could have run on, but another task got the CPU.
    Preempted,
    /// It was woken, and has no CPU yet.
    Woken,
    /// No record says why: it left before the records begin, or there are none and another vCPU has its CPU.
    Unspecified,
}

/// What a vCPU does.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Activity {
    /// It runs its guest.
    Guest,
    /// Its thread is on a CPU, in the host's kernel or user space.
    Handling,
    /// Its thread is on no CPU.
    SwitchedOut(WaitCause),
    /// The recording does not tell.
    Unknown,
}

/// Time that a vCPU spent on one activity.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// What it did.
    pub activity: Activity,
    /// When.
    pub time: Interval,
    /// Where it is, or was last. Before it is first seen, where that will be.
    pub owner: Owner,
    /// The [`Exit::id`] of the exit that is being handled, or that ends this stay in the guest.
    pub exit: Option<usize>,
    /// It handles an exit that is a halt.
    pub handles_halt: bool,
    /// It is in the guest, and the trace lacks the entry or the exit.
    pub is_partial: bool,
    /// One of its ends rests on a guest's stamp whose host time is only an estimate.
    pub is_estimate: bool,
    /// It is in a nested guest.
    pub is_nested: bool,
}

/// Time that a vCPU's thread spent off every CPU, for one cause.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Wait {
    /// Its index in [`Guests::vcpus`](super::Guests::vcpus).
    pub vcpu: usize,
    /// Why; `None` where records were lost, so that the thread may have run.
    pub cause: Option<WaitCause>,
    /// When.
    pub time: Interval,
    /// The CPU that it left, or that it is woken on.
    pub owner: Owner,
    /// Where it runs next.
    pub next_owner: Owner,
}

/// Time for which one thread held a CPU.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Turn {
    /// The CPU or, where perf followed threads, the thread.
    pub owner: Owner,
    /// The thread. Thread 0 is the idle task.
    pub task: Task,
    /// When.
    pub time: Interval,
    /// It could have run on.
    pub preempted: bool,
}

/// How often the trace breaks off. Its end is not counted.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Gaps {
    /// The CPU dropped packets.
    pub overflows: u64,
    /// Trace, or the tracepoints that stand in for it, is missing or damaged.
    pub losses: u64,
    /// Tracing was switched off, other than with the thread that it follows.
    pub trace_offs: u64,
    /// Only the time breaks off.
    pub time_gaps: u64,
}

/// What found no partner, in the whole recording.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Unmatched {
    /// Exits of the trace for which no `kvm_exit` was found, although that was recorded.
    pub exits: u64,
    /// `kvm_exit` samples within the trace that fit none of its exits. With no trace: entries and exits that
    /// follow one of their own kind.
    pub tracepoints: u64,
}
