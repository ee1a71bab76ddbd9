//! A VM whose offset changes in mid-trace and whose vCPUs then end, and a few pKVM events.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use ptcorr_core::vmx::{Event, Kind};
use ptcorr_tests::checks::monitor::tracker_events;
use ptcorr_tests::sim::{CpuTrace, Owner, Scenario, Simulation};

use crate::{branches, c_text};

/// From an exit until its handler reads the TSC.
const HANDLER_DELAY: u64 = 150;

/// The exits take turns at these reasons. The last has no name.
const REASONS: [(u32, &str); 4] = [(10, "CPUID"), (12, "HLT"), (48, "EPT violation"), (95, "95")];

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
    let mut events = tracker_events(&scenario.config(), &[&cpu.corrected]);
    events.retain(|event| matches!(event.kind, Kind::Entry | Kind::Exit));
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
    let reason = REASONS.iter().find(|(reason, _)| event.exit_reason == Some(*reason));
    let reason = reason.map_or(String::new(), |(_, name)| format!(" reason={name}"));
    format!("{}{}{reason}\n", event.kind.name().to_string_lossy(), known.collect::<String>())
}

/// `loads` are the offsets of the VMCS packets outside PSB+.
fn totals_rows(vmcs: u64, timeline: &[Event], loads: &[u64]) -> String {
    let (mut guest_ticks, mut latencies) = (0, BTreeMap::new());
    for [first, second] in
        timeline.array_windows().filter(|pair| pair.iter().all(|event| event.vmcs == Some(vmcs)))
    {
        let ticks = second.tsc.unwrap_or(0) - first.tsc.unwrap_or(0);
        if first.kind == Kind::Entry {
            guest_ticks += ticks;
        } else if !loads.iter().any(|load| (first.offset..second.offset).contains(load)) {
            *latencies.entry(1_u64 << ticks.ilog2()).or_insert(0) += 1;
        }
    }
    let reasons: Vec<_> = timeline
        .iter()
        .filter(|event| event.vmcs == Some(vmcs))
        .filter_map(|event| event.exit_reason)
        .collect();
    let mut rows = format!("vCPU {vmcs:#x} ends: exits={} guest_ticks={guest_ticks}\n", reasons.len());
    for (reason, name) in REASONS.iter().filter(|(reason, _)| reasons.contains(reason)) {
        rows += &format!("  {name}: {}\n", reasons.iter().filter(|other| *other == reason).count());
    }
    rows.extend(latencies.iter().map(|(least, count)| format!("  latency from {least} ticks: {count}\n")));
    rows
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
    let mut timeline = true_transitions(&scenario, cpu);
    let guest_stamps: Vec<_> = cpu.stamps.iter().filter(|stamp| stamp.owner == Owner::Guest).collect();

    // Each is the trace's length, its kind, the time, the vCPU and a value.
    let mut deeds = Vec::new();
    let exits = timeline.iter_mut().zip(&cpu.transitions).filter(|(_, truth)| !truth.entry);
    for ((exit, truth), (reason, _)) in exits.zip(REASONS.iter().cycle()) {
        exit.exit_reason = Some(*reason);
        deeds.push((
            exit.offset,
            "HANDLES_EXIT",
            truth.host_tsc + HANDLER_DELAY,
            truth.vmcs,
            (*reason).into(),
        ));
    }
    for (from, clock) in &vm.clocks {
        let mut transitions = timeline.iter().zip(&cpu.transitions);
        let (entry, truth) = transitions
            .find(|(_, truth)| truth.entry && truth.host_tsc >= *from)
            .expect("the VM runs on each of its clocks");
        assert!(guest_stamps.iter().any(|stamp| stamp.offset as u64 > entry.offset));
        deeds.extend(
            vm.vcpus
                .iter()
                .map(|vmcs| (entry.offset, "WRITES_OFFSET", truth.host_tsc, *vmcs, clock.offset())),
        );
    }
    let end_tsc = cpu.stamps.last().expect("the trace has stamps").host_tsc;
    deeds.extend(vm.vcpus.iter().map(|vmcs| (cpu.recorded.len() as u64, "ENDS_VCPU", end_tsc, *vmcs, 0)));
    deeds.sort_unstable();
    let deed =
        |(length, kind, tsc, vmcs, value)| format!("{{{kind}, {length}, {tsc:#x}, {vmcs:#x}, {value:#x}}}");
    let pkvm_event = |(time, kind, arguments)| {
        format!(
            "{{.size = sizeof(ptcorr_pkvm_event), .time_ns = {time}, \
             .body = {{.kind = PTCORR_PKVM_{kind}, .arguments = {{{arguments}}}}}}}"
        )
    };
    let source = [
        c_text::traced_cpu(&scenario),
        c_text::array("static const uint8_t trace", &cpu.recorded),
        c_text::array("static const struct deed deeds", deeds.into_iter().map(deed)),
        branches::source(),
        c_text::array("static const ptcorr_pkvm_event pkvm_events", PKVM_EVENTS.map(pkvm_event)),
    ];
    fs::write(folder.join("monitor.inc"), source.concat())?;

    let all_events = tracker_events(&scenario.config(), &[&cpu.corrected]);
    let loads: Vec<_> =
        all_events.iter().filter(|event| event.kind == Kind::VmcsLoad).map(|load| load.offset).collect();
    let mut rows: String = timeline.iter().map(timeline_row).collect();
    rows.extend(vm.vcpus.iter().map(|vmcs| totals_rows(*vmcs, &timeline, &loads)));
    rows += &format!("guest stamps solved={} unsolved=0 contradictions=0\n", guest_stamps.len());
    fs::write(folder.join("monitor.true"), rows + branches::PRINTED + PKVM_SLICES)
}
