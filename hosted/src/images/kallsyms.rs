//! The text of /proc/kallsyms, System.map and /proc/modules.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Ten times that of a kernel with every module loaded.
const MAX_TEXT_BYTES: u64 = 256 << 20;
/// More than a distribution builds.
const MAX_MODULES: usize = 8192;
pub(crate) const PAGE: u64 = 4096;

/// One line.
#[derive(Clone, Copy)]
pub(crate) struct KernelSymbol {
    pub(crate) address: u64,
    name_at: u32,
    name_length: u16,
    /// 0 for the kernel itself, else one more than its index in [`Kallsyms::modules`].
    pub(crate) module: u16,
    pub(crate) is_code: bool,
}

impl KernelSymbol {
    /// Where its name lies in [`Kallsyms::text`].
    pub(crate) fn name(&self) -> Range<usize> {
        self.name_at as usize..self.name_at as usize + usize::from(self.name_length)
    }
}

pub(crate) struct Kallsyms {
    pub(crate) path: PathBuf,
    pub(crate) text: Vec<u8>,
    /// In the file's order.
    pub(crate) symbols: Vec<KernelSymbol>,
    pub(super) modules: Vec<Vec<u8>>,
}

fn read_text(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut text = Vec::with_capacity(file.metadata()?.len().min(MAX_TEXT_BYTES) as usize + 1);
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    decoded.take(MAX_TEXT_BYTES + 1).read_to_end(&mut text)?;
    ensure!(text.len() as u64 <= MAX_TEXT_BYTES, "it is longer than {} MiB", MAX_TEXT_BYTES >> 20);
    Ok(text)
}

/// By table, since addresses are half of a file that most commands wait for.
const DIGIT_VALUES: [u8; 256] = {
    let (mut values, mut byte) = ([u8::MAX; 256], 0);
    while byte < values.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

fn hex_number(word: &[u8]) -> Option<u64> {
    let ([b'0', b'x' | b'X', digits @ ..] | digits) = word;
    let (mut value, mut seen) = (0, 0);
    for &digit in digits {
        let digit = DIGIT_VALUES[usize::from(digit)];
        (value, seen) = (value << 4 | u64::from(digit), seen | digit);
    }
    (seen < 16 && (1..=16).contains(&digits.len())).then_some(value)
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The address, type, name and module, if any, of a line that is a symbol's.
fn parse_line(line: &[u8]) -> Option<(u64, u8, &[u8], &[u8])> {
    let line = line.trim_ascii();
    let (address, rest) = line.split_at(memchr::memchr2(b' ', b'\t', line)?);
    let [kind, b' ' | b'\t', rest @ ..] = rest.trim_ascii_start() else { return None };
    let rest = rest.trim_ascii_start();
    let (name, module) = match rest.strip_suffix(b"]") {
        Some(rest) => rest.split_at(memchr::memrchr(b'[', rest)?),
        None => (rest, &[][..]),
    };
    Some((hex_number(address)?, *kind, name.trim_ascii_end(), module.get(1..).unwrap_or_default()))
}

impl Kallsyms {
    /// Lines that are no symbol's, such as a title, are passed over.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let (mut symbols, mut modules) = (Vec::with_capacity(text.len() / 40), Vec::<Vec<u8>>::new());
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', &text).chain([text.len()]) {
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            let Some((address, kind, name, module)) = parse_line(line) else { continue };
            let module = if module.is_empty() {
                0
            } else {
                let known = modules.iter().rposition(|known| known == module);
                1 + known.unwrap_or_else(|| {
                    modules.push(module.to_vec());
                    modules.len() - 1
                })
            };
            ensure!(module <= MAX_MODULES, "it lists more than {MAX_MODULES} modules");
            symbols.push(KernelSymbol {
                address,
                name_at: (name.as_ptr().addr() - text.as_ptr().addr()) as u32,
                name_length: name.len().try_into().unwrap_or(u16::MAX),
                module: module as u16,
                is_code: matches!(kind, b't' | b'T' | b'w' | b'W'),
            });
        }
        let kallsyms = Self { path: path.to_owned(), text, symbols, modules };
        kallsyms.check_whole()?;
        Ok(kallsyms)
    }

    /// A symbol reaches up to the next, so a missing line gives a wrong name, and not just none.
    fn check_whole(&self) -> Result<()> {
        ensure!(!self.symbols.is_empty(), "it has no line such as `ffffffff81000000 T _text`");
        if self.symbols.iter().all(|symbol| symbol.address == 0) {
            bail!("all its addresses are 0; copy /proc/kallsyms as root");
        }
        let last_line =
            self.text.rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().trim_ascii();
        let ends_in_module = !self.modules.is_empty() && !last_line.is_empty() && !last_line.ends_with(b"]");
        ensure!(!ends_in_module, "it is cut short, inside a line");
        let has_start = self.address_of(b"_stext").is_some() || self.address_of(b"_text").is_some();
        ensure!(!has_start || self.address_of(b"_etext").is_some(), "it is cut short, before _etext");
        Ok(())
    }

    pub(super) fn address_of(&self, name: &[u8]) -> Option<u64> {
        let found = self.symbols.iter().find(|symbol| &self.text[symbol.name()] == name);
        found.map(|symbol| symbol.address)
    }

    /// The page at which the code of each of [`modules`](Self::modules) starts.
    pub(super) fn module_starts(&self) -> Vec<u64> {
        let mut starts = vec![u64::MAX; self.modules.len()];
        for symbol in self.symbols.iter().filter(|symbol| symbol.is_code && symbol.module != 0) {
            let start = &mut starts[usize::from(symbol.module) - 1];
            *start = (symbol.address & !(PAGE - 1)).min(*start);
        }
        starts
    }

    /// Moves the symbols of the kernel and then of each module by its entry, or drops them if that is `None`.
    pub(super) fn relocate(&mut self, shifts: &[Option<u64>]) {
        self.symbols.retain_mut(|symbol| {
            let shift = shifts[usize::from(symbol.module)];
            symbol.address = symbol.address.wrapping_add(shift.unwrap_or(0));
            shift.is_some()
        });
    }
}

/// The name and address of each module in a copy of /proc/modules.
pub(super) fn read_modules(path: &Path) -> Result<Vec<(Vec<u8>, u64)>> {
    let text = read_text(path)?;
    let module = |line| {
        let address = words(line).find(|word| word.starts_with(b"0x") || word.starts_with(b"0X"))?;
        Some((words(line).next()?.to_vec(), hex_number(address)?))
    };
    Ok(text.split(|byte| b"\r\n".contains(byte)).filter_map(module).collect())
}
