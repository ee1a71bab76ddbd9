//! What the kernel tells perf, and the tracepoints in which it does.

use super::{Cause, Hardware, KvmScenario, Linux, SwitchRecords, TrueTask};
use crate::sim::tracing_data::Format;

/// One thing for a CPU's ring. Tasks are indices into the run's.
#[derive(Clone, Copy, Debug)]
pub(super) enum Notice {
    Entry {
        vcpu: u32,
        ip: u64,
    },
    Exit {
        vcpu: u32,
        ip: u64,
        cause: Cause,
    },
    /// The tracepoint that names the port, MSR, address or hypercall.
    Access(Cause),
    /// An MMIO read that waits for user space.
    UnservedRead {
        address: u64,
    },
    /// With no cause, for a signal.
    UserSpace(Option<Cause>),
    HaltEnd {
        nanoseconds: u64,
        slept: bool,
    },
    TscOffset {
        vcpu: u32,
        previous: u64,
        next: u64,
    },
    Wakeup {
        task: usize,
    },
    Switch {
        next: usize,
        preempted: bool,
    },
    Birth {
        task: usize,
    },
    Death,
    Lost {
        records: u64,
    },
}

/// A notice, with when it was made and the task that ran then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Logged {
    pub(super) tsc: u64,
    pub(super) task: usize,
    pub(super) notice: Notice,
}

impl KvmScenario {
    /// The formats of the tracepoints that are recorded.
    pub fn formats(&self) -> Vec<Format> {
        let (entry, exit) = self.transition_fields();
        let arm = self.hardware == Hardware::Arm;
        let switch = [
            "char prev_comm[16]",
            "int prev_pid",
            "int prev_prio",
            "long prev_state",
            "char next_comm[16]",
            "int next_pid",
            "int next_prio",
        ];
        let offsets = ["u32 vcpu_id", "u64 previous_tsc_offset", "u64 next_tsc_offset"];
        let (details, x86_details) = (self.details, self.details && !arm);
        let all: [(bool, &str, &[&str]); 12] = [
            (self.transitions, "kvm:kvm_entry", &entry),
            (self.transitions, "kvm:kvm_exit", &exit),
            (details, "kvm:kvm_mmio", &["u32 type", "u32 len", "u64 gpa", "u64 val"]),
            (x86_details, "kvm:kvm_pio", &["u32 rw", "u32 port", "u32 size", "u32 count", "u32 val"]),
            (x86_details, "kvm:kvm_msr", &["u32 write", "u32 ecx", "u64 data", "u8 exception"]),
            (x86_details, "kvm:kvm_hypercall", &["u64 nr", "u64 a0", "u64 a1", "u64 a2", "u64 a3"]),
            (details && arm, "kvm:kvm_hvc_arm64", &["u64 vcpu_pc", "u64 r0", "u64 imm"]),
            (details, "kvm:kvm_userspace_exit", &["u32 reason", "int errno"]),
            (details, "kvm:kvm_vcpu_wakeup", &["u64 ns", "bool waited", "bool valid"]),
            (x86_details, "kvm:kvm_write_tsc_offset", &offsets),
            (self.wakeups, "sched:sched_waking", &["char comm[16]", "int pid", "int prio", "int target_cpu"]),
            (self.switches == SwitchRecords::Tracepoint, "sched:sched_switch", &switch),
        ];
        // IDs differ from boot to boot.
        let first_id = 300 + (self.base.seed % 1000) as u16;
        let mut formats = Vec::new();
        for (id, (_, name, fields)) in (first_id..).zip(all).filter(|(_, (recorded, ..))| *recorded) {
            let mut format = Format::new(name, id, fields);
            if name == "kvm:kvm_exit" && !arm {
                let names = Cause::EACH.map(|cause| cause.reason(self.hardware));
                let names = names.map(|(number, name)| format!("{{ {number}, \"{name}\" }}")).join(", ");
                format.print = format!(
                    "\"reason %s rip 0x%llx\", __print_symbolic(REC->exit_reason, {names}), REC->guest_rip"
                );
            }
            formats.push(format);
        }
        formats
    }

    fn transition_fields(&self) -> (Vec<&'static str>, Vec<&'static str>) {
        if self.hardware == Hardware::Arm {
            return (vec!["u64 vcpu_pc"], vec!["int ret", "u32 esr_ec", "u64 vcpu_pc"]);
        }
        let mut entry = vec!["u32 vcpu_id"];
        let mut exit = vec!["u32 exit_reason", "u64 guest_rip", "u32 isa", "u64 info1", "u64 info2"];
        if self.linux >= Linux::V5_10 {
            entry.push("u64 rip");
            exit.extend(["u32 intr_info", "u32 error_code", "u32 vcpu_id"]);
        }
        if self.linux >= Linux::V6_12 {
            entry.push("bool immediate_exit");
        }
        if self.linux >= Linux::V6_13 {
            entry.extend(["u32 intr_info", "u32 error_code"]);
            exit.push("u64 requests");
        }
        (entry, exit)
    }
}

impl Logged {
    /// The index of its format and its raw data, if it is a tracepoint that is recorded.
    pub(super) fn sample(
        &self,
        hardware: Hardware,
        formats: &[Format],
        tasks: &[TrueTask],
    ) -> Option<(usize, Vec<u8>)> {
        const KVM_EXIT_IO: u64 = 2;
        const KVM_EXIT_MMIO: u64 = 6;
        const EINTR: i64 = 4;
        /// `prev_state` of a task that sleeps, and of one that was preempted.
        const STATES: [u64; 2] = [1, 0x100];
        let current = &tasks[self.task];
        let sample = |name: &str, values: &[(&str, u64)]| {
            let index = formats.iter().position(|format| format.name == name)?;
            Some((index, formats[index].raw(current.tid, values)))
        };
        let with_name = |(index, mut raw): (usize, Vec<u8>), field, task: &TrueTask| {
            formats[index].put(&mut raw, field, task.name.as_bytes());
            (index, raw)
        };
        match self.notice {
            Notice::Entry { vcpu, ip } => {
                sample("kvm:kvm_entry", &[("vcpu_id", vcpu.into()), ("rip", ip), ("vcpu_pc", ip)])
            }
            Notice::Exit { ip, cause, .. } if hardware == Hardware::Arm => {
                let exception = if cause == Cause::Interrupt { 0 } else { 2 };
                let class = cause.reason(hardware).0.into();
                sample("kvm:kvm_exit", &[("ret", exception), ("esr_ec", class), ("vcpu_pc", ip)])
            }
            Notice::Exit { vcpu, ip, cause } => sample(
                "kvm:kvm_exit",
                &[
                    ("exit_reason", cause.reason(hardware).0.into()),
                    ("guest_rip", ip),
                    ("isa", if hardware == Hardware::Vmx { 1 } else { 2 }),
                    ("info1", cause.qualification(hardware)),
                    ("vcpu_id", vcpu.into()),
                ],
            ),
            Notice::Access(Cause::Port { port, write }) => sample(
                "kvm:kvm_pio",
                &[("rw", write.into()), ("port", port.into()), ("size", 1), ("count", 1)],
            ),
            Notice::Access(Cause::Msr { index, write }) => {
                sample("kvm:kvm_msr", &[("write", write.into()), ("ecx", index.into())])
            }
            Notice::Access(Cause::Mmio { address, write }) => {
                sample("kvm:kvm_mmio", &[("type", 1 + u64::from(write)), ("len", 4), ("gpa", address)])
            }
            Notice::Access(Cause::Hypercall { number }) => sample("kvm:kvm_hypercall", &[("nr", number)])
                .or_else(|| sample("kvm:kvm_hvc_arm64", &[("r0", number)])),
            Notice::UnservedRead { address } => sample("kvm:kvm_mmio", &[("len", 4), ("gpa", address)]),
            Notice::UserSpace(cause) => sample(
                "kvm:kvm_userspace_exit",
                &[match cause {
                    Some(Cause::Port { .. }) => ("reason", KVM_EXIT_IO),
                    Some(_) => ("reason", KVM_EXIT_MMIO),
                    None => ("errno", (-EINTR).cast_unsigned()),
                }],
            ),
            Notice::HaltEnd { nanoseconds, slept } => {
                sample("kvm:kvm_vcpu_wakeup", &[("ns", nanoseconds), ("waited", slept.into()), ("valid", 1)])
            }
            Notice::TscOffset { vcpu, previous, next } => sample(
                "kvm:kvm_write_tsc_offset",
                &[("vcpu_id", vcpu.into()), ("previous_tsc_offset", previous), ("next_tsc_offset", next)],
            ),
            Notice::Wakeup { task } => {
                sample("sched:sched_waking", &[("pid", tasks[task].tid.into()), ("prio", 120)])
                    .map(|sample| with_name(sample, "comm", &tasks[task]))
            }
            Notice::Switch { next, preempted } => {
                let (next, state) = (&tasks[next], STATES[usize::from(preempted)]);
                let values =
                    [("prev_pid", current.tid.into()), ("prev_state", state), ("next_pid", next.tid.into())];
                let sample = with_name(sample("sched:sched_switch", &values)?, "prev_comm", current);
                Some(with_name(sample, "next_comm", next))
            }
            Notice::Access(_) | Notice::Birth { .. } | Notice::Death | Notice::Lost { .. } => None,
        }
    }
}
