//! A VM whose offset changes in mid-trace, and a few pKVM events.

use std::path::Path;
use std::{fs, io, iter};

use ptcorr_core::vmx::{Event, Kind, Tracker};
use ptcorr_tests::sim::{CpuTrace, Owner, Scenario, Simulation};

use crate::c_text;

/// Time, kind and arguments. The first exit has no enter, so it makes no slice.
const PKVM_EVENTS: [(u64, &str, &str); 9] = [
    (900, "HYP_EXIT", "0"),
    (1000, "HYP_ENTER", "0"),
    (1100, "HOST_SMC", "0xc4000003, 1"),
    (1750, "HYP_EXIT", "0"),
    (5000, "HYP_ENTER", "0"),
    (5200, "HOST_MEM_ABORT", "0x92000046, 0x80042000"),
    (7400, "HYP_EXIT", "0"),
    (9000, "HYP_ENTER", "0"),
    (9300, "HYP_EXIT", "0"),
];

const PKVM_SLICES: &str = "\
hyp start_ns=1000 duration_ns=750 host_smc id=0xc4000003 forwarded=0x1 PSCI_CPU_ON
hyp start_ns=5000 duration_ns=2400 host_mem_abort esr=0x92000046 addr=0x80042000 data abort
hyp start_ns=9000 duration_ns=300
";

/// The transitions that the true bytes show, checked against those that the simulator made.
pub(crate) fn true_transitions(scenario: &Scenario, cpu: &CpuTrace) -> Vec<Event> {
    let (mut tracker, mut rest) = (Tracker::new(scenario.config().timing), &cpu.corrected[..]);
    let events: Vec<Event> = iter::from_fn(|| tracker.next_event(&mut rest))
        .filter(|event| matches!(event.kind, Kind::Entry | Kind::Exit))
        .collect();
    assert_eq!(events.len(), cpu.transitions.len());
    for (event, truth) in events.iter().zip(&cpu.transitions) {
        assert_eq!((event.kind == Kind::Entry, event.vmcs), (truth.entry, Some(truth.vmcs)));
        assert!(event.tsc.is_some_and(|tsc| tsc.abs_diff(truth.host_tsc) <= 100), "{event:?} {truth:?}");
    }
    events
}

fn timeline_row(event: &Event) -> String {
    let fields = [("tsc", event.tsc), ("vmcs", event.vmcs), ("ip", event.guest_ip)];
    let known = fields.iter().filter_map(|(name, value)| Some(format!(" {name}={:#x}", (*value)?)));
    format!("{}{}\n", event.kind.name().to_string_lossy(), known.collect::<String>())
}

pub(crate) fn write(folder: &Path) -> io::Result<()> {
    let scenario = Scenario {
        cpus: 1,
        vms: 1,
        bytes_per_cpu: 48 << 10,
        cyc: true,
        offset_changes: 1,
        ..Scenario::default()
    };
    let simulation = Simulation::run(&scenario);
    let (cpu, vm) = (&simulation.cpus[0], &simulation.vms[0]);
    let timeline = true_transitions(&scenario, cpu);
    let guest_stamps: Vec<_> = cpu.stamps.iter().filter(|stamp| stamp.owner == Owner::Guest).collect();

    let mut writes = Vec::new();
    for (from, clock) in &vm.clocks {
        let mut transitions = timeline.iter().zip(&cpu.transitions);
        let (entry, _) = transitions
            .find(|(_, truth)| truth.entry && truth.host_tsc >= *from)
            .expect("the VM runs on each of its clocks");
        assert!(guest_stamps.iter().any(|stamp| stamp.offset as u64 > entry.offset));
        writes.extend(
            vm.vcpus.iter().map(|vmcs| format!("{{{}, {vmcs:#x}, {:#x}}}", entry.offset, clock.offset())),
        );
    }
    let pkvm_event = |(time, kind, arguments)| {
        format!(
            "{{.size = sizeof(ptcorr_pkvm_event), .time_ns = {time}, \
             .body = {{.kind = PTCORR_PKVM_{kind}, .arguments = {{{arguments}}}}}}}"
        )
    };
    let source = [
        c_text::traced_cpu(&scenario),
        c_text::array("static const uint8_t trace", &cpu.recorded),
        c_text::array("static const struct offset_write offset_writes", writes),
        c_text::array("static const ptcorr_pkvm_event pkvm_events", PKVM_EVENTS.map(pkvm_event)),
    ];
    fs::write(folder.join("monitor.inc"), source.concat())?;

    let rows: String = timeline.iter().map(timeline_row).collect();
    let totals = format!("stamps rewritten={} unsolved=0 contradictions=0\n", guest_stamps.len());
    fs::write(folder.join("monitor.true"), rows + &totals + PKVM_SLICES)
}
