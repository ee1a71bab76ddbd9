//! The instruction decoder beside libipt's block decoder, on one thread, each with a cold cache.
//!
//! Arguments name the workloads to run: `manual`, `calm`, `troubled` or `user`. The default is all.

mod libipt;
#[cfg(target_arch = "x86_64")]
mod stepped;
mod workload;

use std::fs::File;
use std::hint::black_box;
use std::time::Duration;

use libipt::Libipt;
use memmap2::{Mmap, MmapOptions};
use ptcorr_core::flow::{
    Cache, CodeSection, CodeSections, Detail, FlowConfig, FlowDecoder, FlowRecord, Space,
};
use ptcorr_core::stream::Side;
use workload::{Segment, Workload};

const ROUNDS: usize = 11;
const CACHE_WORDS: usize = (4 << 20) / 8;

/// The time to load the code, and the time to decode.
type Lap = [Duration; 2];

fn main() {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if names.is_empty() {
        names = ["manual", "calm", "troubled", "user"].map(String::from).into();
    }
    for name in names {
        match name.as_str() {
            #[cfg(target_arch = "x86_64")]
            "user" => race(&stepped::workload()),
            _ => Workload::of_kvm(&name).iter().for_each(race),
        }
    }
}

/// Rows take turns, so that noise hits all alike.
fn race(workload: &Workload) {
    let rows: [(&str, &dyn Fn() -> Lap); 5] = [
        ("libipt, counting", &|| libipt(workload, false)),
        ("libipt, each branch with its time", &|| libipt(workload, true)),
        ("ptcorr, counting", &|| ptcorr(workload, Detail::Counts)),
        ("ptcorr, calls with their times", &|| ptcorr(workload, Detail::Calls)),
        ("ptcorr, each branch with its time", &|| ptcorr(workload, Detail::Branches)),
    ];
    let laps: Vec<[Lap; 5]> = (0..ROUNDS).map(|_| rows.map(|(_, run)| run())).collect();
    let median = |row: usize, phase: usize| {
        let mut times: Vec<Duration> = laps.iter().map(|round| round[row][phase]).collect();
        times.sort();
        times[ROUNDS / 2].as_secs_f64()
    };
    let (bytes, millions) = (workload.streams.concat().len() as f64, workload.instructions as f64 / 1e6);
    println!(
        "\n|{}: {:.1} MB, {millions:.1} M instructions|Loading, ms|Decoding, ms|M/s|Speed|",
        workload.name,
        bytes / 1e6
    );
    println!("|-|-:|-:|-:|-:|");
    for (row, (name, _)) in rows.iter().enumerate() {
        let (loading, decoding) = (median(row, 0), median(row, 1));
        let (rate, speed) = (millions / decoding, median(0, 1) / decoding);
        println!("|{name}|{:.2}|{:.1}|{rate:.0}|{speed:.1}|", loading * 1e3, decoding * 1e3);
    }
}

/// The thread's own time, which other work on the machine disturbs least.
fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it only fills in the local.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let start = now();
    (work(), now() - start)
}

fn libipt(workload: &Workload, branches: bool) -> Lap {
    let (mut peer, loading) = timed(|| Libipt::load(&workload.segments));
    let (count, decoding) = timed(|| {
        workload.streams.iter().map(|trace| peer.count(trace, &workload.timing, branches)).sum::<u64>()
    });
    // It misses a few at each return to user mode under page table isolation.
    assert!(count.abs_diff(workload.instructions) < workload.instructions / 100, "libipt counts {count}");
    [loading, decoding]
}

fn map(segment: &Segment) -> Mmap {
    let file = File::open(&segment.file).expect("the code's file");
    // SAFETY: nothing changes these files while the benchmark runs.
    unsafe { MmapOptions::new().offset(segment.offset).len(segment.size as usize).map(&file) }
        .expect("a mapping")
}

fn ptcorr(workload: &Workload, detail: Detail) -> Lap {
    let (maps, loading) = timed(|| workload.segments.iter().map(map).collect::<Vec<_>>());
    let section = |(segment, map): (&Segment, _)| {
        let side = Some(if segment.in_guest { Side::Guest } else { Side::Host });
        CodeSection { space: Space { side, ..Space::default() }, ..CodeSection::new(segment.address, map) }
    };
    let sections: Vec<_> =
        workload.segments.iter().zip(maps.iter().map(|map| &map[..])).map(section).collect();
    let mut config = FlowConfig::default();
    (config.timing, config.detail, config.is_correlated) = (workload.timing, detail, true);
    let (count, decoding) = timed(|| {
        let (mut storage, mut records) = (vec![0; CACHE_WORDS], [FlowRecord::EMPTY; 256]);
        let mut cache = Cache::new(&mut storage);
        let decode = |trace: &Vec<u8>| {
            let (mut decoder, mut input, mut count) =
                (FlowDecoder::new(config), trace.as_slice(), records.len());
            while count == records.len() {
                count = decoder.decode(&mut input, &mut CodeSections(&sections), &mut cache, &mut records);
                black_box(&records[..count]);
            }
            let counts = decoder.counts();
            assert_eq!(counts.gaps, 0);
            counts.host + counts.guest
        };
        workload.streams.iter().map(decode).sum::<u64>()
    });
    assert_eq!(count, workload.instructions);
    [loading, decoding]
}
