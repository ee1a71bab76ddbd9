//! `ptcorr dump`.

mod records;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ptcorr_core::clock::Clock;
use ptcorr_core::packet::{Decoder, Packet};
use ptcorr_hosted::correlation::{Source, SourceQueue};
use ptcorr_hosted::input::{Owner, Place};
use ptcorr_hosted::text::counted;

use self::records::list_records;
use crate::args::TimingArgs;
use crate::outcome::Outcome;

/// List the packets of a trace, or the records of a perf.data
///
/// A line has the packet's file offset, the time in TSC ticks as recorded, and the packet.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A perf.data file or folder, a raw Intel PT stream, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Only this CPU
    #[arg(long, value_name = "N")]
    cpu: Option<u32>,
    /// List sideband records and samples instead of packets
    #[arg(long)]
    records: bool,
    #[command(flatten)]
    timing: TimingArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = ptcorr_hosted::open(&args.input)?;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.records {
        list_records(&input, args.cpu, &mut out)?;
    } else {
        let source = Source::new(&input, &args.timing.options())?;
        let wanted = |queue: &&SourceQueue| {
            args.cpu.is_none_or(|cpu| queue.owner.unwrap_or(Owner::Cpu(0)) == Owner::Cpu(cpu))
        };
        let queues: Vec<&SourceQueue> = source.queues.iter().filter(wanted).collect();
        ensure!(
            !queues.is_empty(),
            "{} has no trace from that CPU; `ptcorr info` lists those it has",
            input.name()
        );
        queues.into_iter().try_for_each(|queue| list_packets(&source, queue, &mut out))?;
        let mut missing = source.recording.iter().flat_map(|recording| &recording.missing);
        missing.try_for_each(|missing| writeln!(out, "# {missing}"))?;
    }
    out.flush()?;
    Ok(Outcome::Done)
}

fn list_packets(source: &Source<'_>, queue: &SourceQueue, out: &mut impl Write) -> io::Result<()> {
    let new_clock = || Clock::new(source.config.timing);
    let (mut decoder, mut clock) = (Decoder::new(), new_clock());
    // Where the last byte of the buffer before lies, for a packet that straddles the two.
    let mut earlier_shift = 0;
    for index in queue.buffers.clone() {
        let buffer = &source.buffers[index];
        let fresh = buffer.fresh();
        let start = buffer.fresh_positions().start;
        let owner = queue.owner.map_or_else(|| "raw stream".to_owned(), |owner| owner.to_string());
        write!(out, "# {owner}: {}", counted(buffer.bytes().len() as u64, "byte"))?;
        if !buffer.continues() {
            (decoder, clock) = (Decoder::at(start), new_clock());
            write!(out, "{}", if index > queue.buffers.start { ", after a gap" } else { "" })?;
        } else if fresh.start > 0 {
            write!(out, ", of which {} repeat the last snapshot", fresh.start)?;
        }
        let file_offset = match source.place(index, 0) {
            Place::File { offset, .. } => offset,
            Place::Compressed => write!(out, ", compressed; offsets count from its start").map(|()| 0)?,
        };
        writeln!(out)?;
        buffer.reference().into_iter().for_each(|tsc| clock.set_reference(tsc));

        let shift = file_offset.wrapping_sub(buffer.position());
        let place =
            |position: u64| position.wrapping_add(if position < start { earlier_shift } else { shift });
        let mut packets = decoder.packets(&buffer.bytes()[fresh]).peekable();
        while let Some(item) = packets.next() {
            let decoded = match item {
                Ok(decoded) => decoded,
                Err(damage) => {
                    clock = new_clock();
                    writeln!(out, "{:08x}  {:>18}  bad packet: {}", place(damage.offset), "-", damage.fault)?;
                    continue;
                }
            };
            clock.update(&decoded.packet);
            match clock.now() {
                Some(time) => write!(out, "{:08x}  {time:#18x}  {}", place(decoded.offset), decoded.packet)?,
                None => write!(out, "{:08x}  {:>18}  {}", place(decoded.offset), "-", decoded.packet)?,
            }
            let another_pad = || {
                packets.next_if(|next| {
                    decoded.packet == Packet::Pad && next.is_ok_and(|next| next.packet == Packet::Pad)
                })
            };
            match std::iter::from_fn(another_pad).count() {
                0 => writeln!(out)?,
                more => writeln!(out, " x{}", more + 1)?,
            }
        }
        earlier_shift = shift;
    }
    Ok(())
}
