//! The report as tables, for a person.

use std::io::{self, Write};

use ptcorr_hosted::text::counted;

use super::{ExitFigures, Figures, LongExit, Report, VmReport};
use crate::activity::layout::{self, Unit, headings, percent, show_rate, table};

const EXIT_HEADINGS: [&str; 6] = ["exits", "per s", "median", "p99", "max", "unresolved"];

impl Report {
    pub(in crate::activity::pt) fn write(
        &self,
        name: &str,
        each: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if self.vms.is_empty() {
            writeln!(out, "{name}: no VM exits")?;
            return layout::notes(out, &self.notes);
        }
        let total = |count: fn(&VmReport) -> u64| self.vms.iter().map(count).sum();
        let exits = counted(total(|vm| vm.figures.exits.exits), "VM exit");
        let (vcpus, vms) = (counted(total(|vm| vm.vcpus.len() as u64), "vCPU"), counted(total(|_| 1), "VM"));
        let (traced, timing) = (self.unit.show(self.traced), self.timing);
        writeln!(out, "{name}: {exits} of {vcpus} in {vms} over {traced}, timed by {timing} packets")?;
        for vm in &self.vms {
            writeln!(out, "\n{}", vm.title)?;
            self.write_vcpus(vm, out)?;
            vm.figures.write_details(self.unit, out)?;
            for vcpu in vm.vcpus.iter().filter(|_| each && vm.vcpus.len() > 1) {
                writeln!(out, "\nVM {} {}", vm.vm, vcpu.label)?;
                vcpu.figures.write_details(self.unit, out)?;
            }
        }
        let has_command = |vm: &VmReport| vm.figures.longest.iter().any(|exit| exit.perf_script.is_some());
        let advice = "run perf script on the output of `ptcorr correlate`, with -i".to_owned();
        let notes =
            [self.notes.clone(), Vec::from_iter(self.vms.iter().any(has_command).then_some(advice))].concat();
        if !notes.is_empty() {
            writeln!(out)?;
        }
        layout::notes(out, &notes)
    }

    fn write_vcpus(&self, vm: &VmReport, out: &mut dyn Write) -> io::Result<()> {
        let is_named = vm.vcpus.iter().any(|vcpu| vcpu.name.is_some());
        let times = ["vCPU", if is_named { "VMCS" } else { "" }, "in guest", "", "handling", "switched out"];
        let row = |name: String, vmcs: String, figures: &Figures, vcpus: usize| {
            let share = percent(figures.in_guest, self.traced.saturating_mul(vcpus as u64));
            let [guest, handling, out] = [figures.in_guest, figures.exit_handling, figures.switched_out]
                .map(|time| self.unit.show(time));
            [vec![name, vmcs, guest, share, handling, out], figures.exits.cells(self.unit)].concat()
        };
        let mut rows = vec![[headings(&times), exit_headings(self.unit)].concat()];
        for vcpu in &vm.vcpus {
            let vmcs = vcpu.vmcs.filter(|_| is_named).map(|vmcs| vmcs.to_string()).unwrap_or_default();
            rows.push(row(vcpu.name.clone().unwrap_or_else(|| vcpu.label.clone()), vmcs, &vcpu.figures, 1));
        }
        if vm.vcpus.len() > 1 {
            rows.push(row("all".to_owned(), String::new(), &vm.figures, vm.vcpus.len()));
        }
        table(out, "<<>>>>>>>>>>", &rows)
    }
}

/// There is no rate in ticks, and a column with nothing in it is left out.
fn exit_headings(unit: Unit) -> Vec<String> {
    headings(&EXIT_HEADINGS.map(|name| if name == "per s" && unit == Unit::Ticks { "" } else { name }))
}

impl ExitFigures {
    fn cells(&self, unit: Unit) -> Vec<String> {
        let rate = if unit == Unit::Ticks { String::new() } else { show_rate(self.exits_per_second) };
        let [median, p99, max] =
            [self.latency.median, self.latency.p99, self.latency.max].map(|time| unit.show_known(time));
        vec![self.exits.to_string(), rate, median, p99, max, self.unresolved.to_string()]
    }
}

impl Figures {
    fn write_details(&self, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
        let ExitFigures { exits, measured, unresolved, unfinished, .. } = self.exits;
        if exits == 0 {
            return Ok(());
        }
        write!(out, "\n  Exit to entry, less time switched out: {measured} measured")?;
        for (count, why) in
            [(unresolved, "unresolved (no timing packet between)"), (unfinished, "with no entry seen")]
        {
            if count != 0 {
                write!(out, ", {count} {why}")?;
            }
        }
        writeln!(out)?;
        layout::histogram(out, unit, &self.exits.latency.histogram)?;
        if !self.reasons.is_empty() {
            let mut rows = vec![[headings(&["Exit reasons"]), exit_headings(unit)].concat()];
            rows.extend(
                self.reasons
                    .iter()
                    .map(|reason| [vec![format!("  {}", reason.name)], reason.exits.cells(unit)].concat()),
            );
            writeln!(out)?;
            table(out, "<>>>>>>", &rows)?;
        }
        if !self.guest_ips.is_empty() {
            let caveat = format!(" (each count may be up to {} too low)", self.guest_ip_shortfall);
            writeln!(
                out,
                "\n  Guest IPs that exit most{}",
                if self.guest_ip_shortfall == 0 { "" } else { &caveat }
            )?;
            let rows = self
                .guest_ips
                .iter()
                .map(|ip| vec![format!("  {}", ip.ip), ip.exits.to_string(), percent(ip.exits, exits)]);
            table(out, ">>>", &rows.collect::<Vec<_>>())?;
        }
        if !self.longest.is_empty() {
            writeln!(out, "\n  Longest exits")?;
            table(out, "><<<<", &self.longest.iter().map(|exit| exit.row(unit)).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

impl LongExit {
    fn row(&self, unit: Unit) -> Vec<String> {
        vec![
            format!("  {}", unit.show(self.latency)),
            self.vcpu.clone(),
            self.guest_ip.map(|ip| ip.to_string()).unwrap_or_default(),
            self.reason.clone().unwrap_or_default(),
            self.perf_script.clone().unwrap_or_else(|| format!("at {}", self.time)),
        ]
    }
}
