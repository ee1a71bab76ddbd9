//! From the interpreter's steps to stamps with their evidence.

use core::mem;

use super::evidence::{Evidence, Seen, UNSTATED_VMCS};
use crate::clock::{MtcRun, Tma};
use crate::packet::Damage;
use crate::stream::{Interpreter, Side, Step};

/// The most bytes of a PSB+ that may follow its TSC. Real ones are under 100 bytes in all.
pub(super) const PSB_REACH: u64 = 192;

/// The most bytes from a TSC outside PSB+ to its TMA.
pub(super) const TMA_REACH: usize = 48;

pub(crate) type Sink<'a> = dyn FnMut(Result<Evidence, Damage>) + 'a;

/// Gathers what the packets around each timestamp say of it.
#[derive(Clone, Debug)]
pub(crate) struct Gatherer {
    /// A TSC that waits for its TMA, or for the end of its PSB+.
    pending: Option<Evidence>,
    /// The MTCs since the last stamp.
    pub(super) mtcs: MtcRun,
    /// It is shown every packet.
    sees_all: bool,
    /// A VMCS packet has come since the last PSB.
    vmcs_is_stated: bool,
    /// No other can have been loaded unseen since.
    vmcs_is_fresh: bool,
    /// Packets were lost since the last stamp.
    broken: bool,
}

impl Gatherer {
    pub(crate) const fn new(sees_all: bool) -> Self {
        let mtcs = MtcRun::EMPTY;
        Self { pending: None, mtcs, sees_all, vmcs_is_stated: false, vmcs_is_fresh: false, broken: false }
    }

    /// The position of the stamp that waits for more evidence.
    #[inline(always)]
    pub(crate) fn pending(&self) -> Option<u64> {
        self.pending.as_ref().map(|stamp| stamp.position)
    }

    /// Takes the step that `stream` has just made. It yields at most two finds.
    #[inline(always)]
    pub(crate) fn on_step(&mut self, stream: &Interpreter, offset: u64, step: Step, sink: &mut Sink<'_>) {
        if let Some(position) = self.pending() {
            let distance = offset.wrapping_sub(position);
            if matches!(step, Step::PsbEnd) && distance <= PSB_REACH {
                self.pending.iter_mut().for_each(|stamp| stamp.seen |= Seen::IN_PSB);
            }
            if !may_follow(step, distance, stream.in_psb()) {
                self.release(sink);
            }
        }
        match step {
            Step::Mtc(payload) if self.sees_all => self.mtcs.push(payload),
            Step::Tsc(value) => {
                self.pending = Some(self.evidence(stream, offset.wrapping_add(1), value, Seen::TSC))
            }
            Step::PebsTime(value) => {
                sink(Ok(self.evidence(stream, offset.wrapping_add(1), value, Seen::PEBS)))
            }
            Step::Tma(tma) => self.on_tma(stream, offset, Some(tma), sink),
            Step::SpoiledTma => self.on_tma(stream, offset, None, sink),
            Step::Psb => (self.vmcs_is_stated, self.vmcs_is_fresh) = (false, false),
            Step::PsbEnd => self.vmcs_is_fresh &= stream.is_in_sight(),
            Step::Disable(_) | Step::Stop => self.vmcs_is_fresh = false,
            Step::Overflow => (self.vmcs_is_fresh, self.broken) = (false, true),
            Step::Damage(fault) => {
                self.on_loss(sink);
                sink(Err(Damage { offset, fault }));
            }
            Step::Vmcs { .. } | Step::Paging { .. } => {
                if matches!(step, Step::Vmcs { .. }) {
                    self.on_vmcs();
                }
                // PSB+ states the context in no fixed order.
                let (vmcs, seen) = self.context(stream);
                if let Some(stamp) = &mut self.pending {
                    (stamp.vmcs, stamp.seen) = (vmcs, (stamp.seen - Seen::CONTEXT) | seen);
                }
            }
            _ => {}
        }
    }

    pub(super) fn on_vmcs(&mut self) {
        (self.vmcs_is_stated, self.vmcs_is_fresh) = (true, true);
    }

    /// The stream breaks off here.
    pub(crate) fn on_loss(&mut self, sink: &mut Sink<'_>) {
        self.release(sink);
        (self.vmcs_is_stated, self.vmcs_is_fresh, self.broken) = (false, false, true);
    }

    /// Ends the stream, or a piece of it. A last mark carries the MTCs since the last stamp.
    pub(super) fn finish(&mut self, stream: &Interpreter, sink: &mut Sink<'_>) {
        self.release(sink);
        self.broken |= stream.decoded() != stream.offset();
        let mark = self.evidence(stream, stream.decoded(), 0, Seen::empty());
        sink(Ok(Evidence { seen: mark.seen - Seen::CONTEXT, ..mark }));
    }

    fn on_tma(&mut self, stream: &Interpreter, offset: u64, tma: Option<Tma>, sink: &mut Sink<'_>) {
        let Some(stamp) = self.pending.as_mut().filter(|stamp| !stamp.saw(Seen::TMA | Seen::SPOILED_TMA))
        else {
            return;
        };
        stamp.tma_distance = offset.wrapping_sub(stamp.position) as u16;
        stamp.seen |= if tma.is_some() { Seen::TMA } else { Seen::SPOILED_TMA };
        stamp.tma = tma.unwrap_or(stamp.tma);
        // A stray byte that is still to come is covered by the stamp's patch, so the stamp waits for it.
        if !stream.in_psb() && !stream.awaits_stray_byte() {
            self.release(sink);
        }
    }

    /// The VMCS, and the `CONTEXT` flags.
    #[inline(always)]
    fn context(&self, stream: &Interpreter) -> (u64, Seen) {
        // Outside PSB+, only one who has seen every packet knows that tracing was on all the while.
        let is_sure = stream.in_psb() || self.sees_all;
        let mut seen = match stream.last_pip() {
            Some((Side::Host, true)) if is_sure => Seen::ROOT,
            Some((Side::Guest, true)) if is_sure => Seen::NON_ROOT | Seen::LAST_PIP_NON_ROOT,
            Some((Side::Guest, _)) => Seen::LAST_PIP_NON_ROOT,
            _ => Seen::empty(),
        };
        seen.set(Seen::FRESH_VMCS, is_sure && self.vmcs_is_fresh && stream.is_in_sight());
        (stream.vmcs_payload().filter(|_| self.vmcs_is_stated).unwrap_or(UNSTATED_VMCS), seen)
    }

    #[inline(always)]
    fn evidence(&mut self, stream: &Interpreter, position: u64, value: u64, kind: Seen) -> Evidence {
        let (vmcs, mut seen) = self.context(stream);
        seen.set(Seen::BROKEN, mem::take(&mut self.broken) || !self.sees_all);
        let mtcs = mem::replace(&mut self.mtcs, MtcRun::EMPTY);
        Evidence { position, value, vmcs, mtcs, seen: seen | kind, ..Evidence::EMPTY }
    }

    #[inline(always)]
    fn release(&mut self, sink: &mut Sink<'_>) {
        if let Some(stamp) = self.pending.take() {
            sink(Ok(stamp));
        }
    }
}

/// Whether a step can come between a TSC and the last of its evidence.
#[inline(always)]
fn may_follow(step: Step, distance: u64, in_psb: bool) -> bool {
    match step {
        Step::Psb | Step::Tsc(_) | Step::PebsTime(_) => false,
        _ if in_psb => distance <= PSB_REACH,
        Step::Pad | Step::Cyc(_) | Step::Mtc(_) | Step::Cbr(_) | Step::Tma(_) | Step::SpoiledTma => {
            distance <= TMA_REACH as u64
        }
        _ => false,
    }
}
