//! `--calls` and `--folded`.

use std::io::Write;

use anyhow::Result;
use ptcorr_hosted::flow::{Level, StackChange, Strand};
use serde::Serialize;

use super::line::{Head, Printer};
use crate::activity::calls::{level_name, strand_name};
use crate::activity::layout::json_line;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Weight {
    /// Instructions, which are exact
    Instructions,
    /// Nanoseconds on a CPU, which are only as fine as the trace's timing packets
    Time,
}

#[derive(Serialize)]
struct CallLine<'t> {
    kind: &'static str,
    #[serde(flatten)]
    head: Head,
    side: Option<&'static str>,
    depth: u32,
    name: &'t str,
}

#[derive(Serialize)]
struct StackLine<'t> {
    stack: &'t [&'t str],
    instructions: u64,
    ticks: u64,
    time_ns: Option<u64>,
}

/// Frames that are only put back are printed where the listing would otherwise start in the air.
pub(super) fn print_calls(printer: &Printer<'_, '_>, out: &mut impl Write) -> Result<Vec<String>> {
    // For each strand, whether it has had a call yet.
    let mut has_begun = Vec::new();
    printer.flow.calls(&mut |events, strands, names| {
        has_begun.resize(strands.len(), false);
        for event in events {
            let has_begun = &mut has_begun[event.strand as usize];
            let (kind, level) = match event.change {
                StackChange::Enter(level) => {
                    *has_begun = true;
                    ("call", level)
                }
                StackChange::Restore(level) if !*has_begun => ("open", level),
                _ => continue,
            };
            let (tid, vcpu) = match strands[event.strand as usize] {
                Strand::Vcpu(vcpu) => (None, Some(vcpu)),
                Strand::Thread(task) => (Some(task.tid), None),
                Strand::Idle(_) => (Some(0), None),
                Strand::Unknown(_) => (None, None),
            };
            let head = printer.head(event.owner, (event.tsc != 0).then_some(event.tsc), tid, vcpu);
            let other;
            let (kind, side, name) = match level {
                Level::Host(name) => (kind, Some("host"), names.text(name)),
                Level::Guest(name) => (kind, Some("guest"), names.text(name)),
                _ => {
                    other = level_name(printer.source, level, "");
                    (if let Level::Exit(_) = level { "exit" } else { "mark" }, None, other.as_str())
                }
            };
            if printer.json {
                json_line(out, &CallLine { kind, head, side, depth: event.depth, name })?;
            } else {
                writeln!(
                    out,
                    "{head} {:5}  {:indent$}{name}",
                    side.unwrap_or(""),
                    "",
                    indent = 2 * event.depth as usize
                )?;
            }
        }
        Ok(())
    })
}

pub(super) fn print_folded(
    printer: &Printer<'_, '_>,
    weight: Weight,
    out: &mut impl Write,
) -> Result<Vec<String>> {
    let source = printer.source;
    // A semicolon would split a name in two.
    let whole = |name: String| if printer.json { name } else { name.replace(';', ":") };
    let strand = |strand| whole(strand_name(source, strand));
    let level = |level, function: &str| whole(level_name(source, level, function));
    printer.flow.folded(strand, level, |stack| {
        let (instructions, ticks) = (stack.cost.instructions, stack.cost.ticks);
        let time = source.time_base.duration(ticks);
        if printer.json {
            let time_ns = source.time_base.time_ns(0).map(|_| time);
            return json_line(out, &StackLine { stack: &stack.names, instructions, ticks, time_ns });
        }
        match if let Weight::Time = weight { time } else { instructions } {
            0 => Ok(()),
            count => Ok(writeln!(out, "{} {count}", stack.names.join(";"))?),
        }
    })
}
