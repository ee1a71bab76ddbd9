//! `ptcorr flow`.

mod branches;
mod line;
mod stacks;
mod totals;

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use ptcorr_hosted::correlation::clock_notes;
use ptcorr_hosted::input::blind_spots;
use ptcorr_hosted::text::counted;

use crate::activity::calls::flow_of;
use crate::activity::{Pt, Source, SourceArgs, write_notes};
use crate::outcome::Outcome;

/// List the branches, calls or instructions that ran, through host and guest
#[derive(clap::Args)]
#[command(mut_arg("input", |arg| arg.help("An Intel PT perf.data or raw stream, or - for standard input")))]
pub(crate) struct Args {
    /// Print each call, indented by its depth
    #[arg(long, group = "form")]
    calls: bool,

    /// Print the address of each instruction
    #[arg(long, group = "form")]
    instructions: bool,

    /// Print only how many instructions the host and its guests ran on each CPU
    #[arg(long, group = "form")]
    count: bool,

    /// Print each distinct call stack once, for a flame graph
    #[arg(long, group = "form")]
    folded: bool,

    /// What --folded counts
    #[arg(long, value_name = "WHAT", requires = "folded", default_value = "instructions")]
    weight: stacks::Weight,

    /// Print JSON: an object a line, or with --count a single one
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let (input, source_args) = (args.source.open()?, args.source.following_instructions(true));
    let Source::Pt(source) = Source::new(&input, &source_args)? else {
        unreachable!("other input is refused")
    };
    let mut flow = flow_of(&source)?;
    // A listing on the terminal shows its own progress.
    if !(args.count || args.folded) && io::stdout().is_terminal() {
        flow.progress = None;
    }
    let printer = line::Printer { source: &source, flow: &flow, json: args.json };
    source.outcome().print(|out| {
        let mut notes = match args {
            Args { count: true, .. } => totals::print(&printer, out),
            Args { folded: true, .. } => stacks::print_folded(&printer, args.weight, out),
            Args { calls: true, .. } => stacks::print_calls(&printer, out),
            Args { instructions: true, .. } => branches::print_instructions(&printer, out),
            _ => branches::print(&printer, out),
        }?;
        out.flush()?;
        notes.extend(recording_notes(&source));
        // Apart from the output, so that every line of that is of one kind.
        Ok(write_notes(&mut io::stderr().lock(), &notes)?)
    })
}

fn recording_notes(source: &Pt<'_>) -> Vec<String> {
    let (recording, summary) = (&source.correlated.recording, source.correlated.summary());
    let mut notes = [
        source.symbols.notes(),
        source.input.missing(recording),
        blind_spots(recording),
        clock_notes(&source.correlated),
    ]
    .concat();
    for (count, fate) in [(summary.estimated, "only estimated"), (summary.unsolved, "not solved")] {
        if count != 0 {
            notes.push(format!(
                "the host time of {} is {fate}; `ptcorr correlate` says more",
                counted(count, "guest stamp")
            ));
        }
    }
    let (guests, show) = (&source.guests, |time| source.time_base.show(time));
    if !guests.owners().any(|owner| source.selects_owner(owner)) {
        let owners: Vec<_> = guests.owners().map(|owner| owner.to_string()).collect();
        notes.push(format!("--cpu selects nothing: the trace is of {}", owners.join(", ")));
    }
    match guests.extent() {
        _ if source.filter.time.is_none() => {}
        None => notes.push("--time selects nothing: the trace has no times".to_owned()),
        Some(all) if source.window.clip(all).is_none() => {
            notes.push(format!(
                "--time selects nothing: the trace runs from {} to {}",
                show(all.start),
                show(all.end)
            ));
        }
        Some(_) => {}
    }
    notes
}
