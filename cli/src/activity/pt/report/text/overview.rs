//! The first screen: which VM lost time, why, and when.

use std::io::{self, Write};

use ptcorr_hosted::text::counted;

use super::cells::{count_cells, exit_row, holders_text, left, right, time_cells, write_block, write_rows};
use crate::activity::layout::{Unit, percent, seconds};
use crate::activity::pt::report::host::HostReport;
use crate::activity::pt::report::stalls::StallReport;
use crate::activity::pt::report::{Report, VmReport};

/// Switch records get lines of their own if they cover this many times as long as the trace.
const LONGER_SPAN: u64 = 2;

impl Report {
    pub(super) fn write_overview(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_intervals(out)?;
        if self.can_rank() {
            self.write_ranking(out)?;
        }
        self.write_host(out)?;
        self.write_causes(out)?;
        if self.stalls.is_empty() || !self.can_rank() {
            return Ok(());
        }
        writeln!(out, "\nWorst stalls")?;
        self.stalls.iter().try_for_each(|stall| write_stall(stall, self.unit, out))
    }

    fn write_ranking(&self, out: &mut dyn Write) -> io::Result<()> {
        let (vms, unit) = (&self.ranked_vms()[..self.top.min(self.vms.len())], self.unit);
        let first_of = if vms.len() < self.vms.len() {
            format!(", the first {} of {}", vms.len(), self.vms.len())
        } else {
            String::new()
        };
        writeln!(out, "\nVMs by time lost (to handling exits, or to waiting with work to do){first_of}")?;
        let row = |vm: &&VmReport| {
            let (times, whole) = (&vm.figures.times, self.traced.saturating_mul(vm.vcpus.len() as u64));
            let lost = vec![
                left("", &vm.short_title),
                right("vCPUs", vm.vcpus.len()),
                right("lost", unit.show(times.lost)),
                right("", percent(times.lost, whole)),
            ];
            lost.into_iter().chain(time_cells(times, whole, unit)).collect()
        };
        write_rows(out, vms.iter().map(row))?;
        for vm in vms.iter().filter(|vm| !vm.figures.waited_behind.is_empty()) {
            let holders = holders_text(&vm.figures.waited_behind, Some(vm.vm), unit);
            writeln!(out, "  VM {} waited behind {holders}", vm.vm)?;
        }
        Ok(())
    }

    fn write_host(&self, out: &mut dyn Write) -> io::Result<()> {
        let longer = self.switch_records.as_ref().filter(|records| records.span / LONGER_SPAN >= self.traced);
        if self.host.is_some() || longer.is_some() {
            writeln!(out)?;
        }
        if let Some(host) = &self.host {
            let (cpus, traced) = (counted(host.cpus as u64, "CPU"), self.unit.show(self.traced));
            writeln!(out, "Host, {cpus}, over the {traced} traced: {}", shares(host))?;
        }
        let Some(records) = longer else { return Ok(()) };
        let host = records.host.as_ref().map(|host| format!(" {}", shares(host))).unwrap_or_default();
        writeln!(out, "Over all {} of switch records:{host}", self.unit.show(records.span))?;
        for vm in records.vms.iter().take(self.top).filter(|vm| vm.preempted + vm.woken != 0) {
            let holders = holders_text(&vm.waited_behind, Some(vm.vm), self.unit);
            let behind = if holders.is_empty() { holders } else { format!(", behind {holders}") };
            writeln!(
                out,
                "  VM {} waited {} for a CPU{behind}",
                vm.vm,
                self.unit.show(vm.preempted + vm.woken)
            )?;
        }
        Ok(())
    }

    /// The costliest reasons and accesses. A lone VM has no tables of its own, so all its reasons are here.
    fn write_causes(&self, out: &mut dyn Write) -> io::Result<()> {
        let handling = self.vms.iter().map(|vm| vm.figures.exits.total_latency).fold(0, u64::saturating_add);
        let shown = if self.vms.len() == 1 { self.reasons.len() } else { self.top };
        let reasons = self.reasons.iter().take(shown);
        write_block(
            out,
            reasons.map(|reason| {
                exit_row(vec![left("Exit reason", &reason.name)], &reason.exits, handling, self.unit)
            }),
        )?;
        let mut accesses: Vec<_> =
            self.vms.iter().flat_map(|vm| vm.figures.accesses.iter().map(|access| (vm.vm, access))).collect();
        accesses
            .sort_by_key(|(_, access)| std::cmp::Reverse((access.exits.total_latency, access.exits.exits)));
        let rows = accesses.into_iter().take(self.top).map(|(vm, access)| {
            let first = vec![left("Port, MSR or address", &access.name), right("VM", vm)];
            let mut row = exit_row(first, &access.exits, handling, self.unit);
            row.push(left("from", access.site.text().unwrap_or_default()));
            row
        });
        write_block(out, rows)
    }

    fn write_intervals(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.intervals.is_empty() {
            return Ok(());
        }
        writeln!(out, "\nOver time, in seconds from the start")?;
        let mut rows = Vec::new();
        for interval in &self.intervals {
            for vm in &interval.vms {
                let whole = interval.traced.saturating_mul(vm.vcpus);
                let idle = interval.idle.zip(interval.cpu_time).map(|(idle, all)| percent(idle, all));
                let mut row = vec![
                    left(
                        "from",
                        format!(
                            "+{}",
                            seconds(interval.from_start).trim_end_matches('0').trim_end_matches('.')
                        ),
                    ),
                    right("VM", vm.vm),
                    right("lost", self.unit.show_known((whole != 0).then_some(vm.times.lost))),
                    right("", percent(vm.times.lost, whole)),
                ];
                row.extend(time_cells(&vm.times, whole, self.unit));
                row.extend(count_cells(vm.exits, vm.exits_per_second));
                row.push(right("host idle", idle.unwrap_or_default()));
                row.push(left("costliest reason", vm.top_reason.as_deref().unwrap_or_default()));
                rows.push(row);
            }
        }
        write_rows(out, rows.into_iter())
    }
}

/// `idle 4.4%, VMs 60.1%, the recorder 19.7%, backup 3.5%`. What would show as 0.0% is left out.
fn shares(host: &HostReport) -> String {
    let parts = [("VMs", host.vms), ("the recorder", host.recorder)];
    let tasks = host.tasks.iter().map(|task| (task.name.as_str(), task.time));
    let share = |(name, time)| format!("{name} {}", percent(time, host.cpu_time));
    let busy = parts.into_iter().chain(tasks).filter(|&(_, time)| time > host.cpu_time / 2000);
    [("idle", host.idle)].into_iter().chain(busy).map(share).collect::<Vec<_>>().join(", ")
}

/// Which vCPU stopped, when and where; and below that, why for so long.
pub(super) fn write_stall(stall: &StallReport, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
    let stop = &stall.stop;
    let parts = [
        ("handling", stall.exit_handling),
        ("blocked", stall.blocked),
        ("preempted", stall.preempted),
        ("woken", stall.woken),
    ];
    let parts = parts
        .iter()
        .filter(|(_, time)| *time != 0)
        .map(|(name, time)| format!("{name} {}", unit.show(*time)));
    let mut why = parts.collect::<Vec<_>>().join(", ");
    if !stall.waited_behind.is_empty() {
        why += &format!(", behind {}", holders_text(&stall.waited_behind, Some(stop.vm), unit));
    }
    let exit = stop
        .access
        .as_ref()
        .or(stop.reason.as_ref())
        .map(|exit| format!(", after {exit}"))
        .unwrap_or_default();
    let place = if exit.is_empty() { ", after an exit at" } else { " at" };
    let site = stop.site.text().map(|site| format!("{place} {site}")).unwrap_or_default();
    let estimate = if stop.estimated { " (an estimate)" } else { "" };
    let lost = unit.show(stall.lost);
    writeln!(out, "  {lost:>7}  VM {} {} at {}{estimate}{exit}{site}", stop.vm, stop.vcpu, stop.time)?;
    writeln!(out, "{:11}{why}", "")
}
