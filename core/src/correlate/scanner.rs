//! From packets to stamps with their evidence.

use core::mem;

use super::Config;
use super::crystal::{Crystal, MtcRun, Tma};
use super::evidence::{Evidence, Seen, UNSTATED_VMCS};
use super::skim::{self, TMA_REACH};
use crate::packet::{Damage, Decoded, Decoder, Packet};
use crate::search::{Engine, Needle};

/// The most bytes of a PSB+ that may follow its TSC. Real ones are under 100 bytes in all.
pub(super) const PSB_REACH: u64 = 192;

const PEBS_BASIC_BLOCK: u8 = 4;
const PEBS_TIMESTAMP_ITEM: u8 = 2;

pub(super) type Sink<'a> = dyn FnMut(Result<Evidence, Damage>) + 'a;

/// What is known of who runs.
#[derive(Clone, Copy, Debug)]
struct Context {
    vmcs: u64,
    /// `ROOT`, `NON_ROOT` and `FRESH_VMCS`, for as long as nothing can have changed unseen.
    fresh: Seen,
    /// Packets are enabled, so a change would be seen.
    enabled: bool,
}

impl Context {
    const UNKNOWN: Self = Self { vmcs: UNSTATED_VMCS, fresh: Seen::empty(), enabled: false };

    fn lose_sight(&mut self) {
        *self = Self { vmcs: self.vmcs, ..Self::UNKNOWN };
    }
}

#[derive(Clone, Debug)]
pub(super) struct Scanner {
    decoder: Decoder,
    engine: Engine,
    /// What a quick scan searches for. `None` walks every packet.
    needle: Option<Needle>,
    crystal: Option<Crystal>,
    context: Context,
    in_psb: bool,
    in_basic_block: bool,
    /// The last packet was a CYC whose last byte may be the first of an OVF (erratum SKD007).
    after_suspect_cyc: bool,
    /// Only timing packets have come since an OVF, so a FUP would say that packets are enabled.
    after_overflow: bool,
    broken: bool,
    mtcs: MtcRun,
    /// A TSC that waits for its TMA, or for the end of its PSB+.
    pending: Option<Evidence>,
    /// The VMCS under which a TMA was last spoiled.
    spoiled_vmcs: Option<u64>,
}

impl Scanner {
    pub(super) fn new(config: &Config, position: u64) -> Self {
        let needle = if config.has_tma { Needle::Landmark } else { Needle::LandmarkOrTsc };
        Self {
            decoder: Decoder::at(position),
            engine: config.engine.unwrap_or_else(Engine::best),
            needle: (!config.verify).then_some(needle),
            crystal: Crystal::new(&config.timing),
            context: Context::UNKNOWN,
            in_psb: false,
            in_basic_block: false,
            after_suspect_cyc: false,
            after_overflow: false,
            broken: false,
            mtcs: MtcRun::EMPTY,
            pending: None,
            spoiled_vmcs: None,
        }
    }

    /// The position before which every stamp has been reported.
    pub(super) fn settled(&self) -> u64 {
        let decoded = self.decoder.offset().wrapping_sub(self.decoder.pending() as u64);
        self.pending.map_or(decoded, |stamp| stamp.position)
    }

    /// The bytes that were fed from there on.
    pub(super) fn held(&self) -> usize {
        self.decoder.offset().wrapping_sub(self.settled()) as usize
    }

    /// Scans a chunk the way that the configuration asks for.
    pub(super) fn feed(&mut self, mut input: &[u8], sink: &mut Sink<'_>) {
        let Some(needle) = self.needle else { return self.walk(input, sink) };
        while !input.is_empty() {
            let mut walk = 1;
            if self.may_skip() {
                let plan = skim::plan(self.engine, needle, input);
                self.decoder.skip(&mut input, plan.skip);
                walk = plan.walk;
            }
            let keep = input.len().saturating_sub(walk);
            while input.len() > keep {
                let within = input.len() - keep;
                self.walk_within(&mut input, within, sink);
            }
        }
    }

    /// Scans a chunk without missing a packet that is evidence or damage.
    pub(super) fn walk(&mut self, mut input: &[u8], sink: &mut Sink<'_>) {
        while !input.is_empty() {
            self.walk_one(&mut input, sink);
        }
    }

    /// Walks up to and through the next packet that may matter.
    pub(super) fn walk_one(&mut self, input: &mut &[u8], sink: &mut Sink<'_>) {
        self.walk_within(input, usize::MAX, sink);
    }

    /// As `walk_one`, but it need not go further than `limit`.
    #[inline(always)]
    fn walk_within(&mut self, input: &mut &[u8], limit: usize, sink: &mut Sink<'_>) {
        if self.may_skip() {
            let branches = self.engine.skip_branches(input, limit);
            self.decoder.skip(input, branches);
            if branches >= limit {
                return;
            }
        } else if self.engine != Engine::PLAIN && self.decoder.is_between_packets() && !self.after_suspect_cyc
        {
            // Half of a PSB+ is padding.
            let pads = input.first_chunk().map_or(0, |next| u128::from_le_bytes(*next).trailing_zeros() / 8);
            self.decoder.skip(input, pads.min(15) as usize);
        }
        self.step(input, sink);
    }

    /// Ends the stream, or a piece of it. A last mark carries the MTCs since the last stamp.
    pub(super) fn finish(&mut self, sink: &mut Sink<'_>) {
        self.release(sink);
        self.broken |= self.decoder.pending() != 0;
        let mark = self.evidence(self.settled(), 0, Seen::empty());
        sink(Ok(mark));
    }

    /// Goes on after lost data, from the next PSB.
    pub(super) fn restart(&mut self, sink: &mut Sink<'_>) {
        self.on_loss(sink);
        self.decoder = Decoder::at(self.decoder.offset());
    }

    fn may_skip(&self) -> bool {
        let busy = self.in_psb || self.pending.is_some() || self.after_suspect_cyc || self.after_overflow;
        !busy && self.decoder.is_between_packets() && self.engine != Engine::PLAIN
    }

    fn step(&mut self, input: &mut &[u8], sink: &mut Sink<'_>) {
        match self.decoder.decode_rare(input) {
            Some(Ok(decoded)) => self.on_packet(&decoded, sink),
            Some(Err(damage)) => {
                self.on_loss(sink);
                sink(Err(damage));
            }
            None => {}
        }
    }

    #[inline(always)]
    fn on_packet(&mut self, decoded: &Decoded, sink: &mut Sink<'_>) {
        let Decoded { offset, len, packet } = *decoded;
        let walking = self.needle.is_none();
        if self
            .pending
            .as_ref()
            .is_some_and(|stamp| !self.may_follow(offset.wrapping_sub(stamp.position), &packet))
        {
            self.release(sink);
        }
        let after_suspect_cyc = mem::take(&mut self.after_suspect_cyc);
        let after_overflow = self.after_overflow;
        self.after_overflow &=
            matches!(packet, Packet::Pad | Packet::Mtc(_) | Packet::Cyc(_) | Packet::Cbr(_));
        match packet {
            Packet::Psb => (self.in_psb, self.context) = (true, Context::UNKNOWN),
            Packet::PsbEnd => {
                self.pending.iter_mut().for_each(|stamp| stamp.seen |= Seen::IN_PSB);
                self.release(sink);
                self.in_psb = false;
                if !self.context.enabled {
                    self.context.lose_sight();
                }
            }
            Packet::Tsc(value) => {
                self.pending = Some(self.evidence(offset.wrapping_add(1), value, Seen::TSC))
            }
            Packet::Tma { ctc, fast_counter } => self.on_tma(offset, Some(Tma { ctc, fast_counter }), sink),
            Packet::SpoiledTma(_) => self.on_tma(offset, None, sink),
            Packet::Bbp { kind, wide } => self.in_basic_block = wide && kind == PEBS_BASIC_BLOCK,
            Packet::Bip { id: PEBS_TIMESTAMP_ITEM, payload, .. } if self.in_basic_block => {
                sink(Ok(self.evidence(offset.wrapping_add(1), payload, Seen::PEBS)));
            }
            Packet::Vmcs(vmcs) => {
                self.context.vmcs = vmcs;
                self.context.fresh |= Seen::FRESH_VMCS;
            }
            Packet::Pip { non_root, .. } => {
                self.context.fresh.set(Seen::NON_ROOT, non_root);
                self.context.fresh.set(Seen::ROOT, !non_root);
            }
            Packet::Fup(_) if self.in_psb || after_overflow => self.context.enabled = true,
            Packet::TipPge(_) => self.context.enabled = true,
            Packet::TipPgd(_) | Packet::TraceStop => self.context.lose_sight(),
            Packet::Ovf => {
                self.on_loss(sink);
                self.after_overflow = true;
            }
            Packet::Mtc(payload) if walking => self.mtcs.push(payload),
            // As CYC packets, the bytes of that OVF are a last group of 1, and then 30 cycles.
            Packet::Cyc(30) if after_suspect_cyc && len == 1 => self.on_loss(sink),
            Packet::Cyc(cycles) if walking && len > 1 => {
                self.after_suspect_cyc = cycles >> (7 * len - 9) == 1;
            }
            _ => {}
        }
    }

    /// Whether a packet can come between a TSC and the last of its evidence.
    #[inline(always)]
    fn may_follow(&self, distance: u64, next: &Packet) -> bool {
        match next {
            Packet::Psb | Packet::Tsc(_) | Packet::Bip { .. } => false,
            _ if self.in_psb => distance <= PSB_REACH,
            Packet::Pad
            | Packet::Cyc(_)
            | Packet::Mtc(_)
            | Packet::Cbr(_)
            | Packet::Tma { .. }
            | Packet::SpoiledTma(_) => distance <= TMA_REACH as u64,
            _ => false,
        }
    }

    fn on_tma(&mut self, offset: u64, tma: Option<Tma>, sink: &mut Sink<'_>) {
        let Some(stamp) = self.pending.as_mut().filter(|stamp| !stamp.saw(Seen::TMA | Seen::SPOILED_TMA))
        else {
            return;
        };
        stamp.tma_distance = offset.wrapping_sub(stamp.position) as u16;
        match tma {
            None => {
                stamp.seen |= Seen::SPOILED_TMA;
                self.spoiled_vmcs = Some(self.context.vmcs);
            }
            Some(tma) => {
                // One spoiled TMA in 32768 has its reserved bits clear. Its stray byte is still there.
                let implausible = self.crystal.is_some_and(|crystal| !crystal.is_plausible(tma));
                let same_guest = self.in_psb && self.context.fresh.contains(Seen::NON_ROOT);
                if self
                    .spoiled_vmcs
                    .is_some_and(|vmcs| implausible || same_guest && vmcs == self.context.vmcs)
                {
                    stamp.seen |= Seen::SPOILED_TMA;
                    // The stamp is held until that byte has come, since its patch covers it.
                    return self.decoder.drop_next_byte();
                } else {
                    stamp.seen |= Seen::TMA;
                    stamp.tma = tma;
                }
            }
        }
        if !self.in_psb {
            self.release(sink);
        }
    }

    fn on_loss(&mut self, sink: &mut Sink<'_>) {
        self.release(sink);
        self.context.lose_sight();
        self.in_psb = false;
        self.broken |= self.needle.is_none();
    }

    fn evidence(&mut self, position: u64, value: u64, mut seen: Seen) -> Evidence {
        // A quick scan passes over the packets that keep the context up to date.
        if !self.in_psb && self.context.enabled && self.needle.is_none() {
            seen |= self.context.fresh;
        }
        seen.set(Seen::BROKEN, mem::take(&mut self.broken));
        let mtcs = mem::replace(&mut self.mtcs, MtcRun::EMPTY);
        Evidence { position, value, vmcs: self.context.vmcs, mtcs, seen, ..Evidence::EMPTY }
    }

    fn release(&mut self, sink: &mut Sink<'_>) {
        if let Some(mut stamp) = self.pending.take() {
            // PSB+ states the context in no fixed order, so it is read at the end.
            if self.in_psb {
                stamp.vmcs = self.context.vmcs;
                stamp.seen |= self.context.fresh;
            }
            sink(Ok(stamp));
        }
    }
}
