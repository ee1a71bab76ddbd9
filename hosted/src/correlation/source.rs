//! The PT trace of an input, as the arranged buffers that core takes.

use std::ops::Range;

use anyhow::{Result, ensure};
use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{self, Buffer, BufferFlags, Config};
use ptcorr_core::perf_data::PtConfig;

use super::TimingOptions;
use crate::input::{Input, Owner, Place, Recording, is_raw_pt};

/// The trace of one CPU or thread.
pub struct SourceQueue {
    /// `None` for a raw stream.
    pub owner: Option<Owner>,
    /// Indices into [`Source::buffers`].
    pub buffers: Range<usize>,
}

/// The PT trace of a recording or a raw stream.
pub struct Source<'a> {
    /// Its files.
    pub input: &'a Input,
    /// `None` for a raw stream.
    pub recording: Option<Recording<'a>>,
    /// How it was recorded.
    pub config: Config,
    /// CPUs in order, then threads.
    pub queues: Vec<SourceQueue>,
    /// The buffers of every queue.
    pub buffers: Vec<Buffer<'a>>,
    /// The end of the buffers' positions.
    pub(super) end: u64,
    places: Vec<Place>,
}

impl<'a> Source<'a> {
    /// Opens any PT trace.
    pub fn new(input: &'a Input, timing: &TimingOptions) -> Result<Self> {
        let mut source = if input.is_perf_data() {
            Self::from_recording(Recording::new(input)?)?
        } else {
            Self::raw(input)?
        };
        let known = &mut source.config.timing;
        known.tsc_ctc = timing.tsc_ctc.or(known.tsc_ctc);
        known.mtc_period = timing.mtc_period.or(known.mtc_period);
        known.max_non_turbo_ratio = timing.max_non_turbo_ratio.unwrap_or(known.max_non_turbo_ratio);
        Ok(source)
    }

    /// Also refuses a recording that was made without timestamps.
    pub fn timed(input: &'a Input, timing: &TimingOptions) -> Result<Self> {
        let source = Self::new(input, timing)?;
        source.recording.as_ref().map(Recording::timed_intel_pt).transpose()?;
        Ok(source)
    }

    /// Fails if the recording has no PT trace.
    pub fn from_recording(recording: Recording<'a>) -> Result<Self> {
        let config = config_of(&recording, &recording.intel_pt()?);
        let (mut queues, mut buffers, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (number, queue) in (0..).zip(&recording.queues) {
            let first = buffers.len();
            for buffer in &queue.buffers {
                let mut flags = BufferFlags::empty();
                flags.set(BufferFlags::SNAPSHOT, queue.overlapping);
                flags.set(BufferFlags::LOST_BEFORE, buffer.lost_before);
                flags.set(BufferFlags::PER_THREAD, matches!(queue.owner, Owner::Thread(_)));
                let reference = (buffer.reference != 0).then_some(buffer.reference);
                let trace = Buffer::new(buffer.bytes, number).with_flags(flags).with_reference(reference);
                buffers.push(trace.with_aux_offset(Some(buffer.aux_offset)));
                places.push(buffer.place);
            }
            queues.push(SourceQueue { owner: Some(queue.owner), buffers: first..buffers.len() });
        }
        let end = correlate::arrange(&mut buffers);
        Ok(Self {
            input: recording.data.input,
            recording: Some(recording),
            config,
            queues,
            buffers,
            end,
            places,
        })
    }

    fn raw(input: &'a Input) -> Result<Self> {
        ensure!(
            is_raw_pt(input.bytes()),
            "{} is not a trace: it has neither a perf.data header nor an Intel PT sync point; record with \
             `perf record -e intel_pt//`",
            input.name()
        );
        let mut buffers = vec![Buffer::new(input.bytes(), 0)];
        let end = correlate::arrange(&mut buffers);
        let queues = vec![SourceQueue { owner: None, buffers: 0..1 }];
        let places = vec![Place::File { file: 0, offset: 0 }];
        Ok(Self { input, recording: None, config: Config::default(), queues, buffers, end, places })
    }

    /// The size of the trace, without what snapshots repeat.
    pub fn trace_bytes(&self) -> u64 {
        self.buffers.iter().map(|buffer| buffer.fresh().len() as u64).sum()
    }

    /// Where a byte of a buffer lies.
    pub fn place(&self, buffer: usize, within: u64) -> Place {
        match self.places[buffer] {
            Place::File { file, offset } => Place::File { file, offset: offset + within },
            Place::Compressed => Place::Compressed,
        }
    }

    /// Says that these positions are unlikely to be read again.
    pub(super) fn release(&self, positions: &Range<u64>) {
        let fresh = Buffer::fresh_positions;
        let first = self.buffers.partition_point(|buffer| fresh(buffer).end <= positions.start);
        let nearby = self.buffers.iter().enumerate().skip(first);
        for (index, buffer) in nearby.take_while(|(_, buffer)| fresh(buffer).start < positions.end) {
            let (start, end) =
                (fresh(buffer).start.max(positions.start), fresh(buffer).end.min(positions.end));
            if let Place::File { file, offset } = self.place(index, start - buffer.position()) {
                let range = offset as usize..(offset + end.saturating_sub(start)) as usize;
                self.input.files()[file as usize].release(range);
            }
        }
    }

    /// The CPU or thread of a buffer.
    pub fn owner_of(&self, buffer: usize) -> Option<Owner> {
        self.queues[self.queues.partition_point(|queue| queue.buffers.end <= buffer)].owner
    }

    /// perf's time for a host TSC, where the recording allows.
    pub fn nanoseconds(&self, tsc: u64) -> Option<u64> {
        Some(self.recording.as_ref()?.time_conv?.to_ns(tsc))
    }
}

fn config_of(recording: &Recording<'_>, pt: &PtConfig) -> Config {
    let mut config = Config::default();
    config.has_tma = pt.mtc;
    config.start_tsc = recording.earliest_tsc();
    config.timing.tsc_ctc = pt.tsc_ctc_ratio.and_then(|(tsc, ctc)| Ratio::new(tsc, ctc));
    config.timing.mtc_period = pt.mtc.then_some(pt.mtc_period);
    config.timing.max_non_turbo_ratio = pt.max_non_turbo_ratio;
    config
}
