//! A model of the PT unit: told each instruction that runs, it writes the packets.

use ptcorr_core::clock::{Ratio, Timing};
use ptcorr_core::flow::{Class, Instruction};
use ptcorr_core::packet::{Ip, Packet};

const RETURN_STACK_DEPTH: usize = 64;
const TSC_PER_CTC: u64 = 100;
const MTC_PERIOD: u8 = 3;
const CORE_RATIO: u8 = 30;

/// What differs between processors and settings.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// A return to the last call is one bit.
    pub compresses_returns: bool,
    /// TIPs wait for the TNT to fill.
    pub defers_targets: bool,
    /// There are CYC packets.
    pub counts_cycles: bool,
    /// The bytes between PSBs.
    pub psb_bytes: usize,
}

impl Default for Habits {
    /// perf's, with `cyc`.
    fn default() -> Self {
        Self { compresses_returns: true, defers_targets: false, counts_cycles: true, psb_bytes: 16 << 10 }
    }
}

/// Traces 64-bit code that runs one instruction each TSC tick.
pub struct Tracer {
    /// The trace so far.
    pub bytes: Vec<u8>,
    /// The time.
    pub tsc: u64,
    habits: Habits,
    outcomes: Vec<bool>,
    /// When the first of the outcomes was known.
    outcomes_tsc: u64,
    deferred: Vec<u64>,
    returns: Vec<u64>,
    last_ip: u64,
    last_psb: usize,
    last_cyc: u64,
}

impl Tracer {
    /// How it keeps time.
    pub fn timing() -> Timing {
        let mut timing = Timing::default();
        (timing.tsc_ctc, timing.mtc_period) = (Ratio::new(TSC_PER_CTC as u32, 1), Some(MTC_PERIOD));
        timing.max_non_turbo_ratio = CORE_RATIO;
        timing
    }

    /// Starts with a PSB+ at this address.
    pub fn new(habits: Habits, address: u64) -> Self {
        let mut tracer = Self {
            bytes: Vec::new(),
            tsc: 1 << 40,
            habits,
            outcomes: Vec::new(),
            outcomes_tsc: 0,
            deferred: Vec::new(),
            returns: Vec::new(),
            last_ip: 0,
            last_psb: 0,
            last_cyc: 0,
        };
        tracer.synchronise(address);
        tracer
    }

    /// The instruction at `address` runs, and the one at `next` is to follow.
    pub fn execute(&mut self, address: u64, instruction: Instruction, next: u64) {
        self.tick();
        let end = address + u64::from(instruction.len);
        match instruction.class {
            Class::Other | Class::Jump | Class::LoadCr3 | Class::Ptwrite => {}
            Class::Conditional => self.outcome(next != end),
            Class::Call if next == end => {}
            Class::Call => self.call(end),
            Class::Return if self.returns.pop() == Some(next) && self.habits.compresses_returns => {
                self.outcome(true);
            }
            Class::IndirectCall | Class::IndirectJump => {
                if instruction.class == Class::IndirectCall {
                    self.call(end);
                }
                if self.habits.defers_targets && !self.outcomes.is_empty() {
                    self.deferred.push(next);
                } else {
                    self.send_address(Packet::Tip, next);
                }
            }
            _ => self.send_address(Packet::Tip, next),
        }
        if self.bytes.len() - self.last_psb >= self.habits.psb_bytes {
            self.synchronise(next);
        }
    }

    /// An interrupt comes before the instruction at `from`.
    pub fn interrupt(&mut self, from: u64, to: u64) {
        self.send_address(Packet::Fup, from);
        self.send_address(Packet::Tip, to);
    }

    /// Tracing is switched off before the instruction at `address`.
    pub fn finish(mut self, address: u64) -> Vec<u8> {
        self.send_address(Packet::Fup, address);
        self.send(Packet::TipPgd(crate::ip::SUPPRESSED));
        self.bytes
    }

    fn tick(&mut self) {
        self.tsc += 1;
        if self.tsc.is_multiple_of(TSC_PER_CTC << MTC_PERIOD) {
            // So that the CYC before a TNT is never older than an MTC before it.
            self.flush();
            self.send_cycles(self.tsc);
            self.send(Packet::Mtc(((self.tsc / TSC_PER_CTC) >> MTC_PERIOD) as u8));
        }
    }

    fn call(&mut self, return_address: u64) {
        if self.returns.len() == RETURN_STACK_DEPTH {
            self.returns.remove(0);
        }
        self.returns.push(return_address);
    }

    fn outcome(&mut self, taken: bool) {
        if self.outcomes.is_empty() {
            self.outcomes_tsc = self.tsc;
        }
        self.outcomes.push(taken);
        if self.outcomes.len() == 6 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.outcomes.is_empty() {
            let count = self.outcomes.len() as u8;
            let bits = self.outcomes.drain(..).fold(0, |bits, taken| bits << 1 | u8::from(taken));
            self.send_cycles(self.outcomes_tsc);
            self.send(Packet::Tnt { bits, count });
        }
        for target in std::mem::take(&mut self.deferred) {
            let ip = self.compress(target);
            self.send(Packet::Tip(ip));
        }
    }

    fn synchronise(&mut self, address: u64) {
        self.flush();
        (self.last_psb, self.last_ip, self.last_cyc) = (self.bytes.len(), 0, self.tsc);
        self.returns.clear();
        let place = self.compress(address);
        for packet in [
            Packet::Psb,
            Packet::ModeExec { long: true, default_32: false, interrupts: false },
            Packet::Fup(place),
            Packet::Tsc(self.tsc),
            Packet::Tma {
                ctc: (self.tsc / TSC_PER_CTC) as u16,
                fast_counter: (self.tsc % TSC_PER_CTC) as u16,
            },
            Packet::Cbr(CORE_RATIO),
            Packet::PsbEnd,
        ] {
            self.send(packet);
        }
    }

    fn send_address(&mut self, packet: fn(Ip) -> Packet, address: u64) {
        self.flush();
        self.send_cycles(self.tsc);
        let ip = self.compress(address);
        self.send(packet(ip));
    }

    fn send_cycles(&mut self, tsc: u64) {
        if self.habits.counts_cycles && tsc > self.last_cyc {
            self.send(Packet::Cyc(tsc - self.last_cyc));
            self.last_cyc = tsc;
        }
    }

    fn compress(&mut self, address: u64) -> Ip {
        let last = std::mem::replace(&mut self.last_ip, address);
        let mut forms = [1, 2, 3].into_iter().filter_map(|compression| Ip::new(compression, address));
        forms.find(|ip| ip.expand(last) == Some(address)).unwrap_or(Ip::full(address))
    }

    fn send(&mut self, packet: Packet) {
        self.bytes.extend_from_slice(&packet.encode());
    }
}
