//! pKVM input: text as people save it, and Perfetto traces.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use prost::encoding::{bytes, uint64};
use serde_json::{Value, json};

use super::{Sample, pick, pick_each};
use crate::run::{ExpectStatus, ptcorr};

/// Android's form, made up for these tests.
pub(super) const ANDROID: &str = "\
[000]\t   10.000000: hyp_enter  \n\
[001]\t   10.000001: hyp_enter  \n\
[000]\t   10.000003: host_smc id=3288334337 forwarded=0\n\
[000]\t   10.000004: hyp_exit  \n\
[001]\t   10.000020: host_mem_abort esr=0x92000046 addr=0x80001000\n\
[001]\t   10.000021: hyp_exit  \n\
[000]\t   10.000030: hyp_enter  \n\
[000]\t   10.000030: host_hcall id=43 invalid=0\n\
[000]\t   10.000030: hyp_exit  \n\
[000]\t   10.000090: hyp_enter  \n\
[000]\t   10.000099: host_ffa_call ffa_func=0x84000073 a1=0x1 a2=0x2 a3=0x3 a4=4 handled=1 err=-2\n\
[000]\t   10.000100: hyp_exit  \n";

pub(super) const MAINLINE: &str = "\
[002]\t    5.000010: hyp_enter reason=hvc vcpu=0
[002]\t    5.000012: hyp_exit reason=eret_guest vcpu=812
[002]\t    5.000050: hyp_enter reason=guest_exit vcpu=812
[002]\t    5.000053: hyp_exit reason=eret_host vcpu=0
[002]\t    5.000060: hyp_enter reason=smc vcpu=0
CPU:2 [LOST 17 EVENTS]
[002]\t    5.000900: hyp_exit reason=eret_host vcpu=0
";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A protobuf message of one field.
fn field(number: u32, contents: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(number, &contents.to_vec(), &mut message);
    message
}

fn number(field: u32, value: u64) -> Vec<u8> {
    let mut message = Vec::new();
    uint64::encode(field, &value, &mut message);
    message
}

/// A trace of one slice on CPU 3, in the newer `hypervisor` group, with these other fields in its bundle.
fn perfetto_trace(bundle_fields: &[u8]) -> Vec<u8> {
    let event = |time, kind, arguments: &[u8]| field(2, &[number(1, time), field(kind, arguments)].concat());
    let events = [
        event(100, 588, &[]),
        event(110, 4, b"another event"),
        event(120, 582, &number(1, 9)),
        event(130, 584, &[]),
    ];
    field(1, &field(1, &[&events.concat(), &number(1, 3), bundle_fields].concat()))
}

#[test]
fn events_have_their_arguments_and_meanings() {
    let events = Sample::new(ANDROID).events("");
    assert_eq!(events.len(), 12);
    let smc = json!({
        "cpu": 0, "kind": "host_smc", "time_ns": 10_000_003_000_u64,
        "id": "0xc4000001", "forwarded": 0, "meaning": "PSCI_CPU_SUSPEND",
    });
    assert_eq!(events[2], smc);
    assert_eq!(pick(&events[3], "kind duration_ns hyp_enter_reason"), json!(["hyp_exit", 4000, "host_smc"]));
    assert_eq!(events[4]["meaning"], "data abort, translation fault");
    assert_eq!(pick(&events[10], "res_a4 err meaning"), json!(["0x4", -2, "FFA_MEM_SHARE"]));
    let text = Sample::new(ANDROID).command("events").exits(0).stdout;
    assert!(
        text.contains("10.000003000  cpu 0   host_smc id=0xc4000001 forwarded=0  (PSCI_CPU_SUSPEND)\n"),
        "{text}"
    );
}

#[test]
fn stats_go_by_reason_with_the_most_time_first() {
    let sample = Sample::new(ANDROID);
    let stats = sample.stats("");
    assert_eq!(
        pick(&stats, "traced slices slices_per_second in_hypervisor"),
        json!([100_000, 4, 40_000.0, 34_000])
    );
    assert_eq!(
        pick_each(&stats["reasons"], "reason details/0/detail duration/median unresolved"),
        json!([
            ["host_mem_abort", "data abort, translation fault", 20_000, 0],
            ["host_ffa_call", "FFA_MEM_SHARE", 10_000, 0],
            ["host_smc", "PSCI_CPU_SUSPEND", 4000, 0],
            ["host_hcall", "id 43", null, 1],
        ])
    );
    assert_eq!(
        pick(&stats, "longest/0/cpu longest/0/arguments"),
        json!([1, "esr=0x92000046 addr=0x80001000"])
    );
    let text = sample.command("stats --each").exits(0).stdout;
    assert!(
        text.starts_with("in: 34.0 us in the pKVM hypervisor, in 4 slices on 2 CPUs over 100 us\n"),
        "{text}"
    );
    assert_eq!(text.matches("Durations").count(), 4, "{text}");
}

#[test]
fn a_loss_spoils_one_slice_and_is_reported() {
    let sample = Sample::new(MAINLINE);
    let stats = sample.stats("");
    assert_eq!(pick_each(&stats["reasons"], "reason slices"), json!([["guest_exit", 1], ["hvc", 1]]));
    assert_eq!(pick(&stats["faults"], "lost_events unfinished_slices stray_exits"), json!([17, 1, 1]));
    assert_eq!(
        sample.events("")[5],
        json!({"cpu": 2, "kind": "lost", "time_ns": 5_000_060_000_u64, "count": 17})
    );
    assert!(sample.command("events").exits(0).stderr.contains("17 lost events"));
}

#[test]
fn only_the_losses_of_the_hypervisors_buffer_count() {
    // As trace-cmd 3.1.6 prints a main buffer and an instance.
    let report = "\
cpus=2
hypervisor: CPU:0 [2 EVENTS DROPPED]
          crosvm-77    [000]   322.000000: func:                 ip=1
hypervisor:           crosvm-77    [001]   323.000000: hyp_enter:            reason=hvc vcpu=0
            CPU:1 [5 EVENTS DROPPED]
 [1]324.0: exit -99    [001]   323.000001: sched_waking:         pid=1
hypervisor:           crosvm-77    [001]   323.000002: hyp_exit:             reason=eret_host vcpu=0
hypervisor:           crosvm-77    [001]   323.000007: hyp_enter:            reason=hvc vcpu=0
hypervisor: CPU:1 [17 EVENTS DROPPED]
          crosvm-77    [001]   325.000000: hyp_exit:             reason=eret_host vcpu=0
hypervisor: CPU:1 [SUBBUFFER START]
          <idle>-0     [001]   325.000005: hyp_enter:            reason=smc vcpu=812
     other: CPU:1 [100 EVENTS DROPPED]
          <idle>-0     [001]   325.000006: sched_waking:         pid=1
hypervisor:           <idle>-0     [001]   325.000008: hyp_exit:             reason=eret_host vcpu=0
";
    let stats = Sample::new(report).stats("");
    assert_eq!(pick(&stats, "in_hypervisor faults/lost_events unreadable_lines/count"), json!([5000, 19, 0]));
}

#[test]
fn each_cpus_time_adds_up_in_any_window() {
    let stuck = "[003] 5.000020: hyp_exit\n[003] 5.000100: hyp_enter reason=hvc\n";
    let sample = Sample::new([MAINLINE, stuck].concat());
    let times = |options| pick_each(&sample.stats(options)["cpus"], "cpu in_hypervisor outside unknown");
    assert_eq!(sample.stats("")["traced"], 890_000);
    assert_eq!(times(""), json!([[2, 5000, 45_000, 840_000], [3, 0, 80_000, 810_000]]));
    assert_eq!(times("--time 5.000051,5.000052"), json!([[2, 1000, 0, 0]]));
    assert_eq!(times("--time 5.0002,5.0003"), json!([[2, 0, 0, 100_000], [3, 0, 0, 100_000]]));
}

#[test]
fn an_empty_selection_says_what_there_is() {
    for selection in ["--cpu 7", "--vm 1", "--time 5.000051,5.000052"] {
        let notes = Sample::new(MAINLINE).command(&format!("events {selection}")).exits(0).stderr;
        assert!(
            notes.contains("5.000010000 to 5.000900000 on CPUs 2, and name the vCPU threads 812"),
            "{notes}"
        );
    }
}

#[test]
fn info_knows_pkvm_input() {
    let info = Sample::new(MAINLINE).command("info --json").exits(0).json();
    assert_eq!(
        pick(&info, "source first_time_ns cpus vcpus kinds/hyp_enter slices faults/lost_events"),
        json!(["trace-pipe", 5_000_010_000_u64, [2], [812], 3, 2, 17])
    );
    let text = Sample::new(perfetto_trace(&[])).command("info").exits(0).stdout;
    assert!(text.starts_with("in: pKVM hypervisor events in a Perfetto trace\n"), "{text}");
}

#[test]
fn cpus_times_and_vcpus_are_selected() {
    let sample = Sample::new(ANDROID);
    assert_eq!(sample.events("--cpu 1-3").len(), 3);
    assert_eq!(sample.events("--time 3us,20us"), sample.events("--time 10.000003,10.000020"));
    assert_eq!(sample.events("--time 90%-100%").len(), 3);
    assert_eq!(sample.events("--time 10.000003,10.000020").len(), 3);
    assert_eq!(
        pick(&sample.stats("--time ,10.000002"), "traced slices in_hypervisor"),
        json!([2000, 2, 3000])
    );
    assert!(sample.command("stats --time 11,").exits(0).stdout.contains("events run from 10.000000000 to"));
    assert!(sample.command("stats --time 0x1,0x2").exits(1).stderr.contains("in seconds"));
    assert!(sample.command("stats --time 2,1").exits(2).stderr.contains("after the second"));
    assert_eq!(Sample::new(MAINLINE).stats("--vm 812")["slices"], 2);
    assert_eq!(Sample::new(MAINLINE).stats("--vm 813")["slices"], 0);
}

#[test]
fn text_is_read_as_people_save_it() {
    let utf16 =
        |text: &str, encode: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(encode).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", ANDROID.replace('\n', "\r\n"));
    let forms = [
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(ANDROID, u16::to_le_bytes),
        ANDROID.replace('\n', "\r\r\n").into_bytes(),
        ANDROID.replace('\n', "\r").into_bytes(),
        ANDROID.replace('\t', "   ").into_bytes(),
        ANDROID.trim_end().into(),
        ANDROID.to_uppercase().into_bytes(),
        format!("\n# tracer: nop\n#\n\n{ANDROID}\n\n").into_bytes(),
        ANDROID.replace("hyp_enter  \n", "hyp_enter\n[000] 10.0: func ip=0x1\n").into_bytes(),
        gzip(ANDROID.as_bytes()),
    ];
    let expected = Sample::new(ANDROID).stats("");
    for form in forms {
        assert_eq!(Sample::new(&form).stats(""), expected, "{}", form.escape_ascii());
    }
}

#[test]
fn unreadable_lines_are_counted_and_the_first_is_shown() {
    for cut in ["[000]\t   10.0002", "[000]\t   10.000200: hyp_ent", "[000]\t   10.000200: host_hcall id=4"] {
        let sample = Sample::new(format!("# one\r\n\r\n\x1b[31m$ cat\r\n{ANDROID}{cut}"));
        let stats = sample.stats("");
        assert_eq!(
            pick(&stats, "slices unreadable_lines/count unreadable_lines/first/number"),
            json!([4, 2, 3])
        );
        let notes = sample.command("events").exits(0).stderr;
        assert!(
            notes.contains("2 lines could not be read; the first is line 3") && !notes.contains('\x1b'),
            "{notes}"
        );
    }
    let endless = Sample::new(format!("[000] 1.0: hyp_enter{}\n{ANDROID}", " ".repeat(200_000))).stats("");
    assert_eq!(pick(&endless, "slices unreadable_lines/first/problem"), json!([4, "it is too long"]));
}

#[test]
fn standard_input_is_read() {
    let sample = Sample::new(ANDROID);
    let piped = ptcorr().args(["stats", "--json", "-"]).stdin(File::open(&sample.path).unwrap()).exits(0);
    assert_eq!(piped.json(), sample.stats(""));
}

#[test]
fn input_without_events_fails_and_writes_nothing() {
    let no_events = field(1, &field(1, &number(3, 1)));
    for (contents, cause) in [
        (&b"hello\n"[..], "is text with no pKVM events"),
        (&no_events, "is a Perfetto trace with no"),
        (b"\x7fELF\x02\x01", "is not a trace: it has neither"),
    ] {
        let sample = Sample::new(contents);
        let message = sample.command("timeline -o out.pftrace").exits(1).stderr;
        assert!(message.contains(cause), "{message}");
        assert_eq!(fs::read_dir(sample.folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_timeline_replaces_a_file_only_when_asked() {
    let sample = Sample::new(ANDROID);
    let written = Sample::copy_of(&sample.timeline(""));
    assert!(sample.command("timeline -o out.pftrace").exits(1).stderr.contains("--overwrite"));
    assert_eq!(written.stats("")["reasons"], sample.stats("")["reasons"]);
}

#[test]
fn a_timeline_is_streamed() {
    let memory_kib = 6 << 10;
    let slice =
        |second| format!("[0] {second}.0: hyp_enter reason=guest_exit vcpu=1\n[0] {second}.5: hyp_exit\n");
    let sample = Sample::new((0..70_000).map(slice).collect::<String>());
    let script = format!("ulimit -d {memory_kib} && exec \"$0\" timeline in -o out");
    Command::new("sh").args(["-c", &script]).arg(ptcorr().get_program()).current_dir(&sample.folder).exits(0);
    assert!(fs::metadata(sample.folder.path().join("out")).unwrap().len() > memory_kib << 10);
}

#[test]
fn perfetto_packets_may_be_compressed() {
    let trace = perfetto_trace(&[]);
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(&trace).unwrap();
    let zstd = zstd::encode_all(&trace[..], 1).unwrap();
    for form in
        [field(1, &field(50, &zlib.finish().unwrap())), field(1, &field(133, &zstd)), gzip(&trace), trace]
    {
        let events = Value::from(Sample::new(form).events(""));
        let expected =
            json!([[3, "hyp_enter", 100, null], [3, "host_hcall", 120, 9], [3, "hyp_exit", 130, null]]);
        assert_eq!(pick_each(&events, "cpu kind time_ns id"), expected);
    }
}

#[test]
fn a_bundle_tells_of_losses_and_of_its_clock() {
    let events =
        Sample::new(perfetto_trace(&[number(3, 1), number(6, 50), number(7, 5050)].concat())).events("");
    assert_eq!(pick_each(&events[..2].into(), "kind time_ns"), json!([["lost", null], ["hyp_enter", 5100]]));
}

#[test]
fn another_sources_loss_in_a_perfetto_trace_spoils_no_slice() {
    let event = |time, kind| field(2, &[number(1, time), field(kind, &[])].concat());
    let packet =
        |sequence, bundle: &[&[u8]]| field(1, &[field(1, &bundle.concat()), number(10, sequence)].concat());
    let (lost, scheduler) = (number(3, 1), event(105, 4));
    for (between, losses) in [
        (packet(2, &[&lost, &scheduler]), 0),
        (packet(2, &[&lost, &field(4, &[])]), 0),
        (packet(3, &[&lost]), 0),
        (packet(2, &[&lost]), 1),
        (packet(2, &[&lost, &scheduler, &event(106, 478)]), 1),
    ] {
        let trace = [packet(2, &[&event(100, 476)]), between, packet(2, &[&event(110, 477)])].concat();
        assert_eq!(pick(&Sample::new(trace).stats(""), "faults/losses slices"), json!([losses, 1 - losses]));
    }
}

#[test]
fn gzip_does_not_multiply_what_packets_may_unfold_to() {
    let padding = zstd::encode_all(&field(1, &field(900, &vec![0; 16 << 20]))[..], 1).unwrap();
    let packet = field(1, &[field(133, &padding), field(900, &[0; 20 << 10])].concat());
    let message = Sample::new(gzip(&packet.repeat(40))).command("stats").exits(1).stderr;
    assert!(message.contains("decompresses to more than"), "{message}");
}

#[test]
fn a_cut_perfetto_trace_gives_its_whole_packets() {
    let trace = perfetto_trace(&[]);
    let stats = Sample::new([&trace, &trace[..trace.len() - 3]].concat()).stats("");
    assert_eq!(stats["slices"], 1);
    assert!(stats["notes"][0].as_str().unwrap().ends_with(&format!("at offset {:#x}", trace.len())));
}

#[test]
fn a_hostile_perfetto_trace_is_refused_with_the_place() {
    let compressed = |bytes: &[u8]| field(1, &field(133, bytes));
    let megabyte = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap();
    let nested = zstd::encode_all(&compressed(&megabyte)[..], 1).unwrap();
    let good = perfetto_trace(&[]).repeat(3);
    for (bad, cause) in [
        (compressed(&megabyte.repeat(4096)), "decompresses to more than"),
        (compressed(&nested), "compressed twice"),
        (b"\x0a\xff\xff\xff\xff\xff\x7f".to_vec(), "larger than the limit"),
        (field(1, b"\x0f"), "not valid protobuf"),
        (b"junk".to_vec(), "no packet starts there"),
    ] {
        let message = Sample::new([&good[..], &bad].concat()).command("stats").exits(1).stderr;
        assert!(
            message.contains(cause) && message.contains(&format!("offset {:#x}", good.len())),
            "{message}"
        );
    }
}
