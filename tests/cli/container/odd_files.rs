//! Files as people save them, and input at the limits under a cap on memory.

use ptcorr_tests::outside::tool;
use ptcorr_tests::perf_writer::{Compression, Layout, Origin, PtSetup, PtWriter};
use serde_json::json;

use super::trace::{OFFSET, recording, trace};
use super::{Sandbox, assert_says};
use crate::run::ExpectStatus;

const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
const READERS: [&str; 4] = ["info", "correlate", "events", "dump"];

fn tsc(value: u64) -> [u8; 8] {
    (value << 8 | 0x19).to_le_bytes()
}

fn sound_recording() -> Vec<u8> {
    recording(Layout::default(), &PtSetup::default(), 10, OFFSET)
}

#[test]
fn archives_and_compressed_files_are_named_for_what_they_are() {
    let sandbox = Sandbox::with_input(&sound_recording());
    for (program, script, phrase) in [
        ("tar", "tar cf saved in", "saved is a tar archive"),
        ("gzip", "gzip < in > saved", "compressed with gzip"),
        ("xz", "xz < in > saved", "compressed with xz"),
    ] {
        if tool(program).is_some() {
            sandbox.shell(script).exits(0);
            for command in READERS {
                assert_says(&sandbox.ptcorr(&format!("{command} saved")).exits(1).stderr, phrase);
            }
        }
    }
    sandbox.write("saved", &[&b"\x17\x08\x44tracing6\0"[..], &trace(0, 2, OFFSET)].concat());
    assert_says(&sandbox.ptcorr("correlate saved").exits(1).stderr, "a trace.dat");
}

#[test]
fn a_raw_stream_whose_psbs_have_no_end_is_listed() {
    let period = [&PSB[..], &tsc(1 << 40), &[0x54; 20], b"\x02\xf3"].concat();
    let text = Sandbox::with_input(&period.repeat(3)).ptcorr("dump in").exits(0).stdout;
    assert_eq!(text.matches(" TNT ").count(), 60, "{text}");
}

#[test]
fn each_command_names_a_missing_psb() {
    let mut writer = PtWriter::new(Layout::default(), &PtSetup { snapshot: true, ..PtSetup::default() });
    writer.auxtrace(0, 0, &[&[0x54; 200][..], &tsc(0x77_7000), &[0x54; 200]].concat(), 1 << 40);
    let sandbox = Sandbox::with_input(&writer.finish());
    for command in READERS {
        let done = sandbox.ptcorr(&format!("{command} in")).exits(0);
        let text = done.stdout + &done.stderr;
        assert!(
            text.contains("PSB") && !text.contains("no guest ran") && !text.contains("holds no guest"),
            "{text}"
        );
    }
    assert_eq!(sandbox.ptcorr("info in --json").exits(0).json()["guest_time"]["verdict"], "unreadable");
}

#[test]
fn a_cpu_that_cannot_trace_in_vmx_operation_is_named_as_the_cause() {
    const PARTIAL: u64 = 4;
    let setup = PtSetup::default();
    let mut writer = PtWriter::new(Layout::default(), &setup);
    writer.writer.aux(0, 0, PARTIAL, &Origin { id: setup.events()[0].ids[0], ..Origin::default() });
    assert_says(
        &Sandbox::with_input(&writer.finish()).ptcorr("correlate in").exits(1).stderr,
        "VMX operation",
    );
}

#[test]
fn the_main_file_of_a_threads_folder_is_not_shown_as_the_whole() {
    let layout = Layout { folder_version: Some(1), ..Layout::default() };
    let sandbox = Sandbox::with_input(&recording(layout, &PtSetup::default(), 10, OFFSET));
    for command in ["info", "correlate"] {
        assert_says(&sandbox.ptcorr(&format!("{command} in")).exits(0).stdout, "only the main file");
    }
}

#[test]
fn a_thread_that_is_followed_names_its_process() {
    let setup = PtSetup { per_thread: true, ..PtSetup::default() };
    let mut writer = PtWriter::new(Layout::default(), &setup);
    writer.comm(4200, PtSetup::FIRST_TID, "CPU 0/KVM");
    writer.auxtrace(0, 0, &trace(0, 10, OFFSET), super::trace::tsc_after(10_010));
    let report = Sandbox::with_input(&writer.finish()).ptcorr("correlate in --json").exits(0).json();
    assert_eq!(report["vms"][0]["pid"], json!(4200));
}

#[test]
fn a_printed_next_step_names_its_files_and_writes_none_that_exists() {
    let sandbox = Sandbox::with_input(&sound_recording());
    sandbox.write("vm1.data", b"the user's");
    for name in ["my run.data", "it's $(cafe\u{301}).data", "vm1-2.data"] {
        let report = sandbox.ptcorr("correlate in --json -o").arg(name).exits(0).json();
        assert_eq!(report["output"], name);
        let step = report["next_steps"][0].as_str().unwrap();
        let words = sandbox.shell(&format!("printf '%s\\n' {step}")).exits(0).stdout;
        let words: Vec<&str> = words.lines().collect();
        assert!(words[2..4] == ["-i", name] && !sandbox.path(words[6]).exists(), "{words:?}");
    }
}

#[test]
fn every_command_that_reads_a_recording_takes_it_as_perf_does() {
    let sandbox = Sandbox::with_input(&sound_recording());
    for command in ["correlate", "info", "dump", "events", "stats"] {
        let [plain, named] =
            ["in", "-i in"].map(|input| sandbox.ptcorr(&format!("{command} {input}")).exits(0));
        assert_eq!(plain.stdout, named.stdout);
    }
    for command in ["extract -o a", "timeline -o b", "convert -o c", "flow", "undo"] {
        assert_says(&sandbox.ptcorr(&format!("{command} -i absent")).exits(1).stderr, "absent");
    }
}

#[test]
fn stamps_that_need_more_memory_than_the_process_may_have_are_refused() {
    let periods = (0..1_500_000).map(|index| [&tsc((1 << 40) + index * 100)[..], &[0x54; 4]].concat());
    let stream: Vec<u8> = [[&PSB[..], b"\x02\x23"].concat()].into_iter().chain(periods).flatten().collect();
    let capped = "ulimit -d 50000; $PTCORR correlate in --threads 1";
    assert_says(&Sandbox::with_input(&stream).shell(capped).exits(1).stderr, "needs more memory");
}

#[test]
fn buffers_that_unfold_from_a_small_file_are_refused_under_a_cap() {
    let layout = Layout { compression: Compression::Type81, compress_everything: true, ..Layout::default() };
    let mut writer = PtWriter::new(layout, &PtSetup::default());
    (0..400_000).for_each(|_| _ = writer.auxtrace(0, 0, &[0x54; 8], 1000));
    let capped = "ulimit -d 50000; $PTCORR info in";
    assert_says(&Sandbox::with_input(&writer.finish()).shell(capped).exits(1).stderr, "needs more memory");
}
