//! The report for a person: what changed, the answer in brief, and then each VM.

mod cells;
mod changes;
mod details;
mod overview;

use std::io::{self, Write};

use ptcorr_hosted::text::counted;

use super::Report;
use super::visibility::Timekeeper;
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
        let vcpus = counted(self.vms.iter().map(|vm| vm.vcpus.len() as u64).sum(), "vCPU");
        let (exits, vms) =
            (counted(self.exits(|it| it.exits), "VM exit"), counted(self.vms.len() as u64, "VM"));
        write!(out, "{}: {exits} of {vcpus} in {vms}", self.name)?;
        let traced = self.unit.show(self.traced);
        match self.visibility.timekeeper {
            Timekeeper::Nothing => writeln!(out, ", with no times"),
            Timekeeper::Tracepoints => writeln!(out, " over {traced}, timed by KVM's tracepoints"),
            _ => writeln!(out, " over {traced}, timed by {} packets", self.timing),
        }?;
        self.caveat().map_or(Ok(()), |caveat| writeln!(out, "{caveat}"))
    }

    fn caveat(&self) -> Option<&'static str> {
        self.estimated.then(|| match self.visibility.timekeeper {
            Timekeeper::TscPackets if self.can_rank() => "Times are estimates: each is that of the last TSC packet before it",
            Timekeeper::TscPackets => {
                "Times are rough estimates: most exits fall between two TSC packets, so the time lost cannot be told"
            }
            _ => "Some times are estimates: they rest on a guest's TSC offset that is not known exactly",
        })
    }
}
