//! Sideband records and samples as text.

use std::io::{self, Write};

use anyhow::Result;
use ptcorr_core::perf_data::{
    Arch, AuxtraceInfo, Body, Branch, Feature, RecordKind, Registers, Sample, Task,
};
use ptcorr_core::recording::Entry;
use ptcorr_hosted::input::{Input, cut};
use ptcorr_hosted::text::Escaped;

/// Lists the records in file order, a line each, with a sample's long fields on further lines.
///
/// `cpu` leaves out the records of other CPUs. Damage is an error, after what comes before it is listed.
pub(crate) fn list_records(input: &Input, cpu: Option<u32>, out: &mut impl Write) -> Result<()> {
    let data = input.records()?;
    let arch = data.feature_text(Feature::ARCH).and_then(Arch::parse);
    let mut file = 0;
    writeln!(out, "{:>12} {:>4} {:>17} {:>15}  record", "offset", "cpu", "time", "pid/tid")?;
    let mut missing = Vec::from_iter(cut(data.header.completeness()));
    let list = |entry: &Entry<'_>| -> Result<()> {
        if std::mem::replace(&mut file, entry.file) != entry.file {
            writeln!(out, "in {}:", input.file_name(file))?;
        }
        let own_cpu = match entry.record.body() {
            Ok(Body::Auxtrace(buffer)) => buffer.cpu,
            _ => entry.id.cpu,
        };
        if cpu.is_none() || own_cpu.is_none() || own_cpu == cpu {
            list_record(entry, own_cpu, arch, out)?;
        }
        Ok(())
    };
    let listed = data.check(list, |shortfall| {
        missing.push(input.shortfall(shortfall));
        Ok(())
    });
    listed.map_err(|error| error.downcast().map_or_else(|other| other, |error| input.explain(error)))?;
    for sentence in missing {
        writeln!(out, "incomplete: {sentence}")?;
    }
    Ok(())
}

fn task_text(task: Task) -> String {
    format!("{}/{}", task.pid.cast_signed(), task.tid.cast_signed())
}

fn list_record(
    entry: &Entry<'_>,
    cpu: Option<u32>,
    arch: Option<Arch>,
    out: &mut impl Write,
) -> io::Result<()> {
    const SECOND: u64 = 1_000_000_000;
    let record = &entry.record;
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    write!(
        out,
        "{:>12} {:>4} {:>17} {:>15}  ",
        format!("{}{:#x}", if entry.compressed { "z:" } else { "" }, record.offset()),
        or_dash(cpu.map(|cpu| cpu.to_string())),
        or_dash(entry.id.time.map(|ns| format!("{}.{:09}", ns / SECOND, ns % SECOND))),
        or_dash(entry.id.task.map(task_text)),
    )?;
    match record.kind().name() {
        Some(name) => write!(out, "{name}")?,
        None => write!(out, "type {}", record.kind().0)?,
    }
    if record.mode().is_guest() {
        write!(out, " guest")?;
    }
    match (record.kind(), entry.event) {
        (RecordKind::SAMPLE, Some((index, attr))) => match record.sample(attr) {
            Ok(sample) => list_sample(index, &sample, arch, out)?,
            Err(_) => write!(out, " too short for the fields of event {index}")?,
        },
        (RecordKind::SAMPLE, None) => write!(out, " of an unknown event")?,
        _ => match record.body() {
            Ok(body) => list_body(body, record.raw().len(), out)?,
            Err(_) => write!(out, " too short for its fields")?,
        },
    }
    writeln!(out)
}

fn list_body(body: Body<'_>, size: usize, out: &mut impl Write) -> io::Result<()> {
    let word = |is_set, word| if is_set { word } else { "" };
    match body {
        Body::Mmap(map) => write!(
            out,
            " task={} address={:#x} length={:#x} file_offset={:#x} {}",
            task_text(map.task),
            map.address,
            map.length,
            map.file_offset,
            Escaped(map.name)
        ),
        Body::TextPoke(poke) => {
            write!(out, " address={:#x} old={} new={}", poke.address, poke.old.len(), poke.new.len())
        }
        Body::Ksymbol(symbol) => {
            let removed = word(symbol.removed, " removed");
            write!(
                out,
                " address={:#x} length={:#x}{removed} {}",
                symbol.address,
                symbol.length,
                Escaped(symbol.name)
            )
        }
        Body::BuildId(file) => {
            write!(out, " ")?;
            file.id.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            write!(out, " {}", Escaped(file.name))
        }
        Body::Lost(count) => write!(out, " count={count}"),
        Body::Comm(comm) => {
            write!(out, " task={}{} {}", task_text(comm.task), word(comm.exec, " exec"), Escaped(comm.name))
        }
        Body::Fork { task, parent } => write!(out, " task={} parent={}", task_text(task), task_text(parent)),
        Body::Exit(task) | Body::ItraceStart(task) => write!(out, " task={}", task_text(task)),
        Body::Aux(aux) => {
            write!(out, " offset={:#x} size={:#x} flags={:#x}", aux.offset, aux.size, aux.flags.bits())?;
            aux.flags.iter_names().try_for_each(|(name, _)| write!(out, " {name}"))
        }
        Body::Switch(switch) => {
            write!(
                out,
                " {}{}",
                if switch.out { "out" } else { "in" },
                word(switch.preempted, " preempted")
            )?;
            let role = if switch.out { "next" } else { "previous" };
            switch.other.map_or(Ok(()), |other| write!(out, " {role}={}", task_text(other)))
        }
        Body::HardwareId(id) => write!(out, " hw_id={:#x}", id.0),
        Body::Event(event) => {
            write!(
                out,
                " type={} config={:#x} ids={}",
                event.attr.pmu_type,
                event.attr.config,
                event.ids.len()
            )
        }
        Body::IdIndex(entries) => write!(out, " entries={}", entries.count()),
        Body::AuxtraceInfo(AuxtraceInfo::IntelPt(_)) => write!(out, " Intel PT"),
        Body::AuxtraceInfo(AuxtraceInfo::CoreSight(_)) => write!(out, " CoreSight"),
        Body::AuxtraceInfo(AuxtraceInfo::Other(kind)) => write!(out, " type={kind}"),
        Body::Auxtrace(buffer) => write!(
            out,
            " size={:#x} offset={:#x} reference={:#x} queue={} tid={}",
            buffer.payload.len(),
            buffer.offset,
            buffer.reference,
            buffer.queue,
            buffer.tid.map_or(-1, i64::from)
        ),
        Body::TimeConv(Some(conv)) => {
            let (shift, mult, zero) = conv.parts();
            write!(out, " shift={shift} mult={mult} zero={zero:#x}")
        }
        Body::Feature(feature) => write!(out, " id={} size={}", feature.id(), feature.bytes().len()),
        _ => write!(out, " size={size}"),
    }
}

fn list_sample(
    event: usize,
    sample: &Sample<'_>,
    arch: Option<Arch>,
    out: &mut impl Write,
) -> io::Result<()> {
    write!(out, " event={event}")?;
    let counts = [
        ("id", sample.id.id),
        ("stream_id", sample.id.stream_id),
        ("period", sample.period),
        ("cgroup", sample.cgroup),
        ("data_page_size", sample.data_page_size),
        ("code_page_size", sample.code_page_size),
        ("user_stack_size", sample.user_stack.map(|stack| stack.len() as u64)),
        ("aux_size", sample.aux.map(|(_, trace)| trace.len() as u64)),
    ];
    let words = [
        ("ip", sample.ip),
        ("addr", sample.address),
        ("phys_addr", sample.physical_address),
        ("weight", sample.weight),
        ("data_src", sample.data_source),
        ("transaction", sample.transaction),
    ];
    for (name, value) in words {
        value.map_or(Ok(()), |value| write!(out, " {name}={value:#x}"))?;
    }
    list_counts(&counts, out)?;

    if let Some(counters) = &sample.counters {
        write!(out, "\n    read:")?;
        list_counts(&[("enabled", counters.time_enabled), ("running", counters.time_running)], out)?;
        for counter in counters.iter() {
            list_counts(&[("value", Some(counter.value)), ("id", counter.id), ("lost", counter.lost)], out)?;
        }
    }
    if let Some(mut callchain) = sample.callchain.clone() {
        write!(out, "\n    callchain:")?;
        callchain.try_for_each(|address| write!(out, " {address:#x}"))?;
    }
    if let Some(raw) = sample.raw {
        write!(out, "\n    raw: ")?;
        raw.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
    }
    if let Some(branches) = &sample.branches {
        write!(out, "\n    branches:")?;
        list_counts(&[("hw_idx", branches.hardware_index)], out)?;
        branches.iter().try_for_each(|branch| list_branch(&branch, out))?;
    }
    for (name, registers) in
        [("regs_user", &sample.user_registers), ("regs_intr", &sample.interrupt_registers)]
    {
        registers.as_ref().map_or(Ok(()), |registers| list_registers(name, registers, arch, out))?;
    }
    Ok(())
}

fn list_counts(counts: &[(&str, Option<u64>)], out: &mut impl Write) -> io::Result<()> {
    counts.iter().try_for_each(|(name, count)| count.map_or(Ok(()), |count| write!(out, " {name}={count}")))
}

/// In the form of `perf script -F brstack`.
fn list_branch(branch: &Branch, out: &mut impl Write) -> io::Result<()> {
    let mark = |is_set, mark| if is_set { mark } else { '-' };
    let prediction = if branch.mispredicted { 'M' } else { mark(branch.predicted, 'P') };
    let (transaction, abort) = (mark(branch.in_transaction, 'X'), mark(branch.abort, 'A'));
    write!(out, " {:#x}/{:#x}/{prediction}/{transaction}/{abort}/{}", branch.from, branch.to, branch.cycles)?;
    branch.counters.map_or(Ok(()), |counters| write!(out, "/{counters:#x}"))
}

fn list_registers(
    title: &str,
    registers: &Registers<'_>,
    arch: Option<Arch>,
    out: &mut impl Write,
) -> io::Result<()> {
    write!(out, "\n    {title}: ABI:{}", registers.abi)?;
    registers.iter().try_for_each(|(number, value)| match arch.and_then(|arch| arch.register_name(number)) {
        Some(name) => write!(out, " {name}:{value:#x}"),
        None => write!(out, " reg{number}:{value:#x}"),
    })
}
