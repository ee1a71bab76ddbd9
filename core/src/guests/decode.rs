//! Decodes all the trace once, shared out among the room's threads.

use super::error::{GuestsError, MAX_VM_EVENTS};
use super::mark::{Has, Mark};
use crate::correlate::Buffer;
use crate::packet::{Decoder, PSB, Packet, find_psb};
use crate::recording::{Correlated, Owner, Part, Queue};
use crate::room::{List, NoRoom, Room, bytes_for};
use crate::search::Engine;
use crate::stream::Interpreter;
use crate::vmx::{Event, Follower};

/// A portion is at least this long, unless its queue ends. It does not depend on the threads, so nor do the events.
const PORTION_BYTES: usize = 512 << 10;

/// So many portions for each thread are decoded at a time, which evens out their costs.
const PORTIONS_PER_THREAD: usize = 8;

/// No PSB+ is longer.
const PSB_PLUS_BYTES: usize = 512;

/// Some of a queue's trace, which decodes without the rest.
#[derive(Clone, Copy)]
struct Portion<'a> {
    owner: Owner,
    /// The PSB+ that ends the portion before, and tells all that the decoder must know.
    lead: Option<Part<'a>>,
    /// Its first part, and the one after its last.
    parts: (usize, usize),
    ends_queue: bool,
}

#[derive(Default)]
struct PortionJob<'a> {
    portion: Option<Portion<'a>>,
    marks: List<'a, Mark>,
    failure: Option<NoRoom>,
}

/// A raw stream counts as CPU 0's.
pub(super) fn owner_of(queue: &Queue) -> Owner {
    queue.owner.unwrap_or(Owner::Cpu(0))
}

pub(super) fn queues<'a>(correlated: &Correlated<'a>) -> &'a [Queue] {
    if correlated.recording.check_intel_pt().is_ok() { correlated.recording.queues } else { &[] }
}

/// Every queue's marks in a row, each queue's closed by its end.
pub(super) fn decode<'a>(
    correlated: &Correlated<'a>,
    room: &impl Room<'a>,
) -> Result<&'a mut [Mark], GuestsError> {
    let (portions, parts) = divide(correlated, room)?;
    let at_once = portions.len().min(room.threads().saturating_mul(PORTIONS_PER_THREAD));
    let jobs = room.lend_with(at_once, |_| PortionJob::default())?;
    let (mut marks, mut waiting) = (List::default(), portions.iter());
    while waiting.len() > 0 && at_once > 0 {
        jobs.iter_mut().for_each(|job| job.portion = waiting.next().copied());
        room.share(jobs, |job| job.failure = job.run(correlated, parts, room).err());
        let found = jobs.iter().fold(marks.len(), |count, job| count + job.marks.len());
        if found > MAX_VM_EVENTS {
            return Err(GuestsError::TooManyEvents);
        }
        if found > marks.capacity() && !room.is_fixed() {
            // Growing copies them all, so go by how dense they have been, with an eighth to spare.
            let each = found.checked_div(portions.len() - waiting.len()).unwrap_or(0);
            let expected = found.saturating_add((each + each / 8).saturating_mul(waiting.len()));
            marks.reserve(room, expected.min(MAX_VM_EVENTS), Mark::end(Owner::Cpu(0), None))?;
        }
        for job in jobs.iter() {
            job.failure.map_or_else(|| marks.extend(room, &job.marks), Err)?;
        }
    }
    Ok(marks.into_slice())
}

/// At least as many marks as [`decode`] gives, and the most bytes of a fixed room that it takes.
pub(super) fn measure(correlated: &Correlated<'_>, threads: usize) -> (usize, usize) {
    /// What starting afresh at a PSB+ can add to the events.
    const SLACK_PER_PORTION: usize = 4;
    let (recording, mut count) = (&correlated.recording, 0_usize);
    for queue in queues(correlated) {
        let mut reader = PartReader::new(correlated);
        let mut tally = |_: &Event| {
            count = count.saturating_add(1);
            Ok(())
        };
        // Counting cannot fail.
        let _ = correlated.parts_of(queue).try_for_each(|part| reader.read(&part, &mut tally));
    }
    let cuts = (recording.trace_bytes() / PORTION_BYTES as u64) as usize;
    let portions = cuts.saturating_add(recording.queues.len());
    let count = count.saturating_add(portions.saturating_mul(SLACK_PER_PORTION));
    let jobs = portions.min(threads.saturating_mul(PORTIONS_PER_THREAD));
    let bytes = [
        List::<Portion<'_>>::bytes_for(portions),
        List::<Part<'_>>::bytes_for(cuts.saturating_add(recording.parts.len())),
        bytes_for::<PortionJob<'_>>(jobs),
        List::<Mark>::bytes_for(0).saturating_mul(jobs),
        List::<Mark>::bytes_for(count).saturating_mul(2),
    ];
    (count, bytes.into_iter().fold(0, usize::saturating_add))
}

fn divide<'a>(
    correlated: &Correlated<'a>,
    room: &impl Room<'a>,
) -> Result<(&'a [Portion<'a>], &'a [Part<'a>]), NoRoom> {
    let (mut portions, mut parts) = (List::default(), List::default());
    for queue in queues(correlated) {
        let (owner, mut lead, mut first, mut due) = (owner_of(queue), None, parts.len(), PORTION_BYTES);
        for mut part in correlated.parts_of(queue) {
            while let Some((start, end)) = find_cut(correlated, &part, due) {
                parts.push(room, part.slice(0..end))?;
                portions
                    .push(room, Portion { owner, lead, parts: (first, parts.len()), ends_queue: false })?;
                (lead, first, due) = (Some(part.slice(start..end)), parts.len(), PORTION_BYTES);
                part = part.slice(end..usize::MAX);
            }
            due = due.saturating_sub(part.bytes.len());
            parts.push(room, part)?;
        }
        portions.push(room, Portion { owner, lead, parts: (first, parts.len()), ends_queue: true })?;
    }
    Ok((portions.into_slice(), parts.into_slice()))
}

/// The start and end of the first PSB+ from `from` on that tells the side, the VMCS and the exact time.
fn find_cut(correlated: &Correlated<'_>, part: &Part<'_>, mut from: usize) -> Option<(usize, usize)> {
    loop {
        let start = from + find_psb(part.bytes.get(from..)?)?;
        let psb = part.slice(start..start + PSB_PLUS_BYTES);
        let (mut decoder, mut input) = (Decoder::at_packet(psb.position), psb.bytes);
        let (mut has_side, mut has_vmcs, mut has_time) = (false, false, false);
        while let Some(Ok(decoded)) = decoder.decode(&mut input) {
            match decoded.packet {
                Packet::Pip { .. } => has_side = true,
                Packet::Vmcs(_) => has_vmcs = true,
                Packet::Tsc(tsc) => {
                    let stamp = correlated.solution.host_stamps(psb.position)(decoded.offset + 1, tsc);
                    has_time = stamp.tsc.is_some() && !stamp.is_estimate && !stamp.tma_is_spoiled;
                }
                Packet::PsbEnd if has_side && has_vmcs && has_time => {
                    return Some((start, start + psb.bytes.len() - input.len()));
                }
                Packet::PsbEnd | Packet::SpoiledTma(_) | Packet::Ovf => break,
                _ => {}
            }
        }
        from = start + PSB.len();
    }
}

impl<'a> PortionJob<'a> {
    fn run(
        &mut self,
        correlated: &Correlated<'a>,
        parts: &[Part<'a>],
        room: &impl Room<'a>,
    ) -> Result<(), NoRoom> {
        self.marks.truncate(0);
        let Some(Portion { owner, lead, parts: (first, end), ends_queue }) = self.portion else {
            return Ok(());
        };
        let mut reader = PartReader::new(correlated);
        if let Some(lead) = lead {
            reader.read(&lead, &mut |_| Ok(()))?;
        }
        let mut keep = |event: &Event| self.marks.push(room, Mark::new(owner, event));
        parts.get(first..end).unwrap_or_default().iter().try_for_each(|part| reader.read(part, &mut keep))?;
        if ends_queue {
            reader.follower.flush();
            core::iter::from_fn(|| reader.follower.take_event()).try_for_each(|event| keep(&event))?;
            let mut end = Mark::end(owner, reader.follower.clock.now());
            end.has.set(Has::LOWER_BOUND, reader.follower.clock.is_lower_bound());
            end.has.set(Has::ESTIMATE, reader.follower.clock.is_estimate());
            self.marks.push(room, end)?;
        }
        Ok(())
    }
}

/// Reads recorded trace where it lies, with each stamp's host time taken from the solution.
struct PartReader<'c, 'a> {
    correlated: &'c Correlated<'a>,
    stream: Interpreter,
    follower: Follower,
}

impl<'c, 'a> PartReader<'c, 'a> {
    fn new(correlated: &'c Correlated<'a>) -> Self {
        let config = &correlated.recording.config;
        let stream = Interpreter::new(0, &config.timing, config.errata, Engine::best());
        Self { correlated, stream, follower: Follower::new(config.timing) }
    }

    fn read(
        &mut self,
        part: &Part<'_>,
        keep: &mut dyn FnMut(&Event) -> Result<(), NoRoom>,
    ) -> Result<(), NoRoom> {
        /// A TSC packet may have begun in the part before.
        const TSC_BYTES: u64 = 8;
        if part.gap_before {
            let buffer = self.correlated.recording.buffers.get(part.buffer);
            self.follower.lose(self.stream.offset());
            self.stream
                .restart(part.position, part.start == 0 && buffer.is_some_and(Buffer::starts_with_packet));
        }
        if let Some(reference) = part.reference {
            self.follower.clock.set_reference(reference);
        }
        let shift = part.position.wrapping_sub(self.stream.offset());
        let mut stamps = self.correlated.solution.host_stamps(part.position.saturating_sub(TSC_BYTES));
        let mut stamps = |offset: u64, tsc| stamps(offset.wrapping_add(shift), tsc);
        let mut input = part.bytes;
        while let Some(event) = self.follower.next_event(&mut self.stream, &mut input, &mut stamps) {
            keep(&Event { offset: event.offset.wrapping_add(shift), ..event })?;
        }
        Ok(())
    }
}
