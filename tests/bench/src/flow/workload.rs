//! Traces with their code.

use std::fs;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment};
use ptcorr_core::clock::Timing;
use ptcorr_hosted::correlation::Options;
use ptcorr_tests::outside;

/// Code in a file.
pub struct Segment {
    pub file: PathBuf,
    pub offset: u64,
    pub size: u64,
    pub address: u64,
    pub in_guest: bool,
}

pub struct Workload {
    pub name: String,
    /// Each CPU's trace, in host time.
    pub streams: Vec<Vec<u8>>,
    pub timing: Timing,
    /// No two guests' overlap, so they need no VMCS.
    pub segments: Vec<Segment>,
    /// How many truly ran.
    pub instructions: u64,
}

impl Workload {
    /// One of the recordings that real KVM and perf made on an emulated CPU, if they are there.
    pub fn of_kvm(name: &str) -> Option<Self> {
        let folder = outside::kvm_emulated(name)?;
        let input = ptcorr_hosted::open(&folder).expect("a recording");
        let correlated = input.correlate(&Options::default()).expect("a recording with host time");
        let stream = |queue| {
            let copy = |part: ptcorr_core::recording::Part<'_>| {
                correlated.copy(&part, &mut vec![0; part.bytes.len()]).to_vec()
            };
            correlated.parts_of(queue).flat_map(copy).collect()
        };
        let truth = fs::read_to_string(folder.with_extension("truth")).expect("the emulator's log");
        let counts = truth.lines().filter_map(|line| line.strip_prefix("insns "));
        let kcores = [("kcore_dir", false), ("../guests/web", true), ("../guests/db", true)];
        let segments = kcores.map(|(name, in_guest)| segments_of(&folder.join(name).join("kcore"), in_guest));
        Some(Self {
            name: name.into(),
            streams: correlated.recording.queues.iter().map(stream).collect(),
            timing: correlated.recording.config.timing,
            segments: segments.into_iter().flatten().collect(),
            instructions: counts.flat_map(|line| line.split(' ').skip(1)).flat_map(str::parse::<u64>).sum(),
        })
    }
}

fn segments_of(file: &Path, in_guest: bool) -> Vec<Segment> {
    let bytes = fs::read(file).expect("a kcore");
    let elf = object::File::parse(&*bytes).expect("an ELF file");
    let segment = |segment: object::Segment<'_, '_>| {
        let (offset, size) = segment.file_range();
        Segment { file: file.into(), offset, size, address: segment.address(), in_guest }
    };
    elf.segments().map(segment).collect()
}
