//! Intel PT's PMU: whether it can trace guests, and its best settings.

use super::system::System;

const FOLDER: &str = "sys/bus/event_source/devices/intel_pt";
const IA32_VMX_MISC: u32 = 0x485;
const PT_IN_VMX: u64 = 1 << 14;
/// Broadwell, which is known to lack that bit.
const MODELS_WITHOUT_PT_IN_VMX: [&str; 4] = ["61", "71", "79", "86"];

/// An MTC in every 8 crystal ticks, so that their count wraps well after a usual overflow has ended.
const MTC_PERIOD: u32 = 3;
/// A PSB, and with it a timestamp, in every 16 KiB: a tenth of a percent or so more trace.
const PSB_PERIOD: u32 = 3;

/// What the PMU offers.
pub(super) struct Pmu {
    /// Bitmaps of the allowed values; 0 where the setting is not offered.
    mtc_periods: u32,
    psb_periods: u32,
    cyc: bool,
    event_trace: bool,
}

impl Pmu {
    /// An error says why PT cannot trace guests here, and how to mend that.
    pub(super) fn find(system: &System) -> Result<Self, &'static str> {
        if system.value::<u32>(format!("{FOLDER}/type")).is_none() {
            return Err(why_absent(system));
        }
        let is_old = || {
            system.cpu_field("cpu family") == "6"
                && MODELS_WITHOUT_PT_IN_VMX.contains(&&*system.cpu_field("model"))
        };
        if system.msr(IA32_VMX_MISC).map_or_else(is_old, |misc| misc & PT_IN_VMX == 0) {
            return Err(
                "this processor stops PT while any VM runs (IA32_VMX_MISC bit 14 is clear); it takes a later one",
            );
        }
        if system.value("sys/module/kvm_intel/parameters/pt_mode") == Some(1) {
            return Err(
                "KVM gives PT to its guests (pt_mode=1); stop the VMs and reload kvm_intel with pt_mode=0",
            );
        }
        let cap = |name: &str| {
            let hex: Option<String> = system.value(format!("{FOLDER}/caps/{name}"));
            hex.and_then(|hex| u32::from_str_radix(&hex, 16).ok()).unwrap_or(0)
        };
        // An old kernel may know a capability and have no term for it.
        let offers =
            |name, term: &str| cap(name) != 0 && system.path(format!("{FOLDER}/format/{term}")).exists();
        Ok(Self {
            mtc_periods: if offers("mtc", "mtc") { cap("mtc_periods") } else { 0 },
            psb_periods: if offers("psb_cyc", "psb_period") { cap("psb_periods") } else { 0 },
            cyc: offers("psb_cyc", "cyc"),
            event_trace: offers("event_trace", "event"),
        })
    }

    pub(super) fn has_mtc(&self) -> bool {
        self.mtc_periods != 0
    }

    pub(super) fn has_cyc(&self) -> bool {
        self.cyc
    }

    /// The event for perf. Every term is spelled out, since perf's defaults differ between its versions.
    ///
    /// Event Trace tells exit reasons too, but also every interrupt, so it only stands in for the tracepoints.
    pub(super) fn event(&self, user: bool, needs_reasons: bool) -> String {
        let mut terms = vec!["tsc".to_owned()];
        terms.extend(nearest(self.mtc_periods, MTC_PERIOD).map(|period| format!("mtc,mtc_period={period}")));
        terms.extend(self.cyc.then(|| "cyc".to_owned()));
        terms.extend(nearest(self.psb_periods, PSB_PERIOD).map(|period| format!("psb_period={period}")));
        terms.extend((self.event_trace && needs_reasons).then(|| "event".to_owned()));
        format!("intel_pt/{}/{}", terms.join(","), if user { "" } else { "k" })
    }
}

fn why_absent(system: &System) -> &'static str {
    let flags = system.cpu_field("flags");
    let has = |flag| flags.split_whitespace().any(|it| it == flag);
    if system.cpu_field("vendor_id") != "GenuineIntel" {
        "this processor is not Intel's; it takes an Intel host"
    } else if has("intel_pt") {
        "the processor has it, but the kernel does not offer it; use a kernel with CONFIG_CPU_SUP_INTEL"
    } else if has("hypervisor") {
        "this machine is a VM that is not given it; record on the host below"
    } else {
        "this processor lacks it, or its firmware hides it; it takes Skylake or later"
    }
}

/// The allowed value that is nearest, and of two the lower.
fn nearest(allowed: u32, wanted: u32) -> Option<u32> {
    (0..16).filter(|value| allowed >> value & 1 == 1).min_by_key(|value: &u32| value.abs_diff(wanted))
}
