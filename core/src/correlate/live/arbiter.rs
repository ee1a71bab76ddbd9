//! The forward pass for a caller that reads the steps itself, and wants times instead of patches.

use super::judge::Judge;
use super::{Counts, VmcsEntry};
use crate::clock::MtcRun;
use crate::clock::host::HostStamp;
use crate::correlate::Config;
use crate::correlate::evidence::Evidence;
use crate::correlate::gather::Gatherer;
use crate::packet::Damage;
use crate::stream::{Interpreter, Step};

/// Says what host time each TSC packet has, once the packets around it have come.
#[derive(Clone, Debug)]
pub(crate) struct Arbiter {
    gatherer: Gatherer,
    judge: Judge,
}

impl Arbiter {
    pub(crate) fn new(config: &Config) -> Self {
        Self { gatherer: Gatherer::new(true), judge: Judge::new(config) }
    }

    pub(crate) fn set_reference(&mut self, tsc: u64) {
        self.judge.reference = Some(tsc);
    }

    pub(crate) const fn counts(&self) -> Counts {
        self.judge.counts
    }

    /// Takes the MTCs among packets that were passed over.
    #[inline(always)]
    pub(crate) fn on_mtcs(&mut self, run: MtcRun) {
        self.gatherer.mtcs.append(run);
    }

    /// Takes the step that `stream` has just made. That may decide the last TSC packet before it.
    #[inline(always)]
    pub(crate) fn on_step(
        &mut self,
        table: &mut [VmcsEntry],
        stream: &Interpreter,
        offset: u64,
        step: Step,
    ) -> Option<HostStamp> {
        let (judge, mut decided) = (&mut self.judge, None);
        self.gatherer.on_step(stream, offset, step, &mut |found| decide(judge, table, found, &mut decided));
        decided
    }

    /// The stream breaks off here, so a TSC packet that waits is decided on what there is.
    pub(crate) fn on_loss(&mut self, table: &mut [VmcsEntry]) -> Option<HostStamp> {
        let (judge, mut decided) = (&mut self.judge, None);
        self.gatherer.on_loss(&mut |found| decide(judge, table, found, &mut decided));
        decided
    }
}

#[inline(never)]
fn decide(
    judge: &mut Judge,
    table: &mut [VmcsEntry],
    found: Result<Evidence, Damage>,
    decided: &mut Option<HostStamp>,
) {
    if let Some(known) = judge.on_found(table, found, &mut |_| {}) {
        let sure = |(tsc, tma)| HostStamp { tma, ..HostStamp::sure(tsc) };
        *decided = Some(known.map_or(HostStamp::UNSOLVED, sure));
    }
}
