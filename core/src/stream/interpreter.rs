//! The state of a stream, and what each packet does to it.

use bitflags::bitflags;

use super::errata::Errata;
use super::step::{Binding, Side, Step};
use crate::clock::{Timing, Tma};
use crate::packet::{Damage, Decoded, Decoder, Ip, NO_VMCS, Packet};
use crate::search::Engine;

/// No VMCS packet has been seen, which differs from one that says that none is loaded.
const UNSTATED: u64 = NO_VMCS + 1;
/// Nine bits.
const LARGEST_FAST_COUNTER: u16 = 0x1ff;

const CFE_VM_ENTRY: u8 = 7;
const CFE_VM_EXIT: u8 = 8;
const CFE_VM_EXIT_WITH_VECTOR: u8 = 9;
const EVD_EXIT_QUALIFICATION: u8 = 1;
const EVD_EXIT_REASON: u8 = 2;
const PEBS_BASIC_BLOCK: u8 = 4;
const PEBS_TIMESTAMP_ITEM: u8 = 2;

bitflags! {
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub(super) struct StreamFlags: u8 {
        const IN_PSB = 1;
        /// Packets are enabled, so a change of side would show.
        const ENABLED = 1 << 1;
        /// A PIP has told the side, and no change can have gone unseen.
        const SIDE_IS_FRESH = 1 << 2;
        /// The open PEBS block has a timestamp still to come.
        const AWAITS_PEBS_TIME = 1 << 3;
        /// The last packet was a CYC whose last byte may be the first of an OVF.
        const AFTER_CYC_02 = 1 << 4;
        /// The kernel is traced.
        const HAS_SEEN_PIP = 1 << 5;
    }
}

/// Turns one CPU's bytes, cut anywhere, into [`Step`]s.
#[derive(Clone, Debug)]
pub(crate) struct Interpreter {
    pub(super) decoder: Decoder,
    pub(super) last_ip: u64,
    vmcs: u64,
    /// The VMCS of the last guest that was seen to run at a spoiled TMA.
    spoiled_vmcs: u64,
    has_spoiled: bool,
    largest_fast_counter: u16,
    errata: Errata,
    engine: Engine,
    pub(super) state: StreamFlags,
    side: Option<Side>,
    /// What the last PIP since the last PSB or loss said.
    last_pip: Option<Side>,
    binding: Option<Binding>,
}

impl Interpreter {
    /// One whose first byte has this offset. It starts at the first PSB.
    pub(crate) fn new(offset: u64, timing: &Timing, errata: Errata, engine: Engine) -> Self {
        let largest = timing.tsc_ctc.map_or(i64::MAX, |ratio| ratio.ticks(1) + i64::from(!ratio.is_whole()));
        Self {
            decoder: Decoder::at(offset),
            last_ip: 0,
            vmcs: UNSTATED,
            spoiled_vmcs: u64::MAX,
            has_spoiled: false,
            largest_fast_counter: largest.min(LARGEST_FAST_COUNTER.into()) as u16,
            errata,
            engine,
            state: StreamFlags::empty(),
            side: None,
            last_pip: None,
            binding: None,
        }
    }

    /// Forgets the stream so far. The next byte has this offset; unless it starts a packet, a PSB is awaited.
    pub(crate) fn restart(&mut self, offset: u64, starts_packet: bool) {
        self.decoder = if starts_packet { Decoder::at_packet(offset) } else { Decoder::at(offset) };
        self.forget();
    }

    /// The offset of the next byte of input.
    pub(crate) const fn offset(&self) -> u64 {
        self.decoder.offset()
    }

    /// The offset of the first byte that is in no whole packet yet.
    pub(crate) const fn decoded(&self) -> u64 {
        self.decoder.offset().wrapping_sub(self.decoder.pending() as u64)
    }

    pub(crate) const fn engine(&self) -> Engine {
        self.engine
    }

    pub(crate) const fn in_psb(&self) -> bool {
        self.state.contains(StreamFlags::IN_PSB)
    }

    /// Who runs, as far as the trace has shown. Out of context, that may have changed unseen.
    #[cfg(feature = "vmx")]
    pub(crate) const fn side(&self) -> Option<Side> {
        self.side
    }

    /// Whether a change of side or of VMCS would show now.
    pub(crate) fn is_in_sight(&self) -> bool {
        self.state.intersects(StreamFlags::IN_PSB | StreamFlags::ENABLED)
    }

    /// What the last PIP said, and whether that still holds for certain.
    pub(crate) fn last_pip(&self) -> Option<(Side, bool)> {
        Some((self.last_pip?, self.is_in_sight() && self.state.contains(StreamFlags::SIDE_IS_FRESH)))
    }

    /// The payload of the last VMCS packet since PSB, or before it for a PSB+ that has none.
    pub(crate) const fn vmcs_payload(&self) -> Option<u64> {
        if self.vmcs == UNSTATED { None } else { Some(self.vmcs) }
    }

    #[cfg(feature = "vmx")]
    pub(crate) fn loaded_vmcs(&self) -> Option<u64> {
        (self.vmcs < NO_VMCS).then_some(self.vmcs)
    }

    #[cfg(feature = "vmx")]
    pub(crate) const fn has_seen_pip(&self) -> bool {
        self.state.contains(StreamFlags::HAS_SEEN_PIP)
    }

    pub(crate) const fn has_spoiled_tmas(&self) -> bool {
        self.has_spoiled
    }

    /// Whether it is at a packet boundary, and no packet so far waits for a later one.
    #[inline(always)]
    pub(crate) fn is_at_rest(&self) -> bool {
        self.decoder.is_between_packets()
            && self.binding.is_none()
            && !self.state.intersects(StreamFlags::IN_PSB | StreamFlags::AFTER_CYC_02)
    }

    /// Tracing was switched off. The host that did so also switches it on, but a guest may exit meanwhile.
    #[cfg(feature = "vmx")]
    pub(crate) fn pause(&mut self) {
        self.side = self.side.filter(|side| *side == Side::Host);
    }

    /// The last packet was a TMA that erratum SKZ84 spoiled, though it did not look so.
    #[cfg(feature = "vmx")]
    pub(crate) fn drop_stray_byte(&mut self) {
        self.decoder.drop_next_byte();
    }

    pub(crate) fn awaits_stray_byte(&self) -> bool {
        self.decoder.awaits_stray_byte()
    }

    /// Takes the side from a CFE that had no PIP beside it.
    #[cfg(feature = "vmx")]
    pub(crate) fn cross_to(&mut self, side: Side) {
        self.side = Some(side);
    }

    /// The next step and its offset. `None` means that `input` is used up.
    #[inline(always)]
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Option<(u64, Step)> {
        Some(match self.decoder.decode_rare(input)? {
            Ok(Decoded { offset, len, packet }) => (offset, self.interpret(packet, len)),
            Err(Damage { offset, fault }) => {
                self.forget();
                (offset, Step::Damage(fault))
            }
        })
    }

    fn forget(&mut self) {
        (self.last_ip, self.vmcs, self.state) = (0, UNSTATED, StreamFlags::empty());
        (self.side, self.last_pip, self.binding) = (None, None, None);
    }

    #[inline(always)]
    pub(super) fn expand(&mut self, ip: Ip) -> Option<u64> {
        self.last_ip = ip.expand(self.last_ip)?;
        Some(self.last_ip)
    }

    /// A branch ends the wait for a FUP. After OVF, that is erratum SKD010.
    #[inline(always)]
    pub(super) fn branch(&mut self, step: Step) -> Step {
        self.binding = None;
        step
    }

    #[inline(always)]
    fn bind(&mut self, has_fup: bool, binding: Binding, step: Step) -> Step {
        if has_fup {
            self.binding = Some(binding);
        }
        step
    }

    #[inline(always)]
    pub(super) fn interpret(&mut self, packet: Packet, len: u8) -> Step {
        let after_cyc_02 = self.state.contains(StreamFlags::AFTER_CYC_02);
        self.state -= StreamFlags::AFTER_CYC_02;
        match packet {
            Packet::Pad => Step::Pad,
            Packet::Tnt { bits, count } => self.branch(Step::Outcomes { bits: bits.into(), count }),
            Packet::LongTnt { bits, count } => self.branch(Step::Outcomes { bits, count }),
            Packet::Tip(ip) => {
                let target = self.expand(ip);
                self.branch(Step::Target(target))
            }
            // As CYC packets, the bytes of that OVF are a last group of 1, and then 30 cycles.
            Packet::Cyc(30) if after_cyc_02 && len == 1 => self.on_overflow(),
            Packet::Cyc(cycles) => {
                if len > 1 && cycles >> (7 * len - 9) == 1 && self.errata.contains(Errata::SKD007) {
                    self.state |= StreamFlags::AFTER_CYC_02;
                }
                Step::Cyc(cycles)
            }
            Packet::Mtc(payload) => Step::Mtc(payload),
            Packet::TipPge(ip) => {
                self.state |= StreamFlags::ENABLED;
                let target = self.expand(ip);
                self.branch(Step::Enable(target))
            }
            Packet::TipPgd(ip) => {
                let target = self.expand(ip);
                self.state -= StreamFlags::ENABLED | StreamFlags::SIDE_IS_FRESH;
                let is_stray = self.binding == Some(Binding::Overflow) && self.errata.contains(Errata::APL11);
                self.branch(if is_stray { Step::Other } else { Step::Disable(target) })
            }
            Packet::Fup(ip) => {
                let ip = self.expand(ip);
                let binding = self.binding.take();
                let binding = if self.in_psb() { Some(Binding::Psb) } else { binding };
                if matches!(binding, Some(Binding::Psb | Binding::Overflow)) {
                    self.state |= StreamFlags::ENABLED;
                }
                binding.map_or(Step::Source(ip), |binding| Step::Place(ip, binding))
            }
            Packet::Pip { cr3, non_root } => {
                let side = if non_root { Side::Guest } else { Side::Host };
                self.state |= StreamFlags::SIDE_IS_FRESH | StreamFlags::HAS_SEEN_PIP;
                self.last_pip = Some(side);
                let before = self.side.replace(side);
                self.branch(Step::Paging { cr3, before })
            }
            Packet::Vmcs(vmcs) => {
                let before = self.side;
                self.vmcs = vmcs;
                if !self.in_psb() {
                    // Only the host runs VMPTRLD: a guest's own causes an exit.
                    (self.side, self.binding) = (Some(Side::Host), None);
                }
                Step::Vmcs { before }
            }
            Packet::Psb => {
                self.state = self.state & StreamFlags::HAS_SEEN_PIP | StreamFlags::IN_PSB;
                (self.last_ip, self.last_pip) = (0, None);
                self.branch(Step::Psb)
            }
            Packet::PsbEnd => {
                self.state -= StreamFlags::IN_PSB;
                self.branch(Step::PsbEnd)
            }
            Packet::Tsc(tsc) => Step::Tsc(tsc),
            Packet::Tma { ctc, fast_counter } => self.on_tma(Tma { ctc, fast_counter }),
            Packet::SpoiledTma(_) => {
                // A guest's PSB+ states its VMCS. Before another, a jump may have passed over the last one.
                if self.last_pip == Some(Side::Guest) {
                    self.spoiled_vmcs = self.vmcs;
                }
                self.has_spoiled = true;
                Step::SpoiledTma
            }
            Packet::Cbr(ratio) => Step::Cbr(ratio),
            Packet::Ovf => self.on_overflow(),
            Packet::TraceStop => {
                self.state -= StreamFlags::ENABLED | StreamFlags::SIDE_IS_FRESH;
                self.branch(Step::Stop)
            }
            Packet::ModeExec { long, default_32, .. } => {
                self.bind(self.binding.is_none(), Binding::Other, Step::Mode { long, default_32 })
            }
            // An abort is a branch, and its FUP the source.
            Packet::ModeTsx { in_transaction: inside, abort } => {
                let has_fup = !abort && self.binding != Some(Binding::Overflow);
                self.bind(has_fup, Binding::Transaction, Step::Transaction { inside, abort })
            }
            Packet::Ptw { payload, fup, .. } => {
                self.bind(fup, Binding::Ptwrite, Step::Ptwrite { payload, has_place: fup })
            }
            Packet::Cfe { kind: CFE_VM_ENTRY, .. } => self.branch(Step::Crossing(Side::Guest, None)),
            Packet::Cfe { kind: kind @ (CFE_VM_EXIT | CFE_VM_EXIT_WITH_VECTOR), vector, .. } => {
                self.branch(Step::Crossing(Side::Host, (kind == CFE_VM_EXIT_WITH_VECTOR).then_some(vector)))
            }
            Packet::Evd { kind: EVD_EXIT_REASON, payload } => Step::ExitReason(payload as u32),
            Packet::Evd { kind: EVD_EXIT_QUALIFICATION, payload } => Step::ExitQualification(payload),
            Packet::Bbp { kind, wide } => {
                self.state.set(StreamFlags::AWAITS_PEBS_TIME, wide && kind == PEBS_BASIC_BLOCK);
                Step::Other
            }
            Packet::Bip { id: PEBS_TIMESTAMP_ITEM, payload, .. }
                if self.state.contains(StreamFlags::AWAITS_PEBS_TIME) =>
            {
                self.state -= StreamFlags::AWAITS_PEBS_TIME;
                Step::PebsTime(payload)
            }
            Packet::Cfe { fup, .. }
            | Packet::ExStop { fup }
            | Packet::Bep { fup }
            | Packet::Trig { fup, .. } => self.bind(fup, Binding::Other, Step::Other),
            _ => Step::Other,
        }
    }

    fn on_overflow(&mut self) -> Step {
        self.state &= StreamFlags::HAS_SEEN_PIP;
        (self.side, self.last_pip, self.binding) = (None, None, Some(Binding::Overflow));
        Step::Overflow
    }

    /// One TMA in 32768 that erratum SKZ84 spoils has its reserved bits clear. Its stray byte is still there.
    fn on_tma(&mut self, tma: Tma) -> Step {
        let is_same_guest =
            self.in_psb() && self.last_pip == Some(Side::Guest) && self.spoiled_vmcs == self.vmcs;
        let is_suspect = is_same_guest || tma.fast_counter > self.largest_fast_counter;
        if self.has_spoiled && is_suspect && self.errata.contains(Errata::SKZ84) {
            self.decoder.drop_next_byte();
            return Step::SpoiledTma;
        }
        Step::Tma(tma)
    }
}
