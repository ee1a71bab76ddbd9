//! The trace hardware of one CPU: it turns what happens, and when, into packets.

use fastrand::Rng;
use ptcorr_core::correlate::GuestClock;
use ptcorr_core::packet::{Ip, Packet};

use super::scenario::{BUS_RATIO, Branches, Rings, Scenario, TICKS_PER_BYTE};
use super::{CpuTrace, Owner, Transition, TrueStamp};
use crate::ip;

/// Branches are written in bursts that last this long.
const BURST_TICKS: u64 = 256;

pub(super) struct Tracer<'a> {
    pub(super) trace: CpuTrace,
    pub(super) now: u64,
    pub(super) rng: Rng,
    /// The running guest's clock.
    pub(super) guest: Option<GuestClock>,
    pub(super) vmcs: Option<u64>,
    pub(super) in_kernel: bool,
    pub(super) scenario: &'a Scenario,
    tsc_adjust: u64,
    /// CYC packets account for the time up to here.
    counted: u64,
    next_branch: u64,
    last_psb: usize,
    pub(super) sync: Option<usize>,
    /// Where the recorded bytes differ from the true ones, and the true ones.
    corrections: Vec<(usize, Vec<u8>)>,
}

impl<'a> Tracer<'a> {
    pub(super) fn new(scenario: &'a Scenario, cpu: u32) -> Self {
        let mut rng = Rng::with_seed(scenario.seed.wrapping_mul(1009).wrapping_add(cpu.into()));
        let now = scenario.start_tsc + rng.u64(3000..30_000);
        Self {
            trace: CpuTrace::default(),
            now,
            rng,
            guest: None,
            vmcs: None,
            in_kernel: true,
            scenario,
            tsc_adjust: scenario
                .tsc_adjust
                .0
                .wrapping_add(u64::from(cpu).wrapping_mul(scenario.tsc_adjust.1)),
            counted: now,
            next_branch: now,
            last_psb: 0,
            sync: None,
            corrections: Vec::new(),
        }
    }

    pub(super) fn finish(mut self) -> CpuTrace {
        self.allow_copy();
        self.trace.corrected = self.trace.recorded.clone();
        for (at, bytes) in self.corrections {
            self.trace.corrected[at..at + bytes.len()].copy_from_slice(&bytes);
        }
        self.trace
    }

    /// Marks a place where a buffer may end.
    pub(super) fn allow_copy(&mut self) {
        self.trace.pauses.push((self.trace.recorded.len(), self.now));
    }

    pub(super) fn in_context(&self) -> bool {
        self.scenario.rings != if self.in_kernel { Rings::User } else { Rings::Kernel }
    }

    pub(super) fn emit(&mut self, packets: &[Packet]) {
        for packet in packets {
            self.trace.recorded.extend_from_slice(&packet.encode());
        }
    }

    /// One of a few addresses, so that some turn up often.
    pub(super) fn address(&mut self) -> u64 {
        let base = if self.in_kernel { 0xffff_ffff_8100_0000 } else { 0x5555_0040_0000 };
        let spot = self.rng.u64(..16).min(self.rng.u64(..16));
        base + u64::from(self.guest.is_none()) * 0x80_0000 + spot * 0x1_9c3
    }

    pub(super) fn ip(&mut self) -> Ip {
        ip::signed48(self.address())
    }

    pub(super) fn erratum_strikes(&mut self) -> bool {
        self.scenario.other_errata && self.rng.u8(..4) == 0
    }

    /// The crystal's count at a TSC, and the TSC at which it reached that.
    fn crystal(&self, tsc: u64) -> (u64, u64) {
        let (ticks, counts) = (u128::from(self.scenario.tsc_ctc.0), u128::from(self.scenario.tsc_ctc.1));
        let count = (u128::from(tsc.wrapping_add(self.tsc_adjust)) * counts / ticks) as u64;
        (count, self.tick_of(count))
    }

    fn tick_of(&self, count: u64) -> u64 {
        let (ticks, counts) = (u128::from(self.scenario.tsc_ctc.0), u128::from(self.scenario.tsc_ctc.1));
        ((u128::from(count) * ticks).div_ceil(counts) as u64).wrapping_sub(self.tsc_adjust)
    }

    fn count_cycles(&mut self) {
        if self.scenario.cyc && self.now > self.counted {
            self.emit(&[Packet::Cyc(self.now - self.counted)]);
        }
        self.counted = self.now;
    }

    /// Writes the packet that `make` builds around the timestamp that the running code would read.
    pub(super) fn stamp(&mut self, host_tsc: u64, make: impl Fn(u64) -> Packet) {
        let read = |clock: GuestClock| {
            (((u128::from(host_tsc) * u128::from(clock.multiplier())) >> 48) as u64)
                .wrapping_add(clock.offset())
        };
        let (offset, truth) = (self.trace.recorded.len() + 1, make(host_tsc).encode());
        self.emit(&[make(self.guest.map_or(host_tsc, read))]);
        self.corrections.push((offset - 1, truth.to_vec()));
        let owner = if self.guest.is_some() { Owner::Guest } else { Owner::Host };
        self.trace.stamps.push(TrueStamp {
            offset,
            len: truth.len() - 1,
            host_tsc,
            owner,
            spoiled_tma: None,
            sync: self.sync,
        });
    }

    /// TSC, TMA and CBR, for a moment `early` ticks ago.
    pub(super) fn tell_time(&mut self, early: u64) {
        let tsc = self.now - early;
        self.stamp(tsc, Packet::Tsc);
        if self.scenario.mtc {
            let pads = self.rng.usize(..9);
            self.emit(&[Packet::Pad; 8][..pads]);
            let (count, tick) = self.crystal(tsc);
            let tma = Packet::Tma { ctc: count as u16, fast_counter: (tsc - tick) as u16 };
            if self.scenario.skz84 && self.guest.is_some() {
                let at = self.trace.recorded.len();
                self.corrections.push((at, [&tma.encode()[..], &[0]].concat()));
                self.trace.stamps.last_mut().expect("it was just made").spoiled_tma = Some(at);
                let garbage = std::array::from_fn(|_| self.rng.u8(..));
                self.emit(&[Packet::SpoiledTma(garbage)]);
            } else {
                self.emit(&[tma]);
            }
        }
        self.emit(&[Packet::Cbr(BUS_RATIO)]);
    }

    fn pip(&self) -> Packet {
        let cr3 =
            if self.guest.is_some() { 0x3e4_a000 + (self.vmcs.unwrap_or(0) << 12) } else { 0x1_0d2e_6000 };
        Packet::Pip { cr3, non_root: self.guest.is_some() }
    }

    /// A PSB+, with the context before or after the time.
    pub(super) fn psb(&mut self) {
        if !self.erratum_strikes() {
            self.count_cycles();
        }
        self.counted = self.now;
        self.last_psb = self.trace.recorded.len();
        self.sync = Some(self.last_psb);
        let mut context = Vec::new();
        if self.in_context() {
            context.push(Packet::ModeExec { long: true, default_32: false, interrupts: false });
            context.extend((self.scenario.rings != Rings::User).then(|| self.pip()));
        }
        context.extend(self.vmcs.map(Packet::Vmcs));
        if self.scenario.padded_psb {
            let padded = |packet| [packet].into_iter().chain([Packet::Pad; 8]);
            context = [Packet::Pad; 3].into_iter().chain(context.into_iter().flat_map(padded)).collect();
        }
        let (before, after) = context.split_at(if self.rng.bool() { context.len() } else { 0 });
        self.emit(&[&[Packet::Psb], before].concat());
        let early = if self.scenario.cyc { 0 } else { self.rng.u64(..40) };
        self.tell_time(early);
        self.emit(after);
        if self.in_context() || self.erratum_strikes() {
            let ip = self.ip();
            self.emit(&[Packet::Fup(ip)]);
        }
        self.emit(&[Packet::PsbEnd]);
    }

    /// Lets time pass with the clocks running.
    pub(super) fn run(&mut self, ticks: u64) {
        let (end, period) = (self.now + ticks, self.scenario.mtc_period);
        while self.now < end {
            let next_mtc = (self.crystal(self.now).0 >> period) + 1;
            let (due, start) = (self.tick_of(next_mtc << period), self.now);
            let until = end.min(due).min(self.now + BURST_TICKS);
            match self.scenario.branches {
                _ if !self.in_context() => {}
                Branches::Dense => self.dense_branches(until - start),
                Branches::Sparse => self.sparse_branches(until),
            }
            self.now = until;
            if until == due && self.scenario.mtc {
                self.count_cycles();
                self.emit(&[Packet::Mtc(next_mtc as u8)]);
            }
            if self.trace.recorded.len() - self.last_psb >= self.scenario.psb_bytes && until - start > 40 {
                self.psb();
            }
        }
    }

    /// About six TNTs to a TIP, as real code gives, within the next `ticks`.
    fn dense_branches(&mut self, ticks: u64) {
        let (start, budget) = (self.now, (ticks / TICKS_PER_BYTE) as usize);
        let first = self.trace.recorded.len();
        while self.trace.recorded.len() < first + budget {
            self.now = start + (self.trace.recorded.len() - first) as u64 * TICKS_PER_BYTE;
            let random = self.rng.u64(..);
            let packet = match random >> 56 {
                0..160 => Packet::Tnt { bits: random as u8, count: 6 },
                160..190 => Packet::Tnt { bits: random as u8, count: 1 + (random >> 8) as u8 % 5 },
                190..224 => Packet::Pad,
                224..236 => Packet::Tip(ip::low16(random as u16)),
                _ => Packet::Tip(ip::low32(random as u32)),
            };
            if packet != Packet::Pad {
                self.count_cycles();
            }
            self.emit(&[packet]);
        }
    }

    /// About eight TNTs to a TIP, at uneven gaps and with no PAD, up to the time `until`.
    fn sparse_branches(&mut self, until: u64) {
        /// Gives about three packets between two MTCs of the default period.
        const LONGEST_GAP: u64 = 510;
        self.next_branch = self.next_branch.max(self.now);
        while self.next_branch < until {
            self.now = self.next_branch;
            let random = self.rng.u64(..);
            self.count_cycles();
            self.emit(&[match random >> 56 {
                0..120 => Packet::Tnt { bits: random as u8, count: 6 },
                120..226 => Packet::Tnt { bits: random as u8, count: 1 + (random >> 8) as u8 % 5 },
                226..240 => Packet::Tip(ip::low16(random as u16)),
                _ => Packet::Tip(ip::low32(random as u32)),
            }]);
            self.next_branch += self.rng.u64(10..LONGEST_GAP);
        }
    }

    /// Lets time pass unseen.
    pub(super) fn skip(&mut self, ticks: std::ops::Range<u64>) {
        self.now += self.rng.u64(ticks);
        self.counted = self.now;
    }

    /// A change of ring, a VM entry or a VM exit.
    pub(super) fn move_to(&mut self, guest: Option<GuestClock>, in_kernel: bool) {
        self.move_at(guest, in_kernel, None);
    }

    /// The same, with the address at which the guest stops or resumes.
    pub(super) fn move_at(&mut self, guest: Option<GuestClock>, in_kernel: bool, guest_ip: Option<u64>) {
        let ip = |this: &mut Self| {
            guest_ip.filter(|_| this.guest.is_some()).map_or_else(|| this.ip(), ip::signed48)
        };
        let (was_in_context, crossing) = (self.in_context(), guest.is_some() != self.guest.is_some());
        let source = ip(self);
        (self.guest, self.in_kernel) = (guest, in_kernel);
        if !was_in_context && !self.in_context() {
            return;
        }
        self.count_cycles();
        let leaves_context = was_in_context && !self.in_context();
        if crossing && was_in_context && (guest.is_none() || leaves_context && self.erratum_strikes()) {
            self.emit(&[Packet::Fup(source)]);
        }
        if crossing && self.scenario.rings != Rings::User {
            self.emit(&[self.pip()]);
            let vmcs = self.vmcs.expect("a guest has a VMCS");
            self.trace.transitions.push(Transition { entry: guest.is_some(), host_tsc: self.now, vmcs });
        }
        let target = ip(self);
        self.emit(&[match (was_in_context, self.in_context()) {
            (true, true) => Packet::Tip(target),
            (true, false) => Packet::TipPgd(ip::SUPPRESSED),
            (false, _) => Packet::TipPge(target),
        }]);
    }
}
