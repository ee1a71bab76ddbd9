//! From bytes to stamps: a walk over every packet, or a quick scan from landmark to landmark.

use super::Config;
use super::gather::{Gatherer, Sink};
use super::skim::{PROOF_BYTES, Plan, Skim, Unproven};
use crate::clock::MtcRun;
use crate::search::{Engine, Needle};
use crate::stream::{Interpreter, Step};

/// The most bytes that are parsed because searches have gained nothing.
const MOST_PATIENCE: usize = 2048;

#[derive(Clone, Debug)]
pub(super) struct Scanner {
    stream: Interpreter,
    gatherer: Gatherer,
    /// What a quick scan searches for. `None` walks every packet.
    needle: Option<Needle>,
    /// In a quick scan, the first and the last MTC since the last stamp.
    sampled_mtcs: Option<[u8; 2]>,
}

impl Scanner {
    pub(super) fn new(config: &Config, position: u64) -> Self {
        let needle = if config.has_tma { Needle::Landmark } else { Needle::LandmarkOrTsc };
        let engine = config.engine.unwrap_or_else(Engine::best);
        Self {
            stream: Interpreter::new(position, &config.timing, config.errata, engine),
            gatherer: Gatherer::new(config.verify),
            needle: (!config.verify).then_some(needle),
            sampled_mtcs: None,
        }
    }

    /// The next byte starts a packet.
    pub(super) fn start_without_psb(&mut self) {
        self.stream.restart(self.stream.offset(), true);
    }

    /// The position before which every stamp has been reported.
    pub(super) fn settled(&self) -> u64 {
        self.gatherer.pending().unwrap_or(self.stream.decoded())
    }

    /// The bytes that were fed from there on.
    pub(super) fn held(&self) -> usize {
        self.stream.offset().wrapping_sub(self.settled()) as usize
    }

    /// Scans a chunk the way that the configuration asks for.
    pub(super) fn feed(&mut self, mut input: &[u8], sink: &mut Sink<'_>) {
        let Some(needle) = self.needle else {
            while !input.is_empty() {
                self.walk_one(&mut input, sink);
            }
            return;
        };
        let (mut keep, mut patience) = (input.len(), 0);
        while !input.is_empty() {
            if input.len() <= keep && self.may_skip() && self.stream.engine() != Engine::PLAIN {
                let plan = Skim { engine: self.stream.engine(), bytes: input }.plan(needle);
                keep = input.len().saturating_sub(plan.skip + plan.walk);
                // Where no jump is possible, the same bytes are parsed. Each time in a row, more are.
                let has_gained = self.jump(&mut input, &plan).is_ok() && plan.skip >= PROOF_BYTES;
                patience = if has_gained { 0 } else { (2 * patience + 1).min(MOST_PATIENCE) };
                keep = keep.saturating_sub(patience);
            }
            self.stream.pass_pads(&mut input);
            let Some((offset, step)) = self.stream.next(&mut input) else { continue };
            match step {
                Step::Mtc(payload) if self.samples_mtcs() => self.sample([payload; 2]),
                Step::Tsc(_) | Step::PebsTime(_) => self.hand_over_samples(),
                _ => {}
            }
            self.gatherer.on_step(&self.stream, offset, step, sink);
        }
    }

    /// Walks up to and through the next packet that may matter.
    #[inline]
    pub(super) fn walk_one(&mut self, input: &mut &[u8], sink: &mut Sink<'_>) {
        if self.may_skip() {
            self.gatherer.mtcs.append(self.stream.pass_routine(input));
        } else if self.stream.engine() != Engine::PLAIN {
            self.stream.pass_pads(input);
        }
        if let Some((offset, step)) = self.stream.next(input) {
            self.gatherer.on_step(&self.stream, offset, step, sink);
        }
    }

    /// Ends the stream, or a piece of it.
    pub(super) fn finish(&mut self, sink: &mut Sink<'_>) {
        self.hand_over_samples();
        self.gatherer.finish(&self.stream, sink);
    }

    /// Goes on after lost data, from the next PSB.
    pub(super) fn restart(&mut self, sink: &mut Sink<'_>) {
        self.gatherer.on_loss(sink);
        self.stream.restart(self.stream.offset(), false);
    }

    #[inline(always)]
    fn may_skip(&self) -> bool {
        self.stream.is_at_rest() && self.gatherer.pending().is_none()
    }

    /// Passes over the planned bytes, and takes from them what the next stamp needs.
    #[inline(always)]
    fn jump(&mut self, input: &mut &[u8], plan: &Plan) -> Result<(), Unproven> {
        let skipped =
            Skim { engine: self.stream.engine(), bytes: input.get(..plan.skip).unwrap_or_default() };
        let context = if plan.is_psb { [None; 2] } else { skipped.last_context()? };
        if self.samples_mtcs()
            && let Some(ends) = skipped.outer_mtcs(self.sampled_mtcs.map(|[first, _]| first))?
        {
            self.sample(ends);
        }
        for packet in context.into_iter().flatten() {
            if matches!(self.stream.note(packet), Step::Vmcs { .. }) {
                self.gatherer.on_vmcs();
            }
        }
        self.stream.jump(input, plan.skip);
        Ok(())
    }

    /// Where TMAs are spoiled, the MTCs on either side of a stamp say nearly as much.
    #[inline(always)]
    fn samples_mtcs(&self) -> bool {
        self.stream.has_spoiled_tmas()
    }

    fn sample(&mut self, [first, last]: [u8; 2]) {
        self.sampled_mtcs = Some([self.sampled_mtcs.map_or(first, |[first, _]| first), last]);
    }

    fn hand_over_samples(&mut self) {
        if let Some([first, last]) = self.sampled_mtcs.take() {
            self.gatherer.mtcs = MtcRun::of(first);
            self.gatherer.mtcs.push(last);
        }
    }
}
