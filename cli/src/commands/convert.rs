//! `ptcorr convert`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ptcorr_hosted::convert::to_file_form;
use ptcorr_hosted::output::OutputFile;
use ptcorr_hosted::text::shown;

use crate::args::InputArg;
use crate::outcome::Outcome;

/// Turn a recording in pipe form into file form, which perf can read
///
/// Collectors and `perf record -o -` write pipe form. ptcorr reads both forms; perf 6.1 reads Intel PT only in
/// file form. No timestamp changes: `ptcorr correlate` does that, before or after.
#[derive(clap::Args)]
#[command(mut_arg("input", |arg| arg.help("A perf.data in pipe form, or - for standard input")))]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArg,

    /// The perf.data to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists
    #[arg(long)]
    overwrite: bool,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = ptcorr_hosted::open(args.input.path())?;
    let mut file = OutputFile::create(&args.output, &input, args.overwrite)?;
    let conversion = to_file_form(&input, &mut file)?;
    file.commit()?;

    let mut report = format!("wrote {} in file form\n", shown(&args.output));
    if conversion.was_file_form {
        report += &format!("note: it is a plain copy, since {} is in file form already\n", input.name());
    }
    if let Some(offset) = conversion.cut_at {
        report += &format!("note: {} ends inside the record at offset {offset:#x}\n", input.name());
    }
    Ok(Outcome::Done.print_after_writing(|out| Ok(out.write_all(report.as_bytes())?)))
}
