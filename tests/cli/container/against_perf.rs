//! Real perf as the writer of what we read, and as the reader of what the tests write.

use std::collections::BTreeSet;

use ptcorr_tests::outside;
use ptcorr_tests::perf_writer::{Compression, Layout, PtSetup, PtWriter};

use super::Sandbox;
use crate::run::ExpectStatus;

const BUSY: &str = "sh -c 'i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done'";

/// Each sample of `dump --records`, in the words and order of `perf script`.
fn our_samples(listing: &str) -> BTreeSet<String> {
    let listing = listing.replace("\n    regs_", " regs_");
    let samples = listing.lines().filter(|line| line.contains(" SAMPLE "));
    let samples = samples.map(|line| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let field = |name| words.iter().find_map(|word| word.strip_prefix(name)).unwrap();
        let registers = |title| {
            let after = words.iter().skip_while(move |word| **word != title).skip(1);
            after.take_while(|word| !word.ends_with(':')).copied().filter(|word| *word != "ABI:0")
        };
        let (cpu, time) = (format!("[{:0>3}]", words[1]), format!("{}:", words[2]));
        let head = [words[3], &cpu, &time, field("period="), field("addr=0x"), field("ip=0x")];
        head.into_iter()
            .chain(registers("regs_intr:"))
            .chain(registers("regs_user:"))
            .collect::<Vec<_>>()
            .join(" ")
    });
    samples.collect()
}

#[test]
fn samples_agree_with_perf_script() {
    if outside::tool("perf").is_none() {
        return;
    }
    let record = "perf record -q -N -e cpu-clock -F 4000 -P -d --sample-cpu --intr-regs --user-regs";
    for output in ["-o in", "-z -o in", "-z -o - >in", "--threads -z -o in"] {
        let sandbox = Sandbox::new();
        if !sandbox.shell(&format!("{record} {output} -- {BUSY}")).output().unwrap().status.success() {
            outside::skip(&format!("the kernel does not allow perf record {output}"));
            continue;
        }
        let script = "perf script -i in --ns -F pid,tid,cpu,time,period,addr,ip,iregs,uregs";
        let theirs = sandbox.shell(script).exits(0).stdout;
        let theirs: BTreeSet<_> =
            theirs.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let listing = sandbox.ptcorr("dump --records in").exits(0).stdout;
        assert!(theirs.len() > 10, "{output}: {theirs:?}");
        assert_eq!(our_samples(&listing), theirs, "{output}");
    }
}

#[test]
fn perf_reads_what_the_test_writer_writes() {
    if outside::tool("perf").is_none() {
        return;
    }
    let plain = Layout::default();
    for layout in [
        plain,
        Layout { pipe: true, ..plain },
        Layout { big_endian: true, ..plain },
        Layout { big_endian: true, narrow: true, ..plain },
        Layout { compression: Compression::Type81, ..plain },
        Layout { attr_size: 96, ..plain },
    ] {
        let mut writer = PtWriter::new(layout, &PtSetup { cpus: 2, ..PtSetup::default() });
        writer.comm(10, 11, "CPU 0/KVM");
        writer.switch(1, 4800, (1, 2), (10, 11));
        writer.trace(1, 0, b"\x19\x34\x12\0\0\0\0\0\x02\x23", 7200);
        let sandbox = Sandbox::with_input(&writer.finish());
        // perf 6.1 reads AUX trace in pipe form only from a true pipe.
        let script = if layout.pipe { "cat in | perf report -D -i -" } else { "perf report -D -i in" };
        let dump = sandbox.shell(script).exits(0).stdout;
        let trace = "PERF_RECORD_AUXTRACE size: 0x10  offset: 0  ref: 0x1c20  idx: 1  tid: -1  cpu: 1";
        for phrase in
            ["PERF_RECORD_COMM: CPU 0/KVM:10/11", "PERF_RECORD_AUX offset: 0 size: 0xa", trace, "TSC 0x1234"]
        {
            assert!(dump.contains(phrase), "{layout:?}: no {phrase:?}");
        }
    }
}
