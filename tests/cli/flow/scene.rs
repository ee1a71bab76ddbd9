//! A host whose vCPU exits again and again, and is sometimes switched out, with its trace and its files.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ptcorr_core::packet::{Ip, Packet};
use ptcorr_tests::images::{Binary, NOP, Op, RET, Sideband};
use tempfile::TempDir;

use crate::run::ptcorr;

pub(super) const VM_PID: u32 = 444;
pub(super) const VCPU_TID: u32 = 445;
const VCPU: (u32, u32) = (VM_PID, VCPU_TID);
const WORKER: (u32, u32) = (9, 9);
pub(super) const START_TSC: u64 = 1 << 32;
pub(super) const ROUND_TICKS: u64 = 2400;
/// The vCPU is switched out in one round of so many.
pub(super) const SWITCH_EVERY: u64 = 5;
const EXIT_LANDING: u64 = 0x10;

pub(super) fn host() -> Binary {
    let names = ["vcpu_run", "vmx_vcpu_run", "vmx_handle_exit", "schedule", "__switch_to", "worker"];
    let mut host = Binary::new(0xffff_ffff_a6c0_0000, &names);
    host.put("vcpu_run", 0, &[Op::Call("vmx_vcpu_run"), Op::Call("vmx_handle_exit"), Op::Jump("vcpu_run")]);
    host.put("vmx_vcpu_run", 0, &[Op::Bytes(b"\x0f\x01\xc3")]);
    host.put("vmx_vcpu_run", EXIT_LANDING, &[RET]);
    host.put("vmx_handle_exit", 0, &[NOP, NOP, Op::Bytes(b"\x74\x05"), Op::Call("schedule"), RET]);
    host.put("schedule", 0, &[Op::Jump("__switch_to")]);
    host.put("__switch_to", 0, &[RET]);
    host.put("worker", 0, &[Op::Call("schedule"), Op::Jump("worker")]);
    host
}

pub(super) fn guest() -> Binary {
    let mut guest = Binary::new(0xffff_ffff_bb80_0000, &["guest_main", "io_serial_out"]);
    guest.put("guest_main", 0, &[Op::Call("io_serial_out"), Op::Jump("guest_main")]);
    guest.put("io_serial_out", 0, &[Op::Bytes(b"\xee"), RET]);
    guest
}

/// The host's instructions in so many rounds, and the guest's.
pub(super) fn instructions(rounds: u64) -> (u64, u64) {
    (9 * rounds + 7 * (rounds / SWITCH_EVERY), 3 * rounds)
}

pub(super) fn tip(address: u64) -> Packet {
    Packet::Tip(Ip::full(address))
}

pub(super) fn encode(packets: &[Packet]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.encode().to_vec()).collect()
}

pub(super) const LONG_MODE: Packet = Packet::ModeExec { long: true, default_32: false, interrupts: false };

/// Each round starts at the top of `vcpu_run`, with a PSB.
fn round(number: u64, sideband: &mut Sideband) -> Vec<Packet> {
    let (host, guest, start) = (host(), guest(), START_TSC + number * ROUND_TICKS);
    let (in_host, in_guest) =
        (Packet::Pip { cr3: 0x1000, non_root: false }, Packet::Pip { cr3: 0x2000, non_root: true });
    let (top, port) = (host.address("vcpu_run"), guest.address("io_serial_out"));
    let is_switched = number % SWITCH_EVERY == SWITCH_EVERY - 1;
    let mut packets = vec![
        Packet::Psb,
        Packet::Tsc(start),
        in_host,
        Packet::Vmcs(0x1bf4),
        LONG_MODE,
        Packet::Fup(Ip::full(top)),
        Packet::PsbEnd,
    ];
    packets.extend([
        in_guest,
        tip(port + 1),
        tip(guest.address("guest_main") + 5),
        Packet::Fup(Ip::full(port)),
    ]);
    packets.extend([
        in_host,
        tip(host.address("vmx_vcpu_run") + EXIT_LANDING),
        Packet::Tsc(start + 240),
        tip(top + 5),
    ]);
    packets.extend([Packet::Tsc(start + 480), Packet::Tnt { bits: (!is_switched).into(), count: 1 }]);
    if is_switched {
        sideband.pt.switch(0, start + 500, VCPU, WORKER);
        sideband.pt.switch(0, start + 1500, WORKER, VCPU);
        packets.extend([Packet::Tsc(start + 720), tip(host.address("worker") + 5)]);
        packets.extend([Packet::Tsc(start + 1680), tip(host.address("vmx_handle_exit") + 9)]);
    }
    packets.extend([Packet::Tsc(start + 1920), tip(top + 10)]);
    packets
}

/// A folder with `perf.data`, as `--kcore` leaves it, and the guest's files.
pub(super) struct Scene(TempDir);

impl Scene {
    pub(super) fn new(rounds: u64) -> Self {
        Self::with(rounds, |_, _| {})
    }

    /// `change` gets the records and each round's packets. The trace ends at the PSB after the last round.
    pub(super) fn with(rounds: u64, change: impl FnOnce(&mut Sideband, &mut Vec<Vec<Packet>>)) -> Self {
        let mut sideband = Sideband::default();
        sideband.kernel(&host());
        sideband.pt.comm(VM_PID, VM_PID, "qemu");
        sideband.pt.comm(VM_PID, VCPU_TID, "CPU 0/KVM");
        sideband.pt.comm(WORKER.0, WORKER.1, "back;up");
        sideband.pt.switch(0, START_TSC - 100, (0, 0), VCPU);
        let mut packets: Vec<_> = (0..rounds).map(|number| round(number, &mut sideband)).collect();
        packets.push(round(rounds, &mut Sideband::default())[..7].to_vec());
        let end = START_TSC + (rounds + 1) * ROUND_TICKS;
        sideband.pt.switch(0, end, VCPU, (0, 0));
        change(&mut sideband, &mut packets);
        sideband.pt.trace(0, 0, &encode(&packets.concat()), end);

        let this = Self::empty();
        this.put("perf.data/data", sideband.pt.finish());
        for (folder, kernel) in [("perf.data/kcore_dir", host()), ("guest", guest())] {
            this.put(&format!("{folder}/kcore"), kernel.kcore());
            this.put(&format!("{folder}/kallsyms"), kernel.kallsyms(None));
        }
        this
    }

    pub(super) fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn put(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Runs in the folder, with its own build-id cache. `words` are split at spaces.
    pub(super) fn ptcorr(&self, words: &str) -> Command {
        let mut command = ptcorr();
        command.current_dir(self.0.path()).env("PERF_BUILDID_DIR", self.path("cache")).args(words.split(' '));
        command
    }
}
