//! What may happen to a trace while code runs: stops, losses, PEBS records and damage.

use ptcorr_core::packet::{Ip, Packet};

use super::tracer::Tracer;
use crate::ip;

impl Tracer<'_> {
    /// A length with this mean. Integers only, so that every platform gives the same trace.
    pub(super) fn spell_ticks(&mut self, mean_ticks: u64) -> u64 {
        self.rng.u64(..=mean_ticks) * self.rng.u64(..=400) / 100
    }

    /// Runs for a while in one mode, with whatever the scenario lets happen on the way.
    pub(super) fn spell(&mut self, mean_ticks: u64) {
        let ticks = self.spell_ticks(mean_ticks);
        self.run(200 + ticks / 2);
        self.incidents();
        self.run(200 + ticks / 2);
    }

    fn incidents(&mut self) {
        let scenario = self.scenario;
        for (chance, ticks) in [(scenario.retimes, 15_000..40_000), (scenario.sleeps, 50_000..40_000_000)] {
            if self.rng.f64() < chance {
                self.skip(ticks);
                self.tell_time(0);
            }
        }
        if self.guest.is_none() && self.rng.f64() < scenario.pauses {
            let ip = self.ip();
            self.switch_off(ip);
            self.skip(5000..200_000_000);
            self.switch_on(ip);
        }
        if self.in_context() && self.rng.f64() < scenario.overflows {
            self.overflow();
        }
        if self.in_context() && self.rng.f64() < scenario.pebs {
            self.pebs_record();
        }
        if self.in_context() && self.rng.f64() < scenario.decoys {
            self.decoys();
        }
        if self.rng.f64() < scenario.damage {
            self.damage();
        }
    }

    fn switch_off(&mut self, ip: Ip) {
        if self.in_context() {
            self.emit(&[Packet::Fup(ip), Packet::TipPgd(ip::SUPPRESSED)]);
        }
    }

    fn switch_on(&mut self, ip: Ip) {
        self.tell_time(0);
        if self.in_context() {
            self.emit(&[Packet::TipPge(ip)]);
        }
    }

    /// The driver stops the trace until perf has emptied the ring. Follow it with [`resume`](Self::resume).
    pub(super) fn fill_ring(&mut self) {
        let ip = self.ip();
        self.switch_off(ip);
        // Out of context nothing was written since the last place where a buffer may end.
        self.emit(&[Packet::Pad]);
        self.trace.losses.push(self.trace.recorded.len());
        self.allow_copy();
        self.skip(50_000..3_000_000);
    }

    pub(super) fn resume(&mut self) {
        self.skip(1000..50_000);
        let ip = self.ip();
        self.switch_on(ip);
    }

    fn overflow(&mut self) {
        self.trace.overflows += 1;
        self.skip(1500..500_000);
        if self.scenario.cyc && self.erratum_strikes() {
            // The first byte of a longer CYC, whose tail the OVF replaces.
            self.trace.recorded.push(0x0f);
        }
        self.emit(&[Packet::Ovf]);
        let ip = self.ip();
        if !self.erratum_strikes() {
            self.emit(&[Packet::Fup(ip)]);
        } else if self.rng.bool() {
            self.emit(&[Packet::TipPgd(ip::SUPPRESSED), Packet::TipPge(ip)]);
        }
    }

    fn pebs_record(&mut self) {
        let item = |id, payload| Packet::Bip { id, payload, wide: true };
        let ip = self.ip().payload();
        self.emit(&[Packet::Bbp { kind: 4, wide: true }, item(0, ip), item(1, 1)]);
        self.stamp(self.now, |tsc| item(2, tsc));
        // Item 2 of any other block is no timestamp.
        let register = self.rng.u64(..);
        self.emit(&[Packet::Bbp { kind: 1, wide: true }, item(2, register), Packet::Bep { fup: false }]);
    }

    /// PTWRITE payloads that spell the start of each packet that a search looks for.
    fn decoys(&mut self) {
        let spellings: [&[u8]; 7] = [
            &[0x19],
            &[2, 0x73],
            &[2, 0xc8],
            &[2, 0x63, 4, 0x14],
            &[2, 0xf3],
            &[2, 0x43, 1],
            &[2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82],
        ];
        for _ in 0..self.rng.u8(1..6) {
            let mut payload = self.rng.u64(..).to_le_bytes();
            let spelling = spellings[self.rng.usize(..spellings.len())];
            let at = self.rng.usize(..=payload.len() - spelling.len());
            payload[at..at + spelling.len()].copy_from_slice(spelling);
            self.emit(&[Packet::Ptw { payload: u64::from_le_bytes(payload), wide: true, fup: false }]);
        }
    }

    fn damage(&mut self) {
        if self.sync.take().is_some() {
            self.trace.damage.push(self.trace.recorded.len());
        }
        let noise: Vec<u8> = (0..self.rng.u8(..30)).map(|_| self.rng.u8(..)).collect();
        self.trace.recorded.extend([0x05].into_iter().chain(noise));
    }
}
