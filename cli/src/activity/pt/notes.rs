//! What a reader of any report on guests should know about the recording.

use std::collections::BTreeSet;

use ptcorr_core::guests::{Basis, Gaps, GuestEvent, Interval, MAX_VCPUS};
use ptcorr_core::perf_data::AttrFlags;
use ptcorr_core::tracepoint::{Formats, TracepointKind};
use ptcorr_core::vmx::Kind;
use ptcorr_hosted::correlation::clock_notes;
use ptcorr_hosted::input::blind_spots;
use ptcorr_hosted::text::counted;

use super::names::listed;
use super::source::Pt;

impl Pt<'_> {
    /// Call it after looking up symbols, since it tells of the files that were of no use.
    pub(crate) fn notes(&self) -> Vec<String> {
        let recording = &self.correlated.recording;
        let mut notes = self.input.missing(recording);
        let formats = recording.data.as_ref().map(|data| Formats::of(&data.header)).unwrap_or_default();
        notes.extend(formats.problems().map(|problem| problem.to_string()).chain(self.saved_problem.clone()));
        match self.guests.basis() {
            Basis::Trace => notes.extend(self.trace_notes()),
            Basis::Tracepoints => notes.extend(self.tracepoint_notes()),
        }
        if recording.losses.records != 0 {
            notes.push(format!(
                "the kernel dropped {}; where switches or tracepoints may be lost, time counts as unknown. Record with a \
                 larger -m",
                counted(recording.losses.records, "record")
            ));
        }
        let mut attrs = recording.data.iter().flat_map(|data| data.attrs);
        if attrs.any(|attr| attr.flags.contains(AttrFlags::WRITE_BACKWARD)) {
            notes.push("perf overwrote its rings (--overwrite), so the switches in them are not used, and each CPU's earlier records count as lost".to_owned());
        }
        if self.guests.has_too_many_vcpus() {
            notes.push(format!("there are more than {MAX_VCPUS} vCPUs; the rest are given no VM"));
        }
        notes.extend(if self.guests.vcpus().is_empty() {
            Some(self.why_no_guest())
        } else {
            self.empty_selection()
        });
        notes.extend(self.symbols.notes());
        notes
    }

    fn trace_notes(&self) -> Vec<String> {
        let (recording, summary) = (&self.correlated.recording, self.correlated.summary());
        let mut notes = [blind_spots(recording), clock_notes(&self.correlated)].concat();
        for (count, fate) in [(summary.estimated, "only estimated"), (summary.unsolved, "not solved")] {
            if count != 0 {
                let stamps = counted(count, "guest stamp");
                notes.push(format!("the host time of {stamps} is {fate}; `ptcorr correlate` says more"));
            }
        }
        if let untimed @ 1.. = self.guests.untimed_transitions() {
            let is_timeless = recording.pt_config().is_some_and(|config| !config.tsc);
            let cause = if is_timeless { ": the trace was recorded with tsc=0" } else { "" };
            notes.push(format!("the time of {} is not known{cause}", counted(untimed, "transition")));
        }
        let Gaps { overflows, losses, trace_offs, .. } = self.gaps();
        let gaps = [(overflows, "overflow"), (losses, "missing part"), (trace_offs, "pause")];
        let gaps: Vec<_> =
            gaps.iter().filter(|(count, _)| *count != 0).map(|(count, noun)| counted(*count, noun)).collect();
        if !gaps.is_empty() {
            notes.push(format!(
                "the trace has {}; no time in a guest or handling an exit spans one",
                gaps.join(", ")
            ));
        }
        let unmatched = self.guests.unmatched();
        if unmatched.exits != 0 {
            notes.push(format!(
                "no kvm_exit tracepoint, and so no reason, was found for {}",
                counted(unmatched.exits, "exit")
            ));
        }
        if unmatched.tracepoints != 0 {
            notes.push(format!(
                "the trace has no exit for {}",
                counted(unmatched.tracepoints, "kvm_exit tracepoint")
            ));
        }
        notes
    }

    fn tracepoint_notes(&self) -> Vec<String> {
        let why = match self.correlated.recording.check_intel_pt() {
            Ok(()) => "the Intel PT trace shows no guest at a known time, so ",
            Err(_) => "",
        };
        let mut notes = vec![format!(
            "{why}the times are those of KVM's tracepoints, which count the saving and loading of state as time in the guest"
        )];
        if !self.guests.records(TracepointKind::KvmEntry) {
            notes.push("kvm:kvm_entry was not recorded, so exits have no lengths".to_owned());
        }
        if let count @ 1.. = self.guests.unmatched().tracepoints {
            notes.push(format!(
                "the entry or exit that goes with {} is missing",
                counted(count, "tracepoint")
            ));
        }
        notes
    }

    /// It says that no guest ran only if the recording would have shown one.
    fn why_no_guest(&self) -> String {
        let recording = &self.correlated.recording;
        let gaps = self.guests.gaps(Interval::ALL, |_| true);
        let is_blind = !blind_spots(recording).is_empty()
            || gaps.losses + gaps.overflows != 0
            || !recording.shortfalls.is_empty();
        let why = match recording.pt_config() {
            _ if self.guests.basis() == Basis::Tracepoints => {
                return "kvm_exit never fired in the recorded processes and CPUs; record with -a, or -p and a VM's pid".to_owned();
            }
            Some(config) if config.exclude_kernel => {
                "the kernel was not traced, and only its trace shows them; record with intel_pt//k"
            }
            _ if is_blind => "part of it is missing, so it cannot tell whether a guest ran",
            _ if self.correlated.summary().saw_guest => {
                "a VMCS is loaded, but no guest is entered in what was traced"
            }
            _ => {
                "no guest ran in what was traced, or the hypervisor hid it; record with `ptcorr record`, with kvm_intel's \
                 pt_mode=0"
            }
        };
        format!("the trace shows no VM entry or exit: {why}")
    }

    /// If the selection has no entry or exit: what there is to select.
    fn empty_selection(&self) -> Option<String> {
        let transitions = || {
            self.guests
                .events()
                .filter(|found| matches!(found.event.kind, Kind::Entry | Kind::Exit | Kind::InGuest))
        };
        let is_selected =
            |found: GuestEvent| self.selects_vcpu_of(&found) && self.selects(found.owner, found.event.tsc);
        if !self.filter.is_set() || transitions().any(is_selected) {
            return None;
        }
        let (mut extent, mut owners) = (None::<Interval>, BTreeSet::new());
        for found in transitions().filter(|found| self.selects_vcpu_of(found)) {
            owners.insert(found.owner);
            let instant = found.event.tsc.map(|time| Interval { start: time, end: time });
            extent = extent.into_iter().chain(instant).reduce(Interval::hull);
        }
        let when = extent.map_or_else(
            || "have no times".to_owned(),
            |time| {
                format!("run from {} to {}", self.time_base.show(time.start), self.time_base.show(time.end))
            },
        );
        Some(format!(
            "the selection matches no entry or exit; they {when}, on {}",
            listed(owners.iter().map(ToString::to_string))
        ))
    }

    pub(super) fn selects_vcpu_of(&self, found: &GuestEvent) -> bool {
        found.vcpu.map_or(self.filter.vm.is_empty(), |vcpu| self.selects_vcpu(vcpu))
    }
}
