//! What the real `trace-cmd report` prints, in each of its forms, for a constructed trace.dat.

use std::fs;
use std::path::Path;
use std::process::Command;

use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::Fields;
use ptcorr_tests::sim::tracing_data::{Format, tracing_data};
use serde_json::{Value, json};

use crate::run::{ExpectStatus, ptcorr};

const PAGE: usize = 4096;
const START_NS: u64 = 323_000_000_000;
/// Flags in a page's length: events were lost before it, and their count follows its own.
const LOSS_WITH_COUNT: u64 = 3 << 30;
const BUFFER_OPTION: u16 = 3;
const CLOCK_OPTION: u16 = 4;
const BOOT: Option<&str> = Some("local [boot]");
/// The second task's name spells a CPU, a time and an event.
const TASKS: &str = "77 crosvm\n99 [1]324.0: exit \n";

struct Page {
    lost: u64,
    /// Microseconds from the start, and the raw event.
    events: Vec<(u64, Vec<u8>)>,
}

impl Page {
    fn bytes(&self) -> Vec<u8> {
        let (mut data, mut before) = (Fields::new(false), self.events[0].0);
        for (time_us, raw) in &self.events {
            let (delta, words) = (1000 * (time_us - before) as u32, raw.len().div_ceil(4));
            data = data.u32(delta << 5 | words as u32).raw(raw).raw(&[0; 3][..4 * words - raw.len()]);
            before = *time_us;
        }
        let length = data.bytes.len() as u64 | if self.lost > 0 { LOSS_WITH_COUNT } else { 0 };
        let head = Fields::new(false).u64(START_NS + 1000 * self.events[0].0).u64(length);
        let mut page = head.raw(&data.bytes).u64(self.lost).bytes;
        page.resize(PAGE, 0);
        page
    }
}

/// Adds a buffer in which CPU 0 is empty and CPU 1 has these pages.
fn with_buffer(file: Fields, pages: &[Page], clock: Option<&str>) -> Fields {
    let start = (file.bytes.len() + PAGE).next_multiple_of(PAGE);
    let mut file = file.raw(b"flyrecord\0").words(&[start, 0, start, PAGE * pages.len()].map(|it| it as u64));
    if let Some(clock) = clock {
        file = file.u64(clock.len() as u64).raw(clock.as_bytes());
    }
    file.bytes.resize(start, 0);
    pages.iter().fold(file, |file, page| file.raw(&page.bytes()))
}

/// The hypervisor's buffer has slices of 2 and 3 us, and between them one that a loss of 17 events spoils. The main
/// buffer loses 5 events in the middle of the first slice.
fn trace_dat(clock: Option<&str>, flags: u64, preempt_count: u64) -> Vec<u8> {
    let formats = [
        Format::new("hypervisor:hyp_enter", 1, &["u32 vcpu"]),
        Format::new("hypervisor:hyp_exit", 2, &["u32 vcpu"]),
        Format::new("hypervisor:host_hcall", 3, &["u32 id", "u8 invalid"]),
        Format::new("sched:sched_kthread_stop_ret", 4, &["int ret"]),
    ];
    let values = [("common_flags", flags), ("common_preempt_count", preempt_count), ("id", 43)];
    let [enter, exit, call, _] = formats.each_ref().map(|it| move |time| (time, it.raw(77, &values)));
    let main = [Page { lost: 5, events: vec![(11, formats[3].raw(99, &values))] }];
    let hypervisor = [
        Page { lost: 0, events: vec![enter(10), call(11), exit(12), enter(17)] },
        Page { lost: 17, events: vec![exit(2000), enter(2005), exit(2008)] },
    ];

    // perf's tracing data is a trace.dat's header, but for the version and the tasks at its end.
    let shared = tracing_data(&formats);
    let shared = shared.strip_prefix(b"\x17\x08\x44tracing0.").unwrap().strip_suffix(&[0; 8]).unwrap();
    let head = |instance_at: usize| {
        let file = Fields::new(false).raw(b"\x17\x08\x44tracing").raw(shared);
        let mut file = file.u64(TASKS.len() as u64).raw(TASKS.as_bytes()).u32(2).raw(b"options  \0");
        if clock.is_some() {
            file = file.u16(CLOCK_OPTION).u32(0);
        }
        let file = file.u16(BUFFER_OPTION).u32(19).u64(instance_at as u64).raw(b"hypervisor\0");
        with_buffer(file.u16(0), &main, clock)
    };
    with_buffer(head(head(0).bytes.len()), &hypervisor, clock).bytes
}

/// The figures that `stats` gives for one form of report, or else its message.
fn stats_of_report(trace_cmd: &Path, trace_dat: &[u8], form: &str) -> Result<Value, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("trace.dat"), trace_dat).unwrap();
    let mut report = Command::new(trace_cmd);
    let text = report.arg("report").args(form.split_whitespace()).current_dir(&folder).exits(0).stdout;
    fs::write(folder.path().join("report"), text).unwrap();
    let output = ptcorr().args(["stats", "--json", "report"]).current_dir(&folder).output().unwrap();
    let stats: Value =
        serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr))?;
    let keys = ["/slices", "/in_hypervisor", "/traced", "/faults/lost_events", "/unreadable_lines/count"];
    Ok(json!(keys.map(|key| stats.pointer(key))))
}

#[test]
fn every_form_of_report_gives_the_same_slices() {
    let Some(trace_cmd) = outside::tool("trace-cmd") else { return };
    let forms =
        "|-t|-l|-R|-l -t|-l -R|-N -w|--ts-diff|-l --ts-diff|--raw-ts|--ts2secs 1000000000|--boundary|--debug";
    for (clock, flags, preempt_count) in [(None, 0x0d, 0x12), (Some("[local] boot"), 1, 1), (BOOT, 0, 1)] {
        let file = trace_dat(clock, flags, preempt_count);
        for form in forms.split('|') {
            let expected = json!([2, 5000, 1_998_000, 17, 0]);
            assert_eq!(stats_of_report(&trace_cmd, &file, form), Ok(expected), "{clock:?} {form}");
        }
    }
}

#[test]
fn a_time_that_the_report_garbles_is_not_guessed() {
    let Some(trace_cmd) = outside::tool("trace-cmd") else { return };
    let file = trace_dat(BOOT, 0x0d, 0x12);
    for form in ["-l", "-l -R"] {
        let message = stats_of_report(&trace_cmd, &file, form).unwrap_err();
        assert!(message.contains("report without -l"), "{message}");
    }
    // It aligns to the main buffer, whose first event comes after the hypervisor's.
    assert_eq!(stats_of_report(&trace_cmd, &file, "--align-ts"), Ok(json!([1, 3000, 1_997_000, 17, 1])));
}
