//! What to decode, and running the decoders over it.

use std::num::NonZeroUsize;

use anyhow::Result;
use ptcorr_core::flow::{Detail, FlowConfig, FlowRecord};
use ptcorr_core::guests::{Guests, Interval};
use ptcorr_core::recording::{Correlated, Owner};
use ptcorr_core::room::Room;

use super::context::Locator;
use super::merge::{self, Consumer};
use super::plan::{Planner, QueueTrace};
use super::worker::{Idle, Workshop};
use crate::correlation::Progress;
use crate::room::{Arena, HeapRoom};
use crate::symbols::Symbols;

/// The part of a recording that is wanted. The default is all of it.
#[derive(Clone, Debug, Default)]
pub struct FlowSelection {
    /// In host TSC values. Only the PSB periods that touch it are decoded.
    pub time: Option<Interval>,
    /// The CPUs, or threads that perf followed.
    pub owners: Option<Vec<Owner>>,
    /// Whether each of the model's vCPUs is wanted, with what its thread does in the host. Nothing else is then.
    pub vcpus: Option<Vec<bool>>,
}

impl FlowSelection {
    /// A record with no time passes only when no time is asked for.
    #[inline]
    pub(super) fn takes_time(&self, record: &FlowRecord) -> bool {
        self.time.is_none_or(|window| record.tsc().is_some_and(|tsc| window.contains(tsc)))
    }

    #[inline]
    pub(super) fn takes_vcpu(&self, vcpu: Option<usize>) -> bool {
        self.vcpus.as_ref().is_none_or(|wanted| vcpu.is_some_and(|vcpu| wanted.get(vcpu) == Some(&true)))
    }
}

/// Decodes a recording. Each call is one pass, and returns a note for each cause of gaps.
///
/// ```no_run
/// use ptcorr_hosted::flow::Flow;
/// use ptcorr_hosted::symbols::Symbols;
///
/// let input = ptcorr_hosted::open("perf.data")?;
/// let (correlated, guests) = input.traced_guests(&Default::default())?;
/// let symbols = Symbols::new(&input, &correlated.recording, Default::default());
/// let (queues, _notes) = Flow::new(&correlated, &guests, &symbols).count()?;
/// for queue in queues {
///     println!("{}: {} instructions in guests", queue.owner, queue.counts.guest);
/// }
/// # anyhow::Ok(())
/// ```
pub struct Flow<'f, 'a> {
    /// What is wanted.
    pub selection: FlowSelection,
    /// How many threads decode; one for each core if `None`.
    pub threads: Option<NonZeroUsize>,
    /// Shows how far it has come.
    pub progress: Option<Progress>,
    correlated: &'f Correlated<'a>,
    pub(super) symbols: &'f Symbols<'a>,
    pub(super) locator: Locator<'f, 'a>,
}

impl<'f, 'a> Flow<'f, 'a> {
    /// The model's times must be the trace's. The code comes from the same files as the symbols.
    pub fn new(correlated: &'f Correlated<'a>, guests: &'f Guests<'a>, symbols: &'f Symbols<'a>) -> Self {
        let locator = Locator::new(guests, &symbols.images);
        Self {
            selection: FlowSelection::default(),
            threads: None,
            progress: None,
            correlated,
            symbols,
            locator,
        }
    }

    /// The selected queues, in the order in which a consumer knows them.
    pub(super) fn traces(&self) -> Vec<QueueTrace<'a>> {
        let all =
            self.correlated.recording.queues.iter().map(|queue| QueueTrace::new(self.correlated, queue));
        all.filter(|trace| self.selection.owners.as_ref().is_none_or(|owners| owners.contains(&trace.owner)))
            .collect()
    }

    pub(super) fn run(
        &self,
        traces: &[QueueTrace<'a>],
        detail: Detail,
        consumer: &mut dyn Consumer,
    ) -> Result<()> {
        let (correlated, window) = (self.correlated, self.selection.time);
        let jobs = Planner { correlated, window }.jobs(traces);
        let bytes = jobs.iter().map(|job| job.offsets.end - job.offsets.start).sum();
        let progress = self.progress.map_or_else(|| Box::new(|_| {}) as _, |start| start("decoding", bytes));

        let mut config = FlowConfig::of(&correlated.recording);
        config.detail = detail;
        let arena = Arena::default();
        let room = HeapRoom::new(&arena, self.threads);
        let last_tsc = window.map_or(u64::MAX, |window| window.end);
        let (locator, idle) = (&self.locator, Idle::default());
        let workshop = Workshop { correlated, locator, traces, config, last_tsc, room: &room, idle };
        merge::run(&workshop, &jobs, room.threads(), &progress, consumer)
    }
}
