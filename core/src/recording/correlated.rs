//! A recording with its guests' clocks solved.

use super::stamps::{self, Harvest, MARKS_PER_BUFFER, Progress};
use super::{Error, Owner, Part, PerfData, Place, Queue, Recording};
use crate::correlate::{self, ClockSlot, GivenOffset, Patch, Solution, Summary};
use crate::packet::{Damage, Fault, find_psb};
use crate::perf_data::{AuxFlags, Body, File, RecordKind, SampleType};
use crate::room::{Room, bytes_for};

/// All that the solver can use: one for each clock of each vCPU.
const MAX_CLOCKS: usize = u16::MAX as usize;

/// The quick scan makes do with this many, since filling the large table would show in its time.
const USUAL_CLOCKS: usize = 1 << 11;

/// Below this size, walking every packet takes no time that anyone would notice.
const ALWAYS_VERIFY_BELOW: u64 = 16 << 20;

/// A bad packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DamageAt {
    /// Whose trace it is in; `None` in a raw stream.
    pub owner: Option<Owner>,
    /// Where it lies.
    pub place: Place,
    /// What is wrong with it.
    pub fault: Fault,
}

/// A recording with its guests' clocks solved. The recording's own bytes are as they were.
#[derive(Clone, Debug)]
pub struct Correlated<'a> {
    /// The recording. Its `config.verify` says whether every packet was walked, so that all damage is known.
    pub recording: Recording<'a>,
    /// The counts, each vCPU's clocks, and any given offset that the trace contradicts.
    pub solution: Solution<'a>,
    /// The offsets that the caller gave.
    pub given: &'a [GivenOffset],
    /// How many bad packets were found.
    pub damage_count: u64,
    damage: &'a [Damage],
}

impl<'a> Correlated<'a> {
    /// Scans and solves the Intel PT trace of a recording, by its `config`. Without such trace it finds no stamp.
    pub fn new(
        mut recording: Recording<'a>,
        given: &'a [GivenOffset],
        room: &impl Room<'a>,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<Self, Error> {
        if recording.check_intel_pt().is_err() {
            recording.end = 0;
        }
        let lists_damage = recording.config.verify || recording.trace_bytes() < ALWAYS_VERIFY_BELOW;
        // Asking for the damage changes nothing else, so solving always starts from the quick scan.
        recording.config.verify = false;
        let (jobs, mut found) = (stamps::lend_jobs(recording.end, room)?, Harvest::default());
        let mut most_clocks = USUAL_CLOCKS;
        let solution = loop {
            found.gather(&recording, true, jobs, room, &mut on_progress)?;
            let clocks = room.lend((found.stamps.len() + given.len()).min(most_clocks), ClockSlot::EMPTY)?;
            let stamps = core::mem::take(&mut found.stamps).into_slice();
            let solution = correlate::solve(&recording.config, given, stamps, clocks);
            let Summary { wants_verify, table_full, .. } = solution.summary();
            if recording.config.verify || !(wants_verify || table_full || found.damage_count > 0) {
                break solution;
            }
            (recording.config.verify, most_clocks) = (true, MAX_CLOCKS);
        };
        if lists_damage && !recording.config.verify {
            recording.config.verify = true;
            found.gather(&recording, false, jobs, room, &mut on_progress)?;
        }
        let (damage_count, damage) = (found.damage_count, found.damage.into_slice());
        Ok(Self { recording, solution, given, damage_count, damage })
    }

    /// A size of fixed room that will do to open and correlate a perf.data that is one file.
    ///
    /// It goes by the bytes that could start a timestamp, so far less is usually touched.
    pub fn bytes_for(header: &File<'_>, given: usize, threads: usize) -> usize {
        let samples_have_trace =
            header.events().any(|event| event.attr.sample_type.contains(SampleType::AUX));
        let (mut buffers, mut losses, mut ids, mut end, mut stamps) = (0, 0, 0, 0, StampBound::default());
        for record in header.records().map_while(Result::ok) {
            let trace = match record.kind() {
                RecordKind::AUXTRACE => record.payload(),
                RecordKind::SAMPLE if samples_have_trace => record.bytes(),
                RecordKind::AUX | RecordKind::ID_INDEX => {
                    match record.body() {
                        Ok(Body::Aux(aux)) => {
                            losses +=
                                usize::from(aux.flags.intersects(AuxFlags::TRUNCATED | AuxFlags::COLLISION));
                        }
                        Ok(Body::IdIndex(entries)) => ids += entries.count(),
                        _ => {}
                    }
                    continue;
                }
                _ => continue,
            };
            buffers += 1;
            end += trace.len() as u64 + 1;
            stamps.count(trace);
        }
        let stamps = stamps.most().saturating_add((buffers + losses).saturating_mul(MARKS_PER_BUFFER));
        let clocks = |most| bytes_for::<ClockSlot>(stamps.saturating_add(given).min(most));
        let scan = stamps::bytes_for_scan(end + losses as u64, stamps, threads);
        let tables = [PerfData::bytes_for(header), Recording::bytes_for(buffers, losses, ids)];
        let solving = [scan, scan, clocks(USUAL_CLOCKS), clocks(MAX_CLOCKS)];
        tables.into_iter().chain(solving).fold(0, usize::saturating_add)
    }

    /// The counts of stamps.
    pub const fn summary(&self) -> Summary {
        self.solution.summary()
    }

    /// The first thousand bad packets.
    pub fn damage(&self) -> impl Iterator<Item = DamageAt> {
        self.damage.iter().filter_map(|damage| {
            let (owner, place) = self.recording.locate(damage.offset)?;
            Some(DamageAt { owner, place, fault: damage.fault })
        })
    }

    /// Every change that puts the recording in host time, buffer by buffer, with where its first byte goes.
    pub fn patches(&self) -> impl Iterator<Item = (Place, Patch)> {
        self.recording.buffers.iter().enumerate().flat_map(move |(index, buffer)| {
            let place = move |patch: Patch| Some((self.recording.place(index, patch.offset())?, patch));
            self.solution.patches(buffer).filter_map(place)
        })
    }

    /// As [`Recording::parts_of`], without any bytes whose stamps the scan could not see.
    ///
    /// Read them with [`copy`](Self::copy): their own `bytes` are in guest time.
    pub fn parts_of(&self, queue: &Queue) -> impl Iterator<Item = Part<'a>> + use<'a> {
        let Summary { saw_guest, rewritten, unsolved, .. } = self.summary();
        let (has_guests, buffers) = (saw_guest || rewritten + unsolved > 0, self.recording.buffers);
        self.recording.parts_of(queue).enumerate().map(move |(index, mut part)| {
            // A snapshot that took the place of shorter ones was scanned from its own first PSB.
            if let Some(buffer) = buffers.get(part.buffer).filter(|buffer| !buffer.continues())
                && has_guests
                && index > 0
                && !part.gap_before
            {
                let unscanned = find_psb(buffer.bytes()).unwrap_or(usize::MAX).saturating_sub(part.start);
                part.gap_before = part.bytes.iter().take(unscanned).any(|&byte| byte != 0);
            }
            part
        })
    }

    /// Copies as much of a part as fits into `out`, with its stamps in host time, and returns the copy.
    ///
    /// [`Part::slice`] chooses where it starts.
    pub fn copy<'o>(&self, part: &Part<'_>, out: &'o mut [u8]) -> &'o [u8] {
        let out = out.get_mut(..part.bytes.len().min(out.len())).unwrap_or_default();
        out.iter_mut().zip(part.bytes).for_each(|(slot, byte)| *slot = *byte);
        self.patch(part, out);
        out
    }

    /// Puts the stamps in host time, in a copy of a part or of its start.
    pub fn patch(&self, part: &Part<'_>, copy: &mut [u8]) {
        let Some(buffer) = self.recording.buffers.get(part.buffer) else { return };
        let end = (part.start + copy.len()) as u64;
        for patch in self.solution.patches(buffer).take_while(|patch| patch.offset() < end) {
            patch.apply(copy, part.start as u64);
        }
    }

    /// The offsets in a part at which the payload of an unsolved TSC packet starts, one byte into the packet.
    ///
    /// Those stay in guest time, so a decoder's clock must ignore them.
    pub fn unsolved_tscs(&self, part: &Part<'_>) -> impl Iterator<Item = usize> + use<'a> {
        let (start, end) = (part.position, part.positions().end);
        let own = self.solution.unsolved_tscs().skip_while(move |at| *at < start);
        own.take_while(move |at| *at < end).map(move |at| (at - start) as usize)
    }
}

/// Counts the bytes that could start a stamp, without decoding.
#[derive(Default)]
struct StampBound {
    tsc_headers: usize,
    pebs_time_headers: usize,
}

impl StampBound {
    const TSC_HEADER: u8 = 0x19;
    const PEBS_TIME_HEADER: u8 = 0x14;

    fn count(&mut self, trace: &[u8]) {
        self.tsc_headers += trace.iter().filter(|byte| **byte == Self::TSC_HEADER).count();
        self.pebs_time_headers += trace.iter().filter(|byte| **byte == Self::PEBS_TIME_HEADER).count();
    }

    fn most(&self) -> usize {
        self.tsc_headers.saturating_add(self.pebs_time_headers)
    }
}
