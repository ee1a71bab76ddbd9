//! The report as a person reads it.

use std::io::{self, Write};

use ptcorr_core::correlate::Certainty;
use ptcorr_core::recording::Owner;
use ptcorr_hosted::text::{Escaped, Hex, clock_text, counted, shown};

use super::CorrelationReport;
use super::facts::{StretchFacts, VmFacts};

/// Longer lists are cut; the JSON has them whole.
const MAX_LINES: usize = 12;
const MAX_VMS: usize = 64;
const MAX_VCPUS: usize = 8;

impl CorrelationReport {
    pub(crate) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.title)?;
        list(out, &self.vms, MAX_VMS, write_vm)?;
        self.write_counts(out)?;
        self.write_damage(out)?;
        self.notes.iter().try_for_each(|note| writeln!(out, "Note: {note}"))?;
        self.write_result(out)
    }

    fn write_counts(&self, out: &mut impl Write) -> io::Result<()> {
        let stamps = &self.stamps;
        write!(out, "\nStamps: {} rewritten", stamps.rewritten)?;
        write!(out, ", {} left alone, {} unsolved", stamps.left_alone, stamps.unsolved)?;
        if stamps.estimated > 0 {
            write!(out, "; {} by estimate", stamps.estimated)?;
        }
        writeln!(out)?;
        list(out, &self.unsolved, MAX_LINES, |out, unsolved| {
            let vcpu =
                unsolved.vmcs.map_or_else(|| "no known VMCS".to_owned(), |vmcs| format!("VMCS {vmcs}"));
            writeln!(out, "  {} unsolved under {vcpu}", unsolved.stamps)
        })?;
        if stamps.unsolved > 0 {
            let help = if self.has_offsets { "" } else { " --offsets may settle them." };
            writeln!(out, "  The trace does not show whose these are or when they were made.{help}")?;
        }
        if self.mended_tmas > 0 {
            writeln!(out, "Erratum SKZ84: {} to mend", counted(self.mended_tmas, "spoiled TMA packet"))?;
        }
        Ok(())
    }

    fn write_damage(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.verified {
            return writeln!(out, "Damage: none near a stamp (--verify walks every packet)");
        }
        if self.damage_count == 0 {
            return Ok(());
        }
        writeln!(
            out,
            "Damage: {}, each skipped up to the next PSB",
            counted(self.damage_count, "bad packet")
        )?;
        for damage in self.damage.iter().take(MAX_LINES) {
            let owner = damage.cpu.map(Owner::Cpu).or(damage.tid.map(Owner::Thread));
            let owner = owner.map(|owner| format!("{owner}, ")).unwrap_or_default();
            let file = Escaped(damage.file.as_deref().unwrap_or("file").as_bytes());
            let place = damage
                .offset
                .map_or_else(|| "compressed records".to_owned(), |offset| format!("{file} offset {offset}"));
            writeln!(out, "  {owner}{place}: {}", damage.fault)?;
        }
        more(out, self.damage_count as usize, MAX_LINES)
    }

    fn write_result(&self, out: &mut impl Write) -> io::Result<()> {
        let changes = self.stamps.rewritten + self.mended_tmas > 0;
        let guests_stamps = self.stamps.left_alone - self.stamps.host + self.stamps.unsolved;
        if self.has_blind_spots && !changes && guests_stamps == 0 {
            writeln!(out, "No guest time shows in what could be read, but that is not all that ran.")?;
        } else if self.already_correlated && self.stamps.estimated > 0 {
            writeln!(
                out,
                "This trace is already correlated, as far as it shows: every stamp is in order as it stands."
            )?;
        } else if self.already_correlated {
            writeln!(out, "This trace is already correlated: every stamp is in host time.")?;
        } else if !changes && self.stamps.unsolved == 0 {
            let is_sure = self.stamps.estimated == 0 && self.steps_back == 0;
            writeln!(out, "This trace {} no guest time.", if is_sure { "holds" } else { "shows" })?;
        }
        match (self.output.as_deref().map(shown), self.undo_file.as_deref().map(shown)) {
            (Some(output), Some(undo)) => {
                writeln!(out, "Rewrote {output} in place. `ptcorr undo` restores it from {undo}.")?
            }
            (Some(output), None) if changes => writeln!(out, "Wrote {output}.")?,
            (Some(output), None) if !self.is_in_place => writeln!(out, "Wrote {output}, an unchanged copy.")?,
            (None, _) if changes => writeln!(out, "Nothing was written: -o OUT writes the corrected trace.")?,
            _ => {}
        }
        if self.next_steps.is_empty() {
            return Ok(());
        }
        writeln!(out, "\nNext, add each guest's own recording, FILE.")?;
        if self.next_steps.iter().any(|step| step.contains(",OFFSET")) {
            writeln!(
                out,
                "The trace does not prove OFFSET or the rate: see tsc-offset and tsc-scaling-ratio in KVM's debugfs."
            )?;
        }
        let is_learned = |row: &StretchFacts| row.is_guests_own() && row.certainty == Certainty::Exact;
        if self.vms.iter().flat_map(|vm| &vm.stretches).any(is_learned) {
            writeln!(
                out,
                "No trace shows a TSC's top byte: a guest's is taken to be 0, as in its first 200 days."
            )?;
        }
        list(out, &self.next_steps, MAX_VMS, |out, step| writeln!(out, "  {step}"))
    }
}

fn write_vm<W: Write>(out: &mut W, vm: &VmFacts) -> io::Result<()> {
    let pid = vm.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    writeln!(out, "\nVM {}{pid}: {}", vm.vm, vcpus(&vm.vcpus))?;
    let changes = vm.stretches.iter().any(|row| row.clock != vm.stretches[0].clock);
    list(out, &vm.stretches, MAX_LINES, |out, row| {
        write!(out, "  offset {}", clock_text(row.clock))?;
        if row.clock.is_scaled() {
            write!(out, " (rate {:.6})", row.rate())?;
        }
        write!(out, ", {}, {}", certainty(row), counted(row.stamps, "stamp"))?;
        match row.nanoseconds.filter(|_| changes) {
            Some((first, last)) => write!(out, ", from {} to {} s", seconds(first), seconds(last))?,
            None if changes => write!(out, ", from TSC {} to {}", row.first_tsc, row.last_tsc)?,
            None => {}
        }
        if row.vcpus != vm.vcpus {
            write!(out, ", on {}", vcpus(&row.vcpus))?;
        }
        writeln!(out)
    })
}

fn certainty(row: &StretchFacts) -> String {
    match (row.interval, row.certainty) {
        (Some([least, greatest]), _) => format!("bounded to {least}..{greatest}"),
        (None, Certainty::Confirmed) if row.recorded => "KVM's own, and confirmed exact".to_owned(),
        (None, Certainty::Given) if row.recorded => "KVM's own, not checked against a TMA".to_owned(),
        (None, Certainty::Confirmed) => "given and confirmed exact".to_owned(),
        (None, Certainty::Given) => "given, not checked against a TMA".to_owned(),
        (None, Certainty::Exact) if row.rate_is_proven => "exact".to_owned(),
        (None, Certainty::Exact) => "exact, at a rate that is not proven".to_owned(),
        (None, _) => "estimated".to_owned(),
    }
}

fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:06}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000 / 1000)
}

fn vcpus(vcpus: &[Hex]) -> String {
    let first: Vec<String> = vcpus.iter().take(MAX_VCPUS).map(Hex::to_string).collect();
    match vcpus.len() {
        0 => "an unknown vCPU".to_owned(),
        1 => format!("vCPU {}", first[0]),
        2..=MAX_VCPUS => format!("vCPUs {}", first.join(", ")),
        count => format!("vCPUs {} and {} more", first.join(", "), count - MAX_VCPUS),
    }
}

fn list<W: Write, T>(
    out: &mut W,
    items: &[T],
    most: usize,
    line: impl Fn(&mut W, &T) -> io::Result<()>,
) -> io::Result<()> {
    items.iter().take(most).try_for_each(|item| line(out, item))?;
    more(out, items.len(), most)
}

fn more(out: &mut impl Write, count: usize, listed: usize) -> io::Result<()> {
    if count > listed { writeln!(out, "  and {} more; see --json", count - listed) } else { Ok(()) }
}
