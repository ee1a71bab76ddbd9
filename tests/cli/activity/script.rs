//! Small recordings whose every time is spelled out. A tick is a nanosecond.

use ptcorr_core::packet::{Ip, Packet};
use ptcorr_tests::ip;
use ptcorr_tests::perf_writer::{Layout, PtSetup, PtWriter};

use super::Sample;

/// The TSC at time 0 of a script: one second.
pub(super) const START: u64 = 1_000_000_000;
/// After every script's end.
const END: u64 = START + 100_000_000;
const HOST_IP: Ip = Ip::full(0xffff_ffff_c000_0000);

pub(super) const IDLE: (u32, u32) = (0, 0);
pub(super) const VCPU_A: (u32, u32) = (500, 501);
pub(super) const VCPU_B: (u32, u32) = (500, 502);
pub(super) const VCPU_C: (u32, u32) = (600, 601);

/// One CPU's trace, timed by CYC packets.
#[derive(Default)]
pub(super) struct Script {
    pub(super) bytes: Vec<u8>,
    now: u64,
}

impl Script {
    pub(super) fn packets(mut self, packets: &[Packet]) -> Self {
        self.bytes.extend(packets.iter().flat_map(|packet| packet.encode().to_vec()));
        self
    }

    pub(super) fn at(mut self, time: u64, packets: &[Packet]) -> Self {
        let cycles = time - std::mem::replace(&mut self.now, time);
        self.packets(&[Packet::Cyc(cycles)]).packets(packets)
    }

    /// PSB+ in the host.
    pub(super) fn psb(mut self, time: u64, vmcs: u64) -> Self {
        self.now = time;
        let state = [pip(false), Packet::Vmcs(vmcs), Packet::Tsc(START + time), Packet::Cbr(10)];
        self.packets(&[Packet::Psb]).packets(&state).packets(&[Packet::PsbEnd])
    }

    pub(super) fn load(self, time: u64, vmcs: u64) -> Self {
        self.at(time, &[Packet::Vmcs(vmcs)])
    }

    pub(super) fn enter(self, time: u64) -> Self {
        self.at(time, &[pip(true), Packet::Tip(Ip::full(0x1000))])
    }

    pub(super) fn exit(self, time: u64, guest_ip: u64) -> Self {
        self.at(time, &[Packet::Fup(Ip::full(guest_ip)), pip(false), Packet::Tip(HOST_IP)])
    }

    /// Event Trace's packets for the exit that follows.
    pub(super) fn because(self, reason: u64) -> Self {
        self.packets(&[
            Packet::Evd { kind: 2, payload: reason },
            Packet::Cfe { kind: 8, vector: 0, fup: true },
        ])
    }

    /// The host switches tracing off, and on again.
    pub(super) fn pause(self, from: u64, to: u64) -> Self {
        let paused = self.at(from, &[Packet::Fup(HOST_IP), Packet::TipPgd(ip::SUPPRESSED)]);
        Self { now: to, ..paused }.packets(&[Packet::Tsc(START + to), Packet::TipPge(HOST_IP)])
    }
}

fn pip(non_root: bool) -> Packet {
    Packet::Pip { cr3: 0x7000, non_root }
}

pub(super) fn setup(cpus: u32) -> PtSetup {
    PtSetup { cpus, mtc: false, cyc: true, max_non_turbo_ratio: 10, time_zero: 0, ..PtSetup::default() }
}

/// A CPU, a time, and the threads that leave and come.
pub(super) type Switch = (u32, u64, (u32, u32), (u32, u32));

pub(super) fn start(setup: &PtSetup) -> PtWriter {
    let mut writer = PtWriter::new(Layout::default(), setup);
    writer.comm(500, 500, "qemu");
    writer.comm(500, 501, "CPU 0/KVM");
    writer.comm(500, 502, "CPU 1/KVM");
    writer.comm(600, 600, "fire\x1bcracker");
    writer.comm(600, 601, "fc_vcpu 0");
    (0..setup.cpus).for_each(|cpu| writer.itrace_start(cpu, START - 1000));
    writer
}

pub(super) fn record_as(setup: &PtSetup, scripts: &[Script], switches: &[Switch]) -> Sample {
    let mut writer = start(setup);
    switches.iter().for_each(|&(cpu, time, from, to)| writer.switch(cpu, START + time, from, to));
    for (cpu, script) in (0..).zip(scripts) {
        writer.trace(cpu, 0, &script.bytes, END);
    }
    Sample::new(writer.finish())
}

pub(super) fn record(scripts: &[Script], switches: &[Switch]) -> Sample {
    record_as(&setup(scripts.len() as u32), scripts, switches)
}

/// Two VMs on two CPUs. vCPU A (VMCS 0xa) sleeps from 2300 to 7000, and wakes on the other CPU.
pub(super) fn two_vms() -> Sample {
    let first =
        Script::default().psb(0, 0xa).enter(100).exit(1000, 0x11).enter(1200).because(12).exit(2000, 0x22);
    let first = first.load(2500, 0xb).enter(3000).exit(4000, 0x22).enter(4000).exit(10_000, 0x22);
    let second = Script::default().psb(0, 0xc).enter(500).exit(5500, 0x33);
    let second = second.load(7100, 0xa).enter(7400).exit(9000, 0x11);
    let switches =
        [(0, 50, IDLE, VCPU_A), (0, 2300, VCPU_A, VCPU_B), (1, 50, IDLE, VCPU_C), (1, 7000, VCPU_C, VCPU_A)];
    record(&[first, second], &switches)
}
