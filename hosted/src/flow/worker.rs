//! Decoding one job.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use ptcorr_core::flow::{Cache, FlowConfig, FlowCounts, FlowDecoder, FlowRecord};
use ptcorr_core::recording::{Correlated, Part};
use ptcorr_core::room::Room;
use thread_local::ThreadLocal;

use super::code::NumberedCode;
use super::context::Locator;
use super::plan::{FlowJob, QueueTrace};
use crate::room::HeapRoom;

/// A PSB period has no bound, so a job pauses at this many records, and goes on when they have been used.
const MAX_RECORDS: usize = 1 << 16;
const RECORDS_AT_ONCE: usize = 1 << 10;

/// A block cache gets a word for so many bytes of trace, so that a short trace does not wait for a large one.
const TRACE_BYTES_PER_WORD: u64 = 8;
const MIN_CACHE_WORDS: u64 = 1 << 15;
/// 8 MiB holds the blocks of several busy kernels.
const MAX_CACHE_WORDS: u64 = 1 << 20;

/// What one decoder at a time needs, and the next one gains from.
struct Tools<'w, 'a> {
    cache: Cache<'w>,
    code: NumberedCode<'w, 'a>,
}

/// A job that has begun.
pub(super) struct Started<'w, 'a> {
    trace: &'w QueueTrace<'a>,
    /// What is left of the part that is being decoded; `None` at the end of the queue.
    part: Option<Part<'a>>,
    decoder: FlowDecoder,
    tools: Tools<'w, 'a>,
}

/// A job's next records.
#[derive(Default)]
pub(super) struct RecordBatch<'w, 'a> {
    storage: Vec<FlowRecord>,
    len: usize,
    /// The job's totals, in its last batch.
    pub(super) counts: FlowCounts,
    pub(super) rest: Option<Box<Started<'w, 'a>>>,
}

impl RecordBatch<'_, '_> {
    pub(super) fn records(&self) -> &[FlowRecord] {
        &self.storage[..self.len]
    }
}

/// Any number of threads can share it.
pub(super) struct Workshop<'w, 'a> {
    pub(super) correlated: &'w Correlated<'a>,
    pub(super) locator: &'w Locator<'w, 'a>,
    pub(super) traces: &'w [QueueTrace<'a>],
    pub(super) config: FlowConfig,
    /// No record after this host TSC is wanted.
    pub(super) last_tsc: u64,
    pub(super) room: &'w HeapRoom<'w>,
    pub(super) idle: Idle<'w, 'a>,
}

/// What earlier jobs have left, to be used again.
#[derive(Default)]
pub(super) struct Idle<'w, 'a> {
    /// Each thread keeps its own warm.
    tools: ThreadLocal<RefCell<Option<Tools<'w, 'a>>>>,
    /// Of jobs that paused, and were finished by a thread that has some.
    spare_tools: Mutex<Vec<Tools<'w, 'a>>>,
    storage: Mutex<Vec<Vec<FlowRecord>>>,
}

fn with<T, R>(list: &Mutex<Vec<T>>, act: impl FnOnce(&mut Vec<T>) -> R) -> R {
    act(&mut list.lock().unwrap_or_else(PoisonError::into_inner))
}

impl<'w, 'a> Workshop<'w, 'a> {
    pub(super) fn start(&self, job: &FlowJob) -> Result<RecordBatch<'w, 'a>> {
        let idle = self.idle.tools.get_or_default().take().or_else(|| with(&self.idle.spare_tools, Vec::pop));
        let mut tools = idle.map_or_else(|| self.new_tools(), Ok)?;
        let trace = &self.traces[job.trace];
        tools.code.owner = trace.owner;
        let decoder = FlowDecoder::for_part(self.config, job.offsets.clone(), job.continues);
        Ok(self.resume(Box::new(Started { trace, part: trace.part_from(job.offsets.start), decoder, tools })))
    }

    fn new_tools(&self) -> Result<Tools<'w, 'a>> {
        let words = self.correlated.recording.trace_bytes() / TRACE_BYTES_PER_WORD;
        let storage = self.room.lend(words.clamp(MIN_CACHE_WORDS, MAX_CACHE_WORDS) as usize, 0);
        let storage =
            storage.map_err(|_| anyhow!("there is no memory for a block cache; give fewer --threads"))?;
        Ok(Tools { cache: Cache::new(storage), code: NumberedCode::new(self.locator) })
    }

    pub(super) fn resume(&self, mut started: Box<Started<'w, 'a>>) -> RecordBatch<'w, 'a> {
        let mut batch = RecordBatch {
            storage: with(&self.idle.storage, Vec::pop).unwrap_or_default(),
            ..RecordBatch::default()
        };
        while batch.len < MAX_RECORDS {
            let is_done = self.decode(&mut started, &mut batch);
            if is_done
                || batch.records().last().and_then(FlowRecord::tsc).is_some_and(|tsc| tsc > self.last_tsc)
            {
                batch.counts = started.decoder.counts();
                let displaced = self.idle.tools.get_or_default().replace(Some(started.tools));
                with(&self.idle.spare_tools, |spare| spare.extend(displaced));
                return batch;
            }
        }
        RecordBatch { rest: Some(started), ..batch }
    }

    pub(super) fn recycle(&self, batch: &mut RecordBatch<'w, 'a>) {
        batch.len = 0;
        with(&self.idle.storage, |idle| idle.push(std::mem::take(&mut batch.storage)));
    }

    /// Adds some records, and says whether they are the job's last.
    fn decode(&self, started: &mut Started<'w, 'a>, batch: &mut RecordBatch<'w, 'a>) -> bool {
        let Started { trace, part, decoder, tools: Tools { cache, code } } = started;
        if batch.storage.len() < batch.len + RECORDS_AT_ONCE {
            batch.storage.resize(batch.len + RECORDS_AT_ONCE, FlowRecord::EMPTY);
        }
        let records = &mut batch.storage[batch.len..][..RECORDS_AT_ONCE];
        let count = match part {
            Some(part) => decoder.decode_part(self.correlated, part, code, cache, records),
            None => decoder.decode(&mut &[][..], code, cache, records),
        };
        batch.len += count;
        if count == RECORDS_AT_ONCE {
            return false;
        }
        if decoder.is_done() || part.is_none() {
            return true;
        }
        *part = trace.part_from(decoder.offset());
        if part.is_none() {
            decoder.finish();
        }
        false
    }
}
