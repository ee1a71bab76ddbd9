//! Tracing data that is cut, damaged, incomplete or from another kind of machine.

use proptest::prelude::*;
use ptcorr_core::perf_data::File;
use ptcorr_core::tracepoint::{FormatProblem, Formats, Tracepoint, TracepointKind};
use ptcorr_tests::perf_writer::{Event, Fields, Layout, Machine, Writer};
use ptcorr_tests::sim::tracing_data::tracing_data;

use super::{decode, pio, x86_exit};

fn problems(formats: &Formats) -> Vec<FormatProblem> {
    formats.problems().collect()
}

#[test]
fn a_missing_field_is_named_and_the_rest_is_read() {
    let (exit, pio) = (x86_exit().without("exit_reason"), pio().without("port"));
    let messages: Vec<_> = Formats::parse(&tracing_data(&[exit.clone(), pio.clone()]))
        .problems()
        .map(|it| it.to_string())
        .collect();
    assert_eq!(messages.len(), 2);
    assert!(messages[0].contains("kvm:kvm_exit no usable field `exit_reason`"), "{messages:?}");
    assert!(messages[1].contains("kvm:kvm_pio no usable field `port`"), "{messages:?}");

    let raw = exit.raw(1, &[("guest_rip", 9)]);
    assert!(
        matches!(decode(&exit, &raw), Some(Tracepoint::Exit(it)) if it.ip == Some(9) && it.reason.is_none())
    );
    assert_eq!(decode(&pio, &pio.raw(1, &[])), None);
}

#[test]
fn a_field_that_old_kernels_lack_is_no_problem() {
    assert_eq!(problems(&Formats::parse(&tracing_data(&[x86_exit().without("vcpu_id")]))), []);
}

#[test]
fn cut_tracing_data_keeps_the_formats_before_the_cut() {
    let data = tracing_data(&[x86_exit(), pio()]);
    let second = data.windows(13).position(|bytes| bytes == b"name: kvm_pio").unwrap();
    let formats = Formats::parse(&data[..second + 20]);
    assert_eq!(problems(&formats), [FormatProblem::Damaged { offset: second as u64 - 8 }]);
    assert!(formats.has(TracepointKind::KvmExit) && !formats.has(TracepointKind::KvmPio));
}

#[test]
fn tracepoints_with_no_formats_are_a_problem_and_other_events_are_not() {
    for (pmu_type, expected) in [(2, &[FormatProblem::NoTracingData][..]), (1, &[])] {
        let events = vec![Event::beside_trace("event", pmu_type, 1, 1)];
        let bytes = Writer::new(Layout::default(), &Machine::default(), events).finish();
        assert_eq!(problems(&Formats::of(&File::parse(&bytes).unwrap())), expected);
    }
}

#[test]
fn a_big_endian_machines_numbers_and_indirect_names_are_read() {
    let text = "name: sched_switch\nID: 300\nformat:\n\
        \tfield:__data_loc char[] prev_comm;\toffset:0;\tsize:4;\tsigned:0;\n\
        \tfield:pid_t prev_pid;\toffset:4;\tsize:4;\tsigned:1;\n\
        \tfield:long prev_state;\toffset:8;\tsize:8;\tsigned:1;\n\
        \tfield:char next_comm[TASK_COMM_LEN];\toffset:16;\tsize:2;\tsigned:0;\n\
        \tfield:short next_pid;\toffset:18;\tsize:2;\tsigned:1;\n";
    let head = Fields::new(true).raw(b"\x17\x08\x44tracing0.6\0\x01\x08").u32(4096);
    let head = head.raw(b"header_page\0").u64(0).raw(b"header_event\0").u64(0).u32(0);
    let data = head.u32(1).raw(b"sched\0").u32(1).u64(text.len() as u64).raw(text.as_bytes());
    let raw = Fields::new(true).u32(3 << 16 | 20).u32(0x1234).u64(1).raw(b"b\0").u16(0x56).raw(b"aa\0").bytes;
    let Some(Tracepoint::Switch(switch)) =
        Formats::parse(&data.bytes).decode(TracepointKind::SchedSwitch, &raw)
    else {
        panic!()
    };
    assert_eq!((switch.previous_tid, switch.next_tid, switch.preempted), (0x1234, 0x56, false));
    assert_eq!((switch.previous_name, switch.next_name), (&b"aa"[..], &b"b"[..]));
}

proptest! {
    #[test]
    fn damage_after_a_format_leaves_it_readable(
        flips in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
        raw in prop::collection::vec(any::<u8>(), 0..64),
    ) {
        let mut data = tracing_data(&[pio(), x86_exit()]);
        let sound = Formats::parse(&data);
        let second = data.windows(14).position(|bytes| bytes == b"name: kvm_exit").unwrap() - 8;
        let damaged = &mut data[second..];
        flips.iter().for_each(|(at, byte)| damaged[at.index(damaged.len())] = *byte);
        let formats = Formats::parse(&data);
        let decoded: Vec<_> = TracepointKind::ALL.iter().map(|&kind| formats.decode(kind, &raw)).collect();
        prop_assert_eq!(decoded[TracepointKind::KvmPio as usize], sound.decode(TracepointKind::KvmPio, &raw));
    }
}
