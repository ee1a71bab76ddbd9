//! Small programs, and the files that describe them.

use std::fmt::Write;

use crate::perf_writer::Fields;

/// Each function has this many bytes, so that its address is known before it is written.
const FUNCTION_BYTES: u64 = 0x40;
const PAGE: usize = 0x1000;

/// An instruction. A call or jump has 5 bytes.
pub enum Op {
    /// To a function's start.
    Call(&'static str),
    /// To a function's start.
    Jump(&'static str),
    /// Any other.
    Bytes(&'static [u8]),
}

/// Does nothing.
pub const NOP: Op = Op::Bytes(b"\x90");
/// A near return.
pub const RET: Op = Op::Bytes(b"\xc3");

/// Functions one after the other, filled with INT3.
#[derive(Clone)]
pub struct Binary {
    /// The first function's address.
    pub base: u64,
    /// Its functions, in order.
    pub names: Vec<&'static str>,
    /// All the functions.
    pub code: Vec<u8>,
    /// As its ELF file has it.
    pub build_id: [u8; 20],
}

impl Binary {
    /// Of functions that have no code yet.
    pub fn new(base: u64, names: &[&'static str]) -> Self {
        let code = vec![0xcc; names.len() * FUNCTION_BYTES as usize];
        Self { base, names: names.to_vec(), code, build_id: [0xb1; 20] }
    }

    /// The same code at another address.
    pub fn at(&self, base: u64) -> Self {
        Self { base, ..self.clone() }
    }

    /// Where a function starts.
    pub fn address(&self, name: &str) -> u64 {
        self.base + self.names.iter().position(|own| *own == name).unwrap() as u64 * FUNCTION_BYTES
    }

    /// Writes a function from an offset on.
    pub fn put(&mut self, name: &str, offset: u64, instructions: &[Op]) {
        let mut at = self.address(name) + offset;
        for instruction in instructions {
            let relative = |opcode, target| {
                let distance = self.address(target).wrapping_sub(at + 5) as u32;
                [&[opcode][..], &distance.to_le_bytes()].concat()
            };
            let bytes = match *instruction {
                Op::Call(target) => relative(0xe8, target),
                Op::Jump(target) => relative(0xe9, target),
                Op::Bytes(bytes) => bytes.to_vec(),
            };
            self.code[(at - self.base) as usize..][..bytes.len()].copy_from_slice(&bytes);
            at += bytes.len() as u64;
        }
    }

    /// The address after the last function.
    pub fn end(&self) -> u64 {
        self.base + self.code.len() as u64
    }

    /// The lines of a kernel, or of one of its modules.
    pub fn kallsyms(&self, module: Option<&str>) -> String {
        let suffix = module.map(|module| format!("\t[{module}]")).unwrap_or_default();
        let mut text = String::new();
        for (address, name) in self.symbols(module.is_none()) {
            writeln!(text, "{address:016x} T {name}{suffix}").unwrap();
        }
        text
    }

    fn symbols(&self, is_kernel: bool) -> Vec<(u64, &str)> {
        let mut symbols: Vec<_> = self.names.iter().map(|name| (self.address(name), *name)).collect();
        if is_kernel {
            symbols.insert(0, (self.base, "_text"));
            symbols.push((self.end(), "_etext"));
        }
        symbols
    }

    /// A core file of its code.
    pub fn kcore(&self) -> Vec<u8> {
        self.file(4)
    }

    /// An executable whose code lies a page into the file.
    pub fn elf(&self) -> Vec<u8> {
        self.file(2)
    }

    fn file(&self, kind: u16) -> Vec<u8> {
        let new = || Fields::new(false);
        let mut strings = b"\0.text\0".to_vec();
        let mut table = new().raw(&[0; 24]);
        for (address, name) in self.symbols(true) {
            let is_label = name.starts_with('_') && name.ends_with("text");
            let (info, size) = if is_label { (0x10, 0) } else { (0x12, FUNCTION_BYTES) };
            table = table.u32(strings.len() as u32).raw(&[info, 0]).u16(1).words(&[address, size]);
            strings.extend(name.bytes().chain([0]));
        }
        let note = new().u32(4).u32(20).u32(3).raw(b"GNU\0").raw(&self.build_id).bytes;

        let (mut body, mut sections) = (Vec::new(), new().raw(&[0; 64]));
        // Type, flags, address, link and the size of an entry.
        for (bytes, [kind, flags, address, link, entry]) in [
            (&self.code, [1, 6, self.base, 0, 0]),
            (&table.bytes, [2, 0, 0, 3, 24]),
            (&strings, [3, 0, 0, 0, 0]),
            (&note, [7, 0, 0, 0, 0]),
        ] {
            let place = [flags, address, (PAGE + body.len()) as u64, bytes.len() as u64];
            sections = sections.u32((kind == 1).into()).u32(kind as u32).words(&place);
            sections = sections.u32(link as u32).u32(1).words(&[4, entry]);
            body.extend(bytes);
            body.resize(body.len().next_multiple_of(8), 0);
        }
        let header = new().raw(b"\x7fELF\x02\x01\x01").raw(&[0; 9]).u16(kind).u16(62).u32(1);
        let header = header.words(&[self.base, 64, (PAGE + body.len()) as u64]).u32(0);
        let header = header.u16(64).u16(56).u16(1).u16(64).u16(5).u16(3);
        let length = self.code.len() as u64;
        let mut file =
            header.u32(1).u32(5).words(&[PAGE as u64, self.base, 0, length, length, PAGE as u64]).bytes;
        file.resize(PAGE, 0);
        [file, body, sections.bytes].concat()
    }
}
