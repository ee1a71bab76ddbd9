//! One VM in full: its vCPUs, and its histogram and lists.

use std::io::{self, Write};

use super::cells::{count_cells, exit_row, latency_cells, left, right, time_cells, write_block, write_rows};
use super::overview::write_stall;
use crate::activity::layout::{self, Unit, percent};
use crate::activity::pt::report::figures::{ExitFigures, Figures};
use crate::activity::pt::report::stalls::LongExit;
use crate::activity::pt::report::{Report, VcpuReport, VmReport};

impl Report {
    pub(super) fn write_vm(&self, vm: &VmReport, each: bool, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\n{}", vm.title)?;
        self.write_vcpus(vm, out)?;
        self.write_latencies(&vm.figures, out)?;
        if self.vms.len() > 1 {
            write_causes(&vm.figures, self.unit, out)?;
        }
        write_places(&vm.figures, self.unit, out)?;
        for vcpu in vm.vcpus.iter().filter(|_| each && vm.vcpus.len() > 1) {
            writeln!(out, "\nVM {} {}", vm.vm, vcpu.label)?;
            self.write_latencies(&vcpu.figures, out)?;
            write_causes(&vcpu.figures, self.unit, out)?;
            write_places(&vcpu.figures, self.unit, out)?;
        }
        if each && self.vms.len() > 1 && !vm.figures.stalls.is_empty() {
            writeln!(out, "\nWorst stalls of VM {}", vm.vm)?;
            vm.figures.stalls.iter().try_for_each(|stall| write_stall(stall, self.unit, out))?;
        }
        Ok(())
    }

    fn write_latencies(&self, figures: &Figures, out: &mut dyn Write) -> io::Result<()> {
        let ExitFigures { exits, measured, unresolved, unfinished, .. } = figures.exits;
        if exits == 0 || self.traced == 0 {
            return Ok(());
        }
        let less = if figures.times.switched_out == 0 { "" } else { ", less time switched out" };
        write!(out, "\n  Exit to entry{less}: {measured} measured")?;
        for (count, why) in
            [(unresolved, "unresolved (no timing packet between)"), (unfinished, "with no entry seen")]
        {
            if count != 0 {
                write!(out, ", {count} {why}")?;
            }
        }
        writeln!(out)?;
        layout::histogram(out, self.unit, &figures.exits.latency.histogram)
    }

    fn write_vcpus(&self, vm: &VmReport, out: &mut dyn Write) -> io::Result<()> {
        let row = |name: &str, vmcs: String, figures: &Figures, vcpus: usize| {
            let mut row = vec![left("vCPU", name), left("VMCS", vmcs)];
            row.extend(time_cells(&figures.times, self.traced.saturating_mul(vcpus as u64), self.unit));
            row.extend(count_cells(figures.exits.exits, figures.exits.exits_per_second));
            row.extend(latency_cells(&figures.exits, self.unit));
            row
        };
        let vcpus = vm
            .vcpus
            .iter()
            .map(|vcpu| row(vcpu.name.as_ref().unwrap_or(&vcpu.label), vmcs_text(vcpu), &vcpu.figures, 1));
        let all = (vm.vcpus.len() > 1).then(|| row("all", String::new(), &vm.figures, vm.vcpus.len()));
        write_rows(out, vcpus.chain(all))
    }
}

/// A vCPU with no name is called by its VMCS already.
fn vmcs_text(vcpu: &VcpuReport) -> String {
    let own = vcpu.vmcs.filter(|_| vcpu.name.is_some()).map(|vmcs| vmcs.to_string());
    let nested = vcpu.nested_vmcs.map(|vmcs| format!("L2 {vmcs}"));
    own.into_iter().chain(nested).collect::<Vec<_>>().join(", ")
}

fn write_causes(figures: &Figures, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
    let row =
        |heading, name, exits| exit_row(vec![left(heading, name)], exits, figures.exits.total_latency, unit);
    write_block(out, figures.reasons.iter().map(|reason| row("Exit reason", &reason.name, &reason.exits)))?;
    let accesses = figures.accesses.iter().map(|access| {
        let mut row = row("Port, MSR or address", &access.name, &access.exits);
        row.push(left("from", access.site.text().unwrap_or_default()));
        row
    });
    write_block(out, accesses)
}

fn write_places(figures: &Figures, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
    if !figures.guest_ips.is_empty() {
        writeln!(out, "\n  Guest IPs that exit most")?;
    }
    let rows = figures.guest_ips.iter().map(|ip| {
        vec![
            right("", format!("  {}", ip.ip)),
            right("", ip.exits),
            right("", percent(ip.exits, figures.exits.exits)),
            left("", ip.guest_symbol.as_deref().unwrap_or_default()),
        ]
    });
    write_rows(out, rows)?;
    if !figures.longest.is_empty() {
        writeln!(out, "\n  Longest exits")?;
    }
    let row = |LongExit { latency, stop, .. }: &LongExit| {
        let estimate = if stop.estimated { " (an estimate)" } else { "" };
        vec![
            right("", format!("  {}", unit.show(*latency))),
            left("", &stop.vcpu),
            left("", stop.site.text().unwrap_or_default()),
            left("", stop.access.as_ref().or(stop.reason.as_ref()).map_or("", String::as_str)),
            left("", stop.flow.clone().unwrap_or_else(|| format!("at {}{estimate}", stop.time))),
        ]
    };
    write_rows(out, figures.longest.iter().map(row))
}
