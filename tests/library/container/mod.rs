//! The perf.data reader, from Rust and from C.

mod c_api;
mod damage;
mod forms;
mod samples;

use ptcorr_core::perf_data::{Body, File};
use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};

/// Each uncompressed form: core leaves zstd to its caller.
fn layouts() -> impl Iterator<Item = Layout> {
    (0..8).map(|bits| Layout {
        big_endian: bits & 1 != 0,
        narrow: bits & 2 != 0,
        pipe: bits & 4 != 0,
        ..Layout::default()
    })
}

/// A recording with one of each record that matters, and the file offsets of its three pieces of trace.
fn small_recording(layout: Layout) -> (Vec<u8>, [usize; 3]) {
    let filter = "filter main @ /bin/true".to_owned();
    let setup =
        PtSetup { cpus: 4, aux_sample: true, cyc: true, exclude_user: true, filter, ..PtSetup::default() };
    let mut writer = PtWriter::new(layout, &setup);
    writer.comm(10, 11, "CPU 0/KVM");
    writer.itrace_start(3, 2400);
    writer.switch(3, 4800, (1, 2), (10, 11));
    let offsets = [
        writer.trace(3, 0, b"first", 7200),
        writer.trace(1, 64, b"second!!", 9600),
        writer.aux_sample(2, b"sampled!", 12_000),
    ];
    (writer.finish(), offsets.map(Option::unwrap))
}

fn bodies<'a>(file: &File<'a>) -> impl Iterator<Item = Body<'a>> {
    file.records().map(|record| record.unwrap().body().unwrap())
}
