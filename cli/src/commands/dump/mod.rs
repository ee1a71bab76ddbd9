//! `ptcorr dump`.

mod records;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use ptcorr_core::clock::Clock;
use ptcorr_core::packet::{Decoder, Packet};
use ptcorr_core::recording::{Owner, Place, Queue, Recording};
use ptcorr_hosted::input::blind_spots;
use ptcorr_hosted::text::counted;

use self::records::list_records;
use crate::args::{InputArg, TimingArgs};
use crate::outcome::Outcome;

/// List the packets of a trace, or the records of a perf.data
///
/// A line has the packet's file offset, the time in TSC ticks as recorded, and the packet.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArg,
    /// Only this CPU
    #[arg(short = 'C', long, value_name = "N")]
    cpu: Option<u32>,
    /// List sideband records and samples instead of packets
    #[arg(long)]
    records: bool,
    #[command(flatten)]
    timing: TimingArgs,
}

pub(crate) fn run(args: &Args) -> Result<Outcome> {
    let input = ptcorr_hosted::open(args.input.path())?;
    if args.records {
        return Outcome::Done.print(|out| list_records(&input, args.cpu, out));
    }
    let mut recording = input.recording()?;
    input.require_intel_pt(&recording)?;
    args.timing.options().apply(&mut recording.config.timing);
    let wanted =
        |queue: &&Queue| args.cpu.is_none_or(|cpu| queue.owner.unwrap_or(Owner::Cpu(0)) == Owner::Cpu(cpu));
    let queues: Vec<&Queue> = recording.queues.iter().filter(wanted).collect();
    ensure!(
        !queues.is_empty(),
        "{} has no trace from that CPU; `ptcorr info` lists those it has",
        input.name()
    );
    Outcome::Done.print(|out| {
        queues.into_iter().try_for_each(|queue| list_packets(&recording, queue, out))?;
        let notes = [input.missing(&recording), blind_spots(&recording)].concat();
        Ok(notes.iter().try_for_each(|note| writeln!(out, "# {note}"))?)
    })
}

fn list_packets(recording: &Recording<'_>, queue: &Queue, out: &mut impl Write) -> io::Result<()> {
    let new_clock = || Clock::new(recording.config.timing);
    let (mut decoder, mut clock) = (Decoder::new(), new_clock());
    // Where the last byte of the buffer before lies, for a packet that straddles the two.
    let mut earlier_shift = 0;
    for index in queue.buffers.clone() {
        let buffer = &recording.buffers[index];
        let fresh = buffer.fresh();
        let start = buffer.fresh_positions().start;
        let owner = queue.owner.map_or_else(|| "raw stream".to_owned(), |owner| owner.to_string());
        write!(out, "# {owner}: {}", counted(buffer.bytes().len() as u64, "byte"))?;
        if !buffer.continues() {
            (decoder, clock) = (Recording::decoder_for(buffer), new_clock());
            write!(out, "{}", if index > queue.buffers.start { ", after a gap" } else { "" })?;
        } else if fresh.start > 0 {
            write!(out, ", of which {} repeat the last snapshot", fresh.start)?;
        }
        let file_offset = match recording.place(index, 0) {
            Some(Place::File { offset, .. }) => offset,
            _ => write!(out, ", compressed; offsets count from its start").map(|()| 0)?,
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
