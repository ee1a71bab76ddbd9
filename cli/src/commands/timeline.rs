//! `ptcorr timeline`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use ptcorr_hosted::output::OutputFile;
use ptcorr_hosted::text::{counted, shown};

use crate::activity::{Source, SourceArgs, write_notes};
use crate::outcome::Outcome;

/// Write a Perfetto trace of when each guest, or pKVM, ran
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The trace to write, such as vm.pftrace
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists
    #[arg(long)]
    overwrite: bool,

    /// Draw call stacks on each vCPU's track and for each thread of the host. It needs the code that ran
    #[arg(long)]
    calls: bool,

    #[command(flatten)]
    source: SourceArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = args.source.open()?;
    let mut file = OutputFile::create(&args.output, &input, args.overwrite)?;
    let source_args = args.source.following_instructions(args.calls);
    let source = Source::new(&input, &source_args)?;
    let drawn = source.timeline(BufWriter::with_capacity(1 << 18, &mut file))?;
    file.commit()?;

    Ok(source.outcome().print_after_writing(|out| {
        let (slices, path) = (counted(drawn.slices, "slice"), shown(&args.output));
        writeln!(out, "wrote {slices} to {path}; open it at https://ui.perfetto.dev")?;
        Ok(write_notes(out, &drawn.notes)?)
    }))
}
