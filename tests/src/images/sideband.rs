//! A recording with the records that say where code lies.

use crate::perf_writer::{Fields, Layout, Origin, PtSetup, PtWriter, kind};

use super::binary::Binary;

const MMAP: u32 = 1;
const FORK: u32 = 7;
const MMAP2: u32 = 10;
const KSYMBOL: u32 = 17;
const TEXT_POKE: u32 = 20;
const HEADER_BUILD_ID: u32 = 67;
const KERNEL: u16 = 1;
const USER: u16 = 2;
/// Added to either of those.
const IN_GUEST: u16 = 3;
const HAS_BUILD_ID: u16 = 1 << 14;
const EXEC: u16 = 1 << 13;
/// The ID under which a guest's own records are merged in.
const GUEST_EVENT_ID: u64 = 200_001;

/// Writes a recording. Times are TSC values, and 0 is before it began.
pub struct Sideband {
    /// For the trace and all other records.
    pub pt: PtWriter,
    setup: PtSetup,
    in_guest: bool,
}

impl Default for Sideband {
    /// Two CPUs, timed by TSC packets alone.
    fn default() -> Self {
        Self::of(PtSetup { cpus: 2, mtc: false, ..PtSetup::default() })
    }
}

impl Sideband {
    /// Has no records yet.
    pub fn of(setup: PtSetup) -> Self {
        Self { pt: PtWriter::new(Layout::default(), &setup), setup, in_guest: false }
    }

    fn fields(&self) -> Fields {
        self.pt.writer.fields()
    }

    fn record(&mut self, kind: u32, misc: u16, body: Fields, pid: u32, tsc: u64) {
        let (misc, id) = if self.in_guest { (misc + IN_GUEST, GUEST_EVENT_ID) } else { (misc, 200_000) };
        let origin = Origin { event: 1, id, pid, tid: pid, time: self.setup.time(tsc), cpu: 0 };
        self.pt.writer.kernel_record(kind, misc, body, &origin);
    }

    /// Adds records as `perf inject --guest-data` does.
    pub fn merge_guest(&mut self, vm_pid: u32, vcpu_tid: u32, add: impl FnOnce(&mut Self)) {
        let entry = [GUEST_EVENT_ID, 0, u64::MAX, vcpu_tid.into(), vm_pid.into(), 0];
        self.pt.writer.record(kind::ID_INDEX, 0, self.fields().u64(1).words(&entry));
        self.in_guest = true;
        add(self);
        self.in_guest = false;
    }

    /// Says where the kernel lies.
    pub fn kernel(&mut self, kernel: &Binary) {
        let place = [kernel.base, kernel.end() - kernel.base, kernel.base];
        let body = self.fields().u32(u32::MAX).u32(0).words(&place).name(b"[kernel.kallsyms]_text");
        self.record(MMAP, KERNEL, body, 0, 0);
    }

    /// Says which build the kernel is.
    pub fn kernel_build_id(&mut self, kernel: &Binary) {
        let body = self.fields().u32(u32::MAX).raw(&kernel.build_id).u32(0).name(b"[kernel.kallsyms]");
        self.pt.writer.record(HEADER_BUILD_ID, KERNEL, body);
    }

    /// Says where a module lies.
    pub fn module(&mut self, name: &str, module: &Binary) {
        let place = [module.base, module.end() - module.base, 0];
        self.record(
            MMAP,
            KERNEL,
            self.fields().u32(u32::MAX).u32(0).words(&place).name(name.as_bytes()),
            0,
            0,
        );
    }

    /// A process maps a page of code.
    pub fn mmap(&mut self, pid: u32, tsc: u64, name: &str, program: &Binary) {
        let body = self.fields().u32(pid).u32(pid).words(&[program.base, 0x1000, 0x1000]);
        let body = body.u32(20).raw(&program.build_id).u32(5).u32(2).name(name.as_bytes());
        self.record(MMAP2, USER | HAS_BUILD_ID, body, pid, tsc);
    }

    /// A new process.
    pub fn fork(&mut self, parent: u32, pid: u32, tsc: u64) {
        self.record(FORK, USER, self.fields().u32(pid).u32(parent).u32(pid).u32(parent).u64(0), pid, tsc);
    }

    /// A process drops its mappings.
    pub fn exec(&mut self, pid: u32, tsc: u64) {
        self.record(kind::COMM, USER | EXEC, self.fields().u32(pid).u32(pid).name(b"new"), pid, tsc);
    }

    /// The kernel changes its code.
    pub fn text_poke(&mut self, tsc: u64, address: u64, old: &[u8], new: &[u8]) {
        let mut body =
            self.fields().u64(address).u16(old.len() as u16).u16(new.len() as u16).raw(old).raw(new);
        body.bytes.resize(body.bytes.len().next_multiple_of(8), 0);
        self.record(TEXT_POKE, KERNEL, body, 0, tsc);
    }

    /// A merged guest turns to a process.
    pub fn guest_switch(&mut self, tsc: u64, pid: u32) {
        self.record(kind::SWITCH, KERNEL, self.fields(), pid, tsc);
    }

    /// The kernel makes or removes 256 bytes of code.
    pub fn ksymbol(&mut self, tsc: u64, address: u64, name: &str, removed: bool) {
        let body = self.fields().u64(address).u32(0x100).u16(1).u16(removed.into()).name(name.as_bytes());
        self.record(KSYMBOL, KERNEL, body, 0, tsc);
    }
}
