//! pKVM text, names and the tracker.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ptcorr_core::pkvm::{self, Body, Event, Kind, Line, LineError, Slice, Tracker};

fn event(line: &str) -> Event {
    match Line::parse(line.as_bytes()) {
        Ok(Line::Event(event)) => event,
        other => panic!("{line:?} gave {other:?}"),
    }
}

#[test]
fn every_form_of_line_gives_the_same_event() {
    let expected = Event::new(2, 323_847_422_000, Body::new(Kind::HostHcall, &[43, 1]));
    for line in [
        "[002]\t  323.847422: host_hcall id=43 invalid=1",
        "[002]   323.847422: host_hcall id=43 invalid=1  \r\n",
        "\u{feff}[002]\t  323.847422: host_hcall invalid=1 new_key=x id=0x2b",
        "[002]\u{a0} 323.847422:\u{a0}host_hcall\u{a0}id=43 invalid=1\u{a0}",
        "hyp: <idle>-0 [002] d.h1. 323.847422000: host_hcall: id=43 invalid=1",
        " odd [7] name-12 [002] 323.847422: host_hcall:     id=43, invalid=1",
        "  crosvm-77    (     70) [002] d..1. 323.847422: host_hcall: id=43 invalid=1",
        "         #hash-77    [002]   323.847422: host_hcall: id=43 invalid=1",
        // trace-cmd 3.1.6: with the boot clock, -l, both, -l -R, -t --ts-diff, and --debug.
        "hypervisor:           crosvm-77    [002]323847422000: host_hcall:           id=43 invalid=1",
        "hypervisor:   crosvm-77      2d..1.   323.847422: host_hcall:           id=43 invalid=1",
        "hypervisor:   crosvm-77      2d..1.323847422000: host_hcall:           id=43 invalid=1",
        "hypervisor:   crosvm-77      2-0x1   323.847422: host_hcall:            id=43 invalid=1",
        "          <idle>-0     [002]   323.847422000: (+5000)  host_hcall:           id=43 invalid=1",
        "          crosvm-77    [002]   323.847422: host_hcall:           id=43 invalid=1 [0:0x10:24]",
    ] {
        assert_eq!(event(line), expected, "{line:?}");
    }
}

#[test]
fn a_tasks_name_neither_makes_nor_hides_an_event() {
    for name in [
        "[1]324.0: exit ",
        "[3.0] exit ",
        "-1 [1]3: exit ",
        "-1 1. 3: exit ",
        "-1 [1] ",
        "CPU:1 [LOST ",
        "cpus=",
    ] {
        let other = format!(
            "{name:>16}-99 [002] d..2. 5.000001: sched_waking: comm=x-1 [001] 5.000001: exit EVENTS]"
        );
        assert_eq!(Line::parse(other.as_bytes()), Ok(Line::OtherEvent), "{other}");
        let own = event(&format!("{name:>16}-99 [002] d..2. 5.000001: hyp_enter"));
        assert_eq!(own, Event::new(2, 5_000_001_000, Body::new(Kind::HypEnter, &[])), "{name}");
    }
    // What a name leaves before a line end of its own.
    for start in [" [1] 3.0: exit", " [3.0] hyp_exit", " CPU:1 [LOST]"] {
        assert_eq!(Line::parse(start.as_bytes()), Err(LineError::NoTimestamp), "{start}");
    }
}

#[test]
fn prototypes_have_no_cpu_and_short_names() {
    assert_eq!(event("[  323.847422] enter"), Event::new(0, 323_847_422_000, Body::new(Kind::HypEnter, &[])));
    assert_eq!(event("[323.5] hyp_exit"), Event::new(0, 323_500_000_000, Body::new(Kind::HypExit, &[])));
}

#[test]
fn arguments_are_read_in_the_radix_that_the_kernel_prints() {
    let cases: [(&str, &[u64]); 8] = [
        ("host_smc id=3288334337 forwarded=1", &[0xc400_0001, 1]),
        ("host_mem_abort esr=0x92000046 addr=0xffffffffffffffff", &[0x9200_0046, u64::MAX]),
        (
            "host_ffa_call ffa_func=0x84000073 a1=0x1 a2=0x2 a3=0x3 a4=10 handled=1 err=-2",
            &[0x8400_0073, 1, 2, 3, 0x10, 1, -2_i64 as u64],
        ),
        ("iommu_idmap from=0x1000 to=0x2000 prot=0x3", &[0x1000, 0x2000, 3]),
        ("psci_mem_protect count=10 was=9", &[10, 9]),
        ("iommu_idmap_complete map=1", &[1]),
        ("vcpu_illegal_trap esr_el2=62000000", &[0x6200_0000]),
        ("vcpu_illegal_trap esr=62000000", &[0x6200_0000]),
    ];
    for (text, arguments) in cases {
        let body = event(&format!("[000] 1.000000: {text}")).body;
        assert!(text.starts_with(&format!("{} ", body.kind().name().to_str().unwrap())));
        assert_eq!(body.arguments(), arguments, "{text}");
    }
}

#[test]
fn losses_are_events() {
    for (line, count) in [
        ("CPU:2 [LOST 17 EVENTS]", 17),
        ("CPU:2 [17 EVENTS DROPPED]", 17),
        ("CPU:2 [LOST EVENTS]", 0),
        ("hypervisor: CPU:2 [17 EVENTS DROPPED]", 17),
        ("   CPU:2 [EVENTS DROPPED]", 0),
    ] {
        assert_eq!(event(line), Event::new(2, 0, Body::new(Kind::Lost, &[count])));
    }
}

#[test]
fn other_lines_are_told_apart() {
    for (line, expected) in [
        ("", Ok(Line::Comment)),
        ("# tracer: nop", Ok(Line::Comment)),
        ("cpus=8", Ok(Line::Comment)),
        ("a.dat: cpus=8", Ok(Line::Comment)),
        ("hypervisor: CPU:1 [SUBBUFFER START]", Ok(Line::Comment)),
        ("=> schedule (ffffffc008f5a0c4)", Ok(Line::Comment)),
        ("# [001] 1.000000: hyp_exit", Ok(Line::Comment)),
        ("crosvm-77 2d..11323847422000: hyp_exit:", Err(LineError::TimeJoinsFlags)),
        ("crosvm-77 [001] 18446744073.709551: hyp_exit:", Err(LineError::NegativeTime)),
        ("[001] 1.000000: func ip=0x1", Ok(Line::OtherEvent)),
        ("[001] 1.000000: Unknown event id 9", Ok(Line::OtherEvent)),
        ("[001] 1.000000: lost count=1", Ok(Line::OtherEvent)),
        ("[001] 1.0000", Err(LineError::NoTimestamp)),
        ("[001] 1.0000000001: hyp_exit", Err(LineError::NoTimestamp)),
        ("[001] 18446744074.0: hyp_exit", Err(LineError::NoTimestamp)),
        ("[4294967296] 1.0: hyp_exit", Err(LineError::NoTimestamp)),
        ("[001] 1.000000:", Err(LineError::NoName)),
        ("[001] 1.000000: host_hcall id=4", Err(LineError::MissingArgument)),
        ("[001] 1.000000: host_hcall id=4a invalid=0", Err(LineError::BadNumber)),
        ("[001] 1.000000: host_smc id=18446744073709551616 forwarded=0", Err(LineError::BadNumber)),
    ] {
        assert_eq!(Line::parse(line.as_bytes()), expected, "{line:?}");
    }
}

#[test]
fn calls_and_syndromes_have_names() {
    for id in [0x8400_0003, 0xc400_0003, 0xc401_0003] {
        assert_eq!(pkvm::smccc_call_name(id), Some(c"PSCI_CPU_ON"));
    }
    assert_eq!(pkvm::smccc_call_name(0x8000_8000), Some(c"SMCCC_ARCH_WORKAROUND_1"));
    assert_eq!(Body::new(Kind::HostFfaCall, &[0xc400_0073]).meaning(), Some(c"FFA_MEM_SHARE"));
    assert_eq!(Body::new(Kind::HostSmc, &[0xc200_0123]).meaning(), Some(c"SiP service call"));
    assert_eq!(Body::new(Kind::HostSmc, &[1 << 48 | 0x8400_0003]).meaning(), None);
    assert_eq!(Body::new(Kind::HostHcall, &[0x8400_0003]).meaning(), None);
    assert_eq!(pkvm::exception_class_name(0x9200_0046), Some(c"data abort"));
    assert_eq!(pkvm::fault_name(0x9200_0046), Some(c"translation fault"));
    assert_eq!(pkvm::fault_name(0x5a00_0006), None);
}

/// Feeds events, given as text, one second apart.
fn track(events: &[&str]) -> (Vec<Slice>, pkvm::Counts) {
    let mut tracker = Tracker::NEW;
    let line = |(second, text): (usize, &&str)| match *text {
        "lost" => "CPU:0 [LOST 5 EVENTS]".to_owned(),
        _ => format!("[000] {second}.0: {text}"),
    };
    let slices = events.iter().enumerate().map(line).filter_map(|line| tracker.feed(&event(&line))).collect();
    tracker.finish();
    (slices, tracker.counts())
}

fn seconds(slices: &[Slice]) -> Vec<(u64, u64)> {
    slices.iter().map(|slice| (slice.start_ns / 1_000_000_000, slice.end_ns / 1_000_000_000)).collect()
}

#[test]
fn each_fault_spoils_one_slice_and_is_counted() {
    let smc = "host_smc id=1 forwarded=0";
    let (slices, counts) = track(&[
        "enter", smc, "enter", "exit", "exit", smc, "enter", "lost", "exit", "enter", "exit", "enter",
    ]);
    assert_eq!(seconds(&slices), [(2, 3), (9, 10)]);
    assert!(slices.iter().all(|slice| slice.cause().is_none()));
    assert_eq!((counts.slices, counts.doubled_enters, counts.stray_exits), (2, 1, 2));
    assert_eq!((counts.stray_details, counts.losses, counts.lost_events, counts.unfinished), (1, 1, 5, 2));
}

#[test]
fn a_slice_never_ends_before_it_starts() {
    let mut tracker = Tracker::NEW;
    assert_eq!(tracker.feed(&event("[0] 2.0: hyp_enter")), None);
    assert_eq!(tracker.feed(&event("[0] 1.0: hyp_exit")), None);
    assert_eq!((tracker.counts().backward_steps, tracker.counts().unfinished), (1, 1));
}

#[test]
fn a_slice_keeps_the_last_detail_of_each_kind() {
    let (slices, _) = track(&[
        "hyp_enter reason=a_reason_from_a_later_kernel vcpu=0",
        "psci_mem_protect count=1 was=0",
        "iommu_idmap from=0x1 to=0x2 prot=0x3",
        "iommu_idmap_complete map=1",
        "iommu_idmap from=0x4 to=0x5 prot=0x6",
        "vcpu_illegal_trap esr_el2=1",
        "host_hcall id=7 invalid=0",
        "hyp_exit reason=eret_guest vcpu=812",
    ]);
    let kinds: Vec<_> = slices[0].details().iter().map(Body::kind).collect();
    assert_eq!(kinds, [Kind::IommuIdmapComplete, Kind::IommuIdmap, Kind::VcpuIllegalTrap, Kind::HostHcall]);
    assert_eq!(slices[0].details()[1].arguments(), [4, 5, 6]);
    assert_eq!(slices[0].cause().unwrap().subject(), 7);
    assert_eq!(slices[0].enter_reason.as_str(), "a_reason_from_a_later_k");
    assert_eq!((slices[0].exit_reason.as_str(), slices[0].vcpu), ("eret_guest", 812));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn slices_are_exactly_the_adjacent_pairs(
        events in prop::collection::vec(prop::sample::select(&["enter", "exit", "lost"][..]), 0..40),
    ) {
        let (slices, counts) = track(&events);
        let pairs = (0..).zip(events.windows(2)).filter(|(_, pair)| *pair == ["enter", "exit"]);
        prop_assert_eq!(seconds(&slices), pairs.map(|(at, _)| (at, at + 1)).collect::<Vec<_>>());
        let total = |name| events.iter().filter(|event| **event == name).count() as u64;
        prop_assert_eq!(total("enter"), counts.slices + counts.doubled_enters + counts.unfinished);
        prop_assert_eq!(total("exit"), counts.slices + counts.stray_exits);
    }

    #[test]
    fn a_cut_line_never_gives_a_wrong_time(time_us in 0..1_u64 << 44, cut in 0..60_usize) {
        let line = format!("[003]\t{:5}.{:06}: hyp_exit reason=eret_host", time_us / 1_000_000, time_us % 1_000_000);
        match Line::parse(&line.as_bytes()[..cut.min(line.len())]) {
            Ok(Line::Event(event)) => prop_assert_eq!((event.cpu, event.time_ns), (3, time_us * 1000)),
            _ => prop_assert!(cut < line.find(" reason").unwrap()),
        }
    }
}
