//! The report for a person: what changed, the answer in brief, and then each VM.

mod cells;
mod changes;
mod details;
mod overview;

use std::io::{self, Write};

use ptcorr_hosted::text::counted;

use super::{Report, VmReport};
use crate::activity::layout;

impl Report {
    pub(in crate::activity::pt) fn write(&self, each: bool, out: &mut dyn Write) -> io::Result<()> {
        self.write_title(out)?;
        if let Some(comparison) = &self.against {
            changes::write(comparison, self.unit, out)?;
        }
        if !self.vms.is_empty() {
            self.write_overview(out)?;
        }
        if let Some(functions) = &self.host_functions {
            functions.write(out)?;
        }
        for vm in &self.vms {
            self.write_vm(vm, each, out)?;
        }
        if !self.vms.is_empty() && !self.notes.is_empty() {
            writeln!(out)?;
        }
        layout::notes(out, &self.notes)
    }

    fn write_title(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.vms.is_empty() {
            return writeln!(out, "{}: no VM exits seen", self.name);
        }
        let total = |count: fn(&VmReport) -> u64| self.vms.iter().map(count).sum();
        let exits = counted(total(|vm| vm.figures.exits.exits), "VM exit");
        let (vcpus, vms) = (counted(total(|vm| vm.vcpus.len() as u64), "vCPU"), counted(total(|_| 1), "VM"));
        let timing = match self.timing {
            "tracepoints" => "KVM's tracepoints".to_owned(),
            packet => format!("{packet} packets"),
        };
        let traced = self.unit.show(self.traced);
        writeln!(out, "{}: {exits} of {vcpus} in {vms} over {traced}, timed by {timing}", self.name)
    }
}
