//! What real KVM and perf recorded, beside `perf script`.

use std::fs;
use std::process::Command;

use ptcorr_core::perf_data::File;
use ptcorr_core::tracepoint::{AccessKind, Formats, Tracepoint};
use ptcorr_tests::outside;

/// The start of what `perf script` prints for it.
fn as_perf_prints(tracepoint: Tracepoint<'_>) -> Option<String> {
    Some(match tracepoint {
        Tracepoint::Entry(entry) => format!("vcpu {}, rip {:#x}", entry.vcpu_id?, entry.ip?),
        Tracepoint::Exit(exit) => {
            let (vcpu, reason, ip, info1) = (exit.vcpu_id?, exit.reason?, exit.ip?, exit.qualification?);
            format!("vcpu {vcpu} reason {reason} rip {ip:#x} info1 {info1:#018x}")
        }
        Tracepoint::Access(access) => {
            let direction = if access.write { "write" } else { "read" };
            match access.kind {
                AccessKind::Port => format!("pio_{direction} at {:#x} ", access.address),
                AccessKind::Msr => format!("msr_{direction} {:x} ", access.address),
                _ => "mmio".to_owned(),
            }
        }
        _ => return None,
    })
}

#[test]
fn every_sample_reads_as_perf_prints_it() {
    let Some((path, perf)) = outside::kvm_emulated("kvm-stat").zip(outside::tool("perf")) else { return };
    let bytes = fs::read(&path).unwrap();
    let file = File::parse(&bytes).unwrap();
    let formats = Formats::of(&file);
    assert_eq!(formats.problems().count(), 0);
    let mut ours = Vec::new();
    for record in file.records().map(Result::unwrap) {
        let Some((_, event)) = file.event_of(&record) else { continue };
        if let Some(tracepoint) = formats.decode_record(&record, &event.attr) {
            ours.push((record.sample_id(&event.attr).time, as_perf_prints(tracepoint).unwrap()));
        }
    }
    ours.sort_by_key(|(time, _)| *time);

    let printed =
        Command::new(perf).args(["script", "-f", "-F", "trace", "-i"]).arg(path).output().unwrap().stdout;
    let printed = String::from_utf8(printed).unwrap();
    assert!(ours.len() > 1000);
    assert_eq!(printed.lines().count(), ours.len());
    for (line, (_, start)) in printed.lines().zip(ours) {
        assert!(line.trim_start().starts_with(&start), "{line} / {start}");
    }
}
