//! `info` for a person.

use std::io::{self, Write};

use indicatif::HumanBytes;
use ptcorr_hosted::text::counted;

use super::facts::{EventFacts, Facts, IntelPt, MachineFacts, QueueFacts, TraceFacts};
use super::summary::{Info, TraceSpan};

pub(super) fn write(info: &Info, out: &mut impl Write) -> io::Result<()> {
    let (input, size) = (&info.name, HumanBytes(info.bytes));
    match &info.perf_data {
        Some(facts @ Facts { form, byte_order, .. }) => {
            let compressed = if facts.compressed { ", compressed" } else { "" };
            writeln!(out, "{input}: perf.data in {form} form, {byte_order}{compressed}, {size}")?;
            write_perf_data(facts, out)?;
        }
        None => writeln!(out, "{input}: raw Intel PT stream, {size}")?,
    }
    line("Traced", [info.trace_span.as_ref().map(span)], out)?;
    info.notes.iter().try_for_each(|note| line("Note", [Some(note.clone())], out))?;
    line("Guest time", [info.guest_time.as_ref().map(ToString::to_string)], out)
}

fn seconds(ns: u64) -> String {
    format!("{}.{:06}", ns / 1_000_000_000, ns % 1_000_000_000 / 1000)
}

fn span(span: &TraceSpan) -> String {
    match span.first_ns.zip(span.last_ns) {
        Some((first, last)) => {
            format!("over {} s from {}", seconds(last.0.wrapping_sub(first.0)), seconds(first.0))
        }
        None => format!("over {} TSC ticks from {}", span.last_tsc.0 - span.first_tsc.0, span.first_tsc),
    }
}

fn write_perf_data(facts: &Facts, out: &mut impl Write) -> io::Result<()> {
    write_machine(&facts.machine, out)?;
    let time = facts.time.as_ref().map(|time| {
        let (first, last) = (time.first_ns.0, time.last_ns.0);
        format!("over {} s from {}", seconds(last - first), seconds(first))
    });
    let lost = (facts.lost_records != 0).then(|| format!("{} lost", facts.lost_records));
    line("Records", [Some(facts.records.to_string()), time, lost], out)?;
    for (index, event) in facts.events.iter().enumerate() {
        write_event(index, event, out)?;
    }
    write_trace(facts.trace.as_ref(), out)?;
    facts.queues.iter().try_for_each(|queue| write_queue(queue, out))?;
    let losses = format!("{} flagged in AUX records", counted(facts.trace_losses, "time"));
    line("Trace lost", [(facts.trace_losses != 0).then_some(losses)], out)?;
    facts.missing.iter().try_for_each(|missing| line("Incomplete", [Some(missing.clone())], out))
}

/// Writes a label and the parts that are there, unless none is.
fn line(
    label: &str,
    parts: impl IntoIterator<Item = Option<String>>,
    out: &mut impl Write,
) -> io::Result<()> {
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { Ok(()) } else { writeln!(out, "{label:<11} {}", parts.join(", ")) }
}

fn word(is_set: bool, word: &str) -> Option<String> {
    is_set.then(|| word.to_owned())
}

fn titled(title: &str, words: &[String]) -> Option<String> {
    (!words.is_empty()).then(|| format!("{title}{}", words.join(" ")))
}

fn write_machine(machine: &MachineFacts, out: &mut impl Write) -> io::Result<()> {
    let linux = machine.os_release.as_ref().map(|release| format!("Linux {release}"));
    let cpus = machine.cpus.map(|cpus| counted(cpus.into(), "CPU"));
    line("Machine", [machine.hostname.clone(), linux, machine.arch.clone(), cpus], out)?;
    line("Processor", [machine.cpu_name.clone(), machine.cpuid.clone()], out)?;
    let version = machine.perf_version.as_ref().map(|version| format!("perf {version}"));
    line("Recorder", [version, titled("", &machine.command)], out)
}

fn write_event(index: usize, event: &EventFacts, out: &mut impl Write) -> io::Result<()> {
    let version = event.attr_version.map_or("of unknown version".to_owned(), |it| format!("version {it}"));
    let summary = [
        event.name.clone(),
        Some(format!("type {}, config {}", event.pmu_type, event.config)),
        Some(format!("attr {version} ({} bytes)", event.attr_size)),
        (event.precise_ip != 0).then(|| format!("precise_ip {}", event.precise_ip)),
        (event.samples != 0).then(|| counted(event.samples, "sample")),
    ];
    line(&format!("Event {index}"), summary, out)?;
    let lists = [
        ("sample fields: ", &event.sample_fields),
        ("user registers: ", &event.user_registers),
        ("interrupt registers: ", &event.interrupt_registers),
        ("flags: ", &event.flags),
    ];
    lists.iter().try_for_each(|(title, words)| line("", [titled(title, words)], out))
}

fn write_trace(trace: Option<&TraceFacts>, out: &mut impl Write) -> io::Result<()> {
    let other = match trace {
        Some(TraceFacts::IntelPt(config)) => return write_intel_pt(config, out),
        Some(TraceFacts::CoreSight { snapshot, sources }) => {
            line("Trace", [word(true, "Arm CoreSight"), word(*snapshot, "snapshots")], out)?;
            return sources.iter().try_for_each(|source| {
                line(
                    "",
                    [Some(format!("CPU {}: {}, trace ID {:#x}", source.cpu, source.kind, source.trace_id))],
                    out,
                )
            });
        }
        Some(TraceFacts::Other { auxtrace_type: 2 }) => "Intel BTS, which ptcorr does not read".to_owned(),
        Some(TraceFacts::Other { auxtrace_type: 4 }) => "Arm SPE, which ptcorr does not read".to_owned(),
        Some(TraceFacts::Other { auxtrace_type }) => {
            format!("AUX type {auxtrace_type}, which ptcorr does not read")
        }
        None => "none".to_owned(),
    };
    line("Trace", [Some(other)], out)
}

fn write_intel_pt(config: &IntelPt, out: &mut impl Write) -> io::Result<()> {
    let scope = [
        word(true, "Intel PT"),
        word(true, if config.per_cpu { "per CPU" } else { "per thread" }),
        word(config.snapshot, "snapshots"),
        word(config.exclude_user, "no user mode"),
        word(config.exclude_kernel, "no kernel mode"),
        word(config.exclude_guest, "exclude_guest"),
        config.filter.as_ref().map(|filter| format!("filtered: {filter}")),
    ];
    line("Trace", scope, out)?;
    let terms = [
        ("tsc", config.tsc.into()),
        ("mtc", config.mtc.into()),
        ("mtc_period", config.mtc_period),
        ("cyc", config.cyc.into()),
        ("psb_period", config.psb_period),
        ("branch", config.branch.into()),
        ("event", config.event_trace.into()),
    ];
    line("", [titled("", &terms.map(|(name, value)| format!("{name}={value}")))], out)?;
    let ratio = config.tsc_ctc_ratio.map(|(tsc, ctc)| format!("TSC:CTC {tsc}/{ctc}"));
    let bus = config.max_non_turbo_ratio;
    line("", [ratio, (bus != 0).then(|| format!("max non-turbo ratio {bus}"))], out)
}

fn write_queue(queue: &QueueFacts, out: &mut impl Write) -> io::Result<()> {
    let parts = [
        Some(counted(queue.buffers, "buffer")),
        Some(HumanBytes(queue.bytes).to_string()),
        word(queue.overlapping, "may overlap"),
        (queue.gaps != 0).then(|| counted(queue.gaps, "gap")),
        word(queue.cut, "cut short"),
        word(queue.compressed, "compressed (cannot be rewritten)"),
    ];
    line(&queue.owner.to_string(), parts, out)
}
