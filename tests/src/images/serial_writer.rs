//! A guest that writes to its serial port and then halts, again and again, with the truth of every call.
//!
//! The names are Linux's, but the code and the times are made up. Every function is the same loop around an
//! indirect call, so the trace alone says what it calls.

use std::path::Path;
use std::{fs, io};

use ptcorr_core::packet::{Ip, Packet};

use super::binary::{Binary, Op, RET};
use super::sideband::Sideband;
use crate::perf_writer::PtSetup;
use crate::sim::kvm::{Cause, Hardware, KvmScenario};
use crate::sim::tracing_data::{Format, tracing_data};

/// What `do_syscall_64` calls in the guest. Each line has a depth, a function and its own nanoseconds.
/// Below an exit are the calls of the host's `vcpu_run`, and below a switch those of another thread's `schedule`.
const SCRIPT: &str = "\
vfs_write 500
 n_tty_write 600
  uart_write 500
   serial8250_tx_chars 700
    io_serial_out 900
     exit:IO_INSTRUCTION
      vmx_handle_exit 500
       handle_io 400
        kvm_fast_pio 700
         kvm_io_bus_write 2200
default_idle 400
 native_safe_halt 600
  exit:HLT
   kvm_vcpu_halt 700
    kvm_vcpu_block 600
     schedule 600
      switch
       process_one_work 700
        wb_workfn 1900";

/// `jz` to the `ret`; `call *%rax`; `jmp` to the start; `ret`.
const LOOP: &[u8] = b"\x74\x04\xff\xd0\xeb\xfa\xc3";
const AFTER_CALL: u64 = 4;
const VMRESUME: &[u8] = b"\x0f\x01\xc3";
const EXIT_LANDING: u64 = 0x10;
const CROSSING_TICKS: u64 = 500;
const RATIO: u8 = 20;
const TICKS_PER_NS: u64 = 2;
const PSB_BYTES: usize = 16 << 10;
const VMCS: u64 = 0x1bf4;
const VCPU: (u32, u32) = (SerialWriter::VM_PID, SerialWriter::VM_PID + 1);
const WORKER: (u32, u32) = (9, 9);
const IN_HOST: Packet = Packet::Pip { cr3: 0x1000, non_root: false };
const IN_GUEST: Packet = Packet::Pip { cr3: 0x2000, non_root: true };

/// A call in the script.
#[derive(Clone, Debug)]
pub struct TrueCall {
    /// The function.
    pub name: &'static str,
    /// perf's time.
    pub start_ns: u64,
    /// perf's time.
    pub end_ns: u64,
}

/// A finished run.
pub struct SerialWriter {
    /// In order of their ends.
    pub calls: Vec<TrueCall>,
    perf_data: Vec<u8>,
    kernels: [Binary; 2],
}

struct Line {
    name: &'static str,
    ticks: u64,
    below: Vec<Line>,
}

fn parse(lines: &mut std::iter::Peekable<std::str::Lines<'static>>, depth: usize) -> Vec<Line> {
    let mut parsed = Vec::new();
    while let Some(line) = lines.next_if(|line| line.len() - line.trim_start().len() == depth) {
        let (name, ns) = line.trim_start().split_once(' ').unwrap_or((line.trim_start(), "0"));
        let ticks = TICKS_PER_NS * ns.parse::<u64>().expect("a number");
        parsed.push(Line { name, ticks, below: parse(lines, depth + 1) });
    }
    parsed
}

/// Both kernels have every function.
fn kernel(base: u64) -> Binary {
    let mut names = vec!["vcpu_run", "vmx_vcpu_run", "__switch_to", "do_syscall_64"];
    names.extend(SCRIPT.lines().filter_map(|line| Some(line.trim_start().split_once(' ')?.0)));
    let mut kernel = Binary::new(base, &names);
    names.iter().for_each(|name| kernel.put(name, 0, &[Op::Bytes(LOOP)]));
    kernel.put("vmx_vcpu_run", 0, &[Op::Bytes(VMRESUME)]);
    kernel.put("vmx_vcpu_run", EXIT_LANDING, &[RET]);
    kernel
}

impl SerialWriter {
    /// The pid of the VM's process.
    pub const VM_PID: u32 = 444;

    /// Runs the script so many times. Each takes about 1 KB.
    pub fn run(rounds: usize) -> Self {
        let mut formats = KvmScenario::default().formats();
        formats.retain(|format| matches!(format.name.as_str(), "kvm:kvm_entry" | "kvm:kvm_exit"));
        let tracepoints = formats.iter().map(|format| (format.name.clone(), format.id.into())).collect();
        let setup =
            PtSetup { mtc: false, cyc: true, max_non_turbo_ratio: RATIO, tracepoints, ..PtSetup::default() };
        let kernels = [0xffff_ffff_a6c0_0000, 0xffff_ffff_bb80_0000].map(kernel);
        let mut sideband = Sideband::of(setup.clone());
        sideband.pt.writer.tracing_data(&tracing_data(&formats));
        sideband.kernel(&kernels[0]);
        for ((pid, tid), name) in [((VCPU.0, VCPU.0), "qemu"), (VCPU, "CPU 0/KVM"), (WORKER, "kworker/0:1")] {
            sideband.pt.comm(pid, tid, name);
        }
        let (trace, calls, tsc) = (Vec::new(), Vec::new(), 2_000_000_000_000);
        let mut cpu =
            Cpu { kernels, setup, formats, sideband, trace, calls, tsc, last_psb: 0, is_in_guest: false };
        cpu.run(&parse(&mut SCRIPT.lines().peekable(), 0), rounds);
        Self { calls: cpu.calls, perf_data: cpu.sideband.pt.finish(), kernels: cpu.kernels }
    }

    /// Writes `perf.data`, as `--kcore` leaves it, and `guest`, with that kernel's files.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        for (inner, kernel) in ["perf.data/kcore_dir", "guest"].into_iter().zip(&self.kernels) {
            let inner = folder.join(inner);
            fs::create_dir_all(&inner)?;
            fs::write(inner.join("kcore"), kernel.kcore())?;
            fs::write(inner.join("kallsyms"), kernel.kallsyms(None))?;
            fs::write(inner.join("modules"), "")?;
        }
        fs::write(folder.join("perf.data/data"), &self.perf_data)
    }
}

struct Cpu {
    kernels: [Binary; 2],
    setup: PtSetup,
    formats: Vec<Format>,
    sideband: Sideband,
    trace: Vec<u8>,
    calls: Vec<TrueCall>,
    tsc: u64,
    last_psb: usize,
    is_in_guest: bool,
}

impl Cpu {
    fn run(&mut self, script: &[Line], rounds: usize) {
        self.sideband.pt.switch(0, self.tsc - 1000, (0, 0), VCPU);
        self.synchronise();
        let top = self.kernels[1].address("do_syscall_64");
        self.enter_guest(top);
        for line in std::iter::repeat_n(script, rounds).flatten() {
            self.follow(line, top, CROSSING_TICKS);
        }
        self.send(CROSSING_TICKS, &[Packet::Fup(Ip::full(top)), Packet::TipPgd(crate::ip::SUPPRESSED)]);
        self.sideband.pt.switch(0, self.tsc + 1000, VCPU, (0, 0));
        self.sideband.pt.trace(0, 0, &self.trace, self.tsc + 2000);
    }

    /// Sends packets after so many ticks.
    fn send(&mut self, ticks: u64, packets: &[Packet]) {
        self.tsc += ticks;
        for packet in (ticks != 0).then_some(Packet::Cyc(ticks)).iter().chain(packets) {
            self.trace.extend_from_slice(&packet.encode());
        }
    }

    fn address(&self, name: &str) -> u64 {
        self.kernels[usize::from(self.is_in_guest)].address(name)
    }

    /// At the top of `vcpu_run`.
    fn synchronise(&mut self) {
        self.last_psb = self.trace.len();
        let mode = Packet::ModeExec { long: true, default_32: false, interrupts: false };
        let place = Packet::Fup(Ip::full(self.address("vcpu_run")));
        self.send(0, &[Packet::Psb, Packet::Tsc(self.tsc), Packet::Cbr(RATIO), IN_HOST, Packet::Vmcs(VMCS)]);
        self.send(0, &[mode, place, Packet::PsbEnd]);
    }

    fn call(&mut self, ticks: u64, name: &str) {
        self.send(ticks, &[Packet::Tnt { bits: 0, count: 1 }, Packet::Tip(Ip::full(self.address(name)))]);
    }

    fn return_to(&mut self, ticks: u64, caller: u64) {
        self.send(ticks, &[Packet::Tnt { bits: 1, count: 1 }, Packet::Tip(Ip::full(caller + AFTER_CALL))]);
    }

    /// The function at `caller` works for so many ticks, and then does what a line says.
    fn follow(&mut self, line: &Line, caller: u64, ticks: u64) {
        match line.name {
            "exit:IO_INSTRUCTION" => self.exit(line, caller, ticks, Cause::SERIAL_WRITE),
            "exit:HLT" => self.exit(line, caller, ticks, Cause::Halt),
            "switch" => {
                self.switch(ticks, caller, [VCPU, WORKER]);
                line.below.iter().for_each(|line| self.follow(line, caller, ticks));
                self.switch(ticks, caller, [WORKER, VCPU]);
            }
            name => {
                self.call(ticks, name);
                let (start_ns, own) = (self.setup.time(self.tsc), self.address(name));
                let share = line.ticks / (line.below.len() as u64 + 1);
                line.below.iter().for_each(|line| self.follow(line, own, share));
                self.return_to(share, caller);
                self.calls.push(TrueCall { name, start_ns, end_ns: self.setup.time(self.tsc) });
            }
        }
    }

    fn switch(&mut self, ticks: u64, caller: u64, [from, to]: [(u32, u32); 2]) {
        self.call(ticks, "__switch_to");
        self.sideband.pt.switch(0, self.tsc + CROSSING_TICKS / 4, from, to);
        self.return_to(CROSSING_TICKS / 2, caller);
    }

    fn tracepoint(&mut self, index: usize, tsc: u64, values: &[(&str, u64)]) {
        self.sideband.pt.tracepoint(index, 0, tsc, VCPU, &self.formats[index].raw(VCPU.1, values));
    }

    fn enter_guest(&mut self, address: u64) {
        self.call(CROSSING_TICKS / 2, "vmx_vcpu_run");
        self.tracepoint(0, self.tsc + CROSSING_TICKS / 2, &[("rip", address)]);
        self.send(CROSSING_TICKS, &[IN_GUEST, Packet::Tip(Ip::full(address))]);
        self.is_in_guest = true;
    }

    fn exit(&mut self, line: &Line, address: u64, ticks: u64, cause: Cause) {
        self.is_in_guest = false;
        let (landing, top) = (self.address("vmx_vcpu_run") + EXIT_LANDING, self.address("vcpu_run"));
        self.send(ticks, &[Packet::Fup(Ip::full(address)), IN_HOST, Packet::Tip(Ip::full(landing))]);
        let (reason, info) = (cause.reason(Hardware::Vmx).0.into(), cause.qualification(Hardware::Vmx));
        let values = [("exit_reason", reason), ("guest_rip", address), ("isa", 1), ("info1", info)];
        self.tracepoint(1, self.tsc + CROSSING_TICKS / 2, &values);
        self.send(CROSSING_TICKS, &[Packet::Tip(Ip::full(top + AFTER_CALL))]);
        line.below.iter().for_each(|line| self.follow(line, top, CROSSING_TICKS / 2));
        if self.trace.len() - self.last_psb >= PSB_BYTES {
            self.synchronise();
        }
        self.enter_guest(address);
    }
}
