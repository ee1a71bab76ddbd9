//! Each tracepoint, in the layouts of several kernels.

use ptcorr_core::tracepoint::{
    Access, AccessKind, ExitReason, Isa, KvmEntry, KvmExit, SchedSwitch, Tracepoint, UserspaceExit,
};
use ptcorr_tests::sim::tracing_data::Format;

use super::{decode, pio, x86_exit};

fn exit(format: &Format, values: &[(&str, u64)]) -> KvmExit {
    match decode(format, &format.raw(1, values)) {
        Some(Tracepoint::Exit(exit)) => exit,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_decodes(format: &Format, values: &[(&str, u64)], expected: Tracepoint<'_>) {
    assert_eq!(decode(format, &format.raw(1, values)), Some(expected));
}

#[test]
fn fields_are_found_by_name_wherever_they_lie() {
    let values = [("exit_reason", 48), ("guest_rip", 1 << 63), ("isa", 1), ("info1", 0x181), ("vcpu_id", 3)];
    let reason = Some(ExitReason { isa: Isa::Vmx, code: 48 });
    let expected = KvmExit { ip: Some(1 << 63), reason, qualification: Some(0x181), vcpu_id: Some(3) };
    let shuffled =
        ["u64 old_info1", "u16 vcpu_id", "u8 isa", "u64 info1", "u64 exit_reason", "u64 guest_rip"];
    assert_eq!(exit(&x86_exit(), &values), expected);
    assert_eq!(exit(&Format::new("kvm:kvm_exit", 9, &shuffled), &values), expected);
    assert_eq!(exit(&x86_exit().without("vcpu_id"), &values), KvmExit { vcpu_id: None, ..expected });
}

#[test]
fn reasons_have_perfs_names() {
    let on_x86 = |isa, code| exit(&x86_exit(), &[("isa", isa), ("exit_reason", code)]).reason.unwrap();
    let arm = Format::new("kvm:kvm_exit", 5, &["int ret", "u32 esr_ec", "u64 vcpu_pc"]);
    let on_arm = |ret, class| exit(&arm, &[("ret", ret), ("esr_ec", class)]).reason.unwrap();
    for (reason, name, is_halt, has_failed) in [
        (on_x86(1, 12), "HLT", true, false),
        (on_x86(1, 0x8000_0021), "INVALID_STATE", false, true),
        (on_x86(1, 0x7b), "reason 0x7b", false, false),
        (on_x86(2, 0x78), "hlt", true, false),
        (on_x86(2, 0x4e), "PF excp", false, false),
        (on_x86(2, 0xffff_ffff), "invalid_guest_state", false, true),
        (on_x86(7, 12), "reason 0xc", false, false),
        (on_arm(0, 0), "IRQ", false, false),
        (on_arm(1, 0), "SERROR", false, false),
        (on_arm(2, 1), "WFx", true, false),
        (on_arm(0x8000_0002, 0x24), "DABT_LOW", false, false),
    ] {
        assert_eq!(
            (&*reason.to_string(), reason.is_halt(), reason.is_failed_entry()),
            (name, is_halt, has_failed)
        );
    }
}

#[test]
fn an_io_exit_names_its_port() {
    let port =
        |isa, code, info1| exit(&x86_exit(), &[("isa", isa), ("exit_reason", code), ("info1", info1)]).port();
    let serial = |write| Some(Access { kind: AccessKind::Port, address: 0x3f8, write });
    assert_eq!([port(1, 30, 0x3f8_0000), port(1, 30, 0x3f8_0008)], [serial(true), serial(false)]);
    assert_eq!([port(2, 0x7b, 0x3f8_0010), port(2, 0x7b, 0x3f8_0011)], [serial(true), serial(false)]);
    assert_eq!([port(1, 48, 0x3f8_0000), port(2, 30, 0x3f8_0000)], [None, None]);
}

#[test]
fn entries_have_what_their_kernel_gives() {
    let values = [("vcpu_id", 2), ("rip", 0x1000), ("vcpu_pc", 0x2000)];
    for (fields, ip, vcpu_id) in [
        (&["u32 vcpu_id"][..], None, Some(2)),
        (&["u32 vcpu_id", "u64 rip", "bool immediate_exit"], Some(0x1000), Some(2)),
        (&["u64 vcpu_pc"], Some(0x2000), None),
    ] {
        assert_decodes(
            &Format::new("kvm:kvm_entry", 1, fields),
            &values,
            Tracepoint::Entry(KvmEntry { ip, vcpu_id }),
        );
    }
}

#[test]
fn accesses_read_as_what_they_are() {
    let format = |name, fields: &[&str]| Format::new(name, 1, fields);
    let mmio = format("kvm:kvm_mmio", &["u32 type", "u32 len", "u64 gpa"]);
    for (format, values, text) in [
        (&pio(), &[("port", 0x3f8), ("rw", 1)][..], "port 0x3f8 write"),
        (&format("kvm:kvm_msr", &["u32 write", "u32 ecx"]), &[("ecx", 0x6e0)], "MSR 0x6e0 read"),
        (&mmio, &[("gpa", 1 << 40), ("type", 1)], "MMIO 0x10000000000 read"),
        (&mmio, &[("gpa", 0x10), ("type", 2)], "MMIO 0x10 write"),
        (&format("kvm:kvm_fast_mmio", &["u64 gpa"]), &[("gpa", 0x20)], "MMIO 0x20 write"),
        (&format("kvm:kvm_hypercall", &["u64 nr", "u64 a0"]), &[("nr", 10)], "hypercall 0xa"),
        (
            &format("kvm:kvm_hvc_arm64", &["u64 vcpu_pc", "u64 r0"]),
            &[("r0", 0x8400_0000)],
            "hypercall 0x84000000",
        ),
        (&format("kvm:kvm_hv_hypercall", &["u16 rep_cnt", "u16 code"]), &[("code", 8)], "Hyper-V call 0x8"),
    ] {
        let raw = format.raw(1, values);
        let Some(Tracepoint::Access(access)) = decode(format, &raw) else { panic!("{text}") };
        assert_eq!(access.to_string(), text);
    }
}

#[test]
fn user_space_exits_halts_and_offsets_are_read() {
    let signal = UserspaceExit { reason: 2, errno: -4 };
    let format = Format::new("kvm:kvm_userspace_exit", 1, &["u32 reason", "int errno"]);
    assert_decodes(
        &format,
        &[("reason", 2), ("errno", (-4_i64).cast_unsigned())],
        Tracepoint::UserspaceExit(signal),
    );
    assert_eq!(
        [signal, UserspaceExit { errno: 0, ..signal }].map(UserspaceExit::name),
        [Some(c"INTR"), Some(c"IO")]
    );

    let format = Format::new("kvm:kvm_vcpu_wakeup", 1, &["u64 ns", "bool waited", "bool valid"]);
    assert_decodes(
        &format,
        &[("ns", 900), ("valid", 1)],
        Tracepoint::HaltEnd { nanoseconds: 900, slept: false },
    );

    let fields = ["u32 vcpu_id", "u64 previous_tsc_offset", "u64 next_tsc_offset"];
    assert_decodes(
        &Format::new("kvm:kvm_write_tsc_offset", 1, &fields),
        &[("vcpu_id", 1), ("previous_tsc_offset", 5), ("next_tsc_offset", u64::MAX)],
        Tracepoint::TscOffset { vcpu_id: 1, previous: 5, next: u64::MAX },
    );
}

#[test]
fn the_scheduler_says_who_runs_and_who_could() {
    for name in ["sched:sched_waking", "sched:sched_wakeup"] {
        assert_decodes(
            &Format::new(name, 1, &["char comm[16]", "int pid"]),
            &[("pid", 7)],
            Tracepoint::Wakeup { tid: 7 },
        );
    }
    let fields =
        ["char prev_comm[16]", "int prev_pid", "long prev_state", "char next_comm[16]", "int next_pid"];
    let format = Format::new("sched:sched_switch", 1, &fields);
    for (state, preempted) in [(0, true), (0x100, true), (0x400, true), (1, false), (0x80, false)] {
        let mut raw = format.raw(1, &[("prev_pid", 5), ("prev_state", state), ("next_pid", 6)]);
        format.put(&mut raw, "prev_comm", b"CPU 0/KVM");
        format.put(&mut raw, "next_comm", b"sixteen letters!");
        let (previous_name, next_name) = (&b"CPU 0/KVM"[..], &b"sixteen letters!"[..]);
        let switch = SchedSwitch { previous_tid: 5, next_tid: 6, preempted, previous_name, next_name };
        assert_eq!(decode(&format, &raw), Some(Tracepoint::Switch(switch)));
    }
}

#[test]
fn a_short_sample_gives_no_invented_field() {
    assert_eq!(decode(&pio(), &pio().raw(1, &[])[..15]), None);
    let raw = x86_exit().raw(1, &[("guest_rip", 9)]);
    let Some(Tracepoint::Exit(exit)) = decode(&x86_exit(), &raw[..24]) else { panic!() };
    assert_eq!((exit.ip, exit.qualification, exit.vcpu_id), (Some(9), None, None));
}
