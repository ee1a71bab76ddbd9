//! The perf command.

use std::ffi::OsString;
use std::path::Path;

use ptcorr_core::tracepoint::TracepointKind;

use super::checks::{Abilities, Wishes};
use super::system::System;

/// The rings of all CPUs are pinned, so they take at most this fraction of the available memory.
const MEMORY_DIVISOR: u64 = 16;
/// A kernel's trace of some tens of milliseconds, which is how late a busy host may run perf.
const TRACE_RING_KIB: u64 = 16 << 10;
/// The records of some 15,000 exits.
const RECORD_RING_KIB: u64 = 4 << 10;
/// perf's own default for records, and above its default for an unprivileged user's trace.
const SMALLEST_RING_KIB: u64 = 512;

pub(super) struct Plan {
    pub(super) kcore: bool,
    pids: Option<String>,
    pt_event: Option<String>,
    snapshot: bool,
    tracepoints: Vec<TracepointKind>,
    /// What `-m` takes.
    rings: Option<String>,
}

impl Plan {
    /// Where nothing can be recorded, it is the least that would be.
    pub(super) fn new(abilities: &Abilities, wishes: &Wishes<'_>, system: &System) -> Self {
        let mut tracepoints = abilities.tracepoints.clone();
        let pt_event = abilities.pmu.as_ref().map(|pmu| pmu.event(wishes.user, tracepoints.is_empty()));
        if pt_event.is_none() && tracepoints.is_empty() {
            tracepoints = vec![TracepointKind::KvmEntry, TracepointKind::KvmExit];
        }
        let pids: Vec<_> = wishes.pids.iter().map(u32::to_string).collect();
        Self {
            kcore: abilities.kcore,
            pids: (!pids.is_empty()).then(|| pids.join(",")),
            snapshot: wishes.snapshot && pt_event.is_some(),
            rings: abilities.large_rings.then(|| ring_sizes(system, pt_event.is_some())),
            pt_event,
            tracepoints,
        }
    }

    pub(super) fn has_pt(&self) -> bool {
        self.pt_event.is_some()
    }

    pub(super) fn takes_snapshots(&self) -> bool {
        self.snapshot
    }

    pub(super) fn arguments(&self, output: &Path, command: &[OsString]) -> Vec<OsString> {
        let mut words = vec!["record"];
        words.extend(self.pids.as_deref().map_or_else(|| vec!["-a"], |pids| vec!["-p", pids]));
        words.extend(self.kcore.then_some("--kcore"));
        // `e` adds one at the end.
        words.extend(self.snapshot.then_some("--snapshot=e"));
        words.extend(self.rings.iter().flat_map(|rings| ["-m", rings]));
        // With PT, perf records switches unasked, and on all CPUs even for -p.
        words.extend(
            self.pt_event.as_deref().map_or_else(|| vec!["--switch-events"], |event| vec!["-e", event]),
        );
        words.extend(
            self.tracepoints.iter().flat_map(|kind| ["-e", kind.name().to_str().unwrap_or_default()]),
        );
        let mut arguments: Vec<OsString> = words.into_iter().map(OsString::from).collect();
        arguments.extend(["-o".into(), output.into()]);
        arguments.extend((!command.is_empty()).then(|| "--".into()));
        arguments.extend_from_slice(command);
        arguments
    }

    /// Such as `PT and tracepoints on all CPUs`.
    pub(super) fn summary(&self) -> String {
        let pt = match self.snapshot {
            true => format!("snapshots of PT (take one with `kill -USR2 {}`)", std::process::id()),
            false => "PT".to_owned(),
        };
        let what = match (self.has_pt(), self.tracepoints.is_empty()) {
            (true, true) => pt,
            (true, false) => format!("{pt} and tracepoints"),
            (false, _) => "tracepoints".to_owned(),
        };
        self.pids
            .as_ref()
            .map_or_else(|| format!("{what} on all CPUs"), |pids| format!("{what} of pid {pids}"))
    }
}

/// Each ring is a power of two, and all are halved until they fit.
fn ring_sizes(system: &System, has_pt: bool) -> String {
    let kib_per_cpu = system.available_bytes().unwrap_or(0) / 1024 / MEMORY_DIVISOR / system.cpu_count();
    let mut rings = vec![RECORD_RING_KIB];
    rings.extend(has_pt.then_some(TRACE_RING_KIB));
    while rings.iter().sum::<u64>() > kib_per_cpu && rings.iter().any(|kib| *kib > SMALLEST_RING_KIB) {
        rings.iter_mut().for_each(|kib| *kib = (*kib / 2).max(SMALLEST_RING_KIB));
    }
    let text =
        |kib: &u64| if kib.is_multiple_of(1024) { format!("{}M", kib / 1024) } else { format!("{kib}K") };
    rings.iter().map(text).collect::<Vec<_>>().join(",")
}
