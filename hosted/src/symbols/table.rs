//! The functions of one file, by address.

use std::borrow::Cow;
use std::ops::Range;

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::images::{Elf, Kallsyms, PAGE};

#[derive(Clone, Copy)]
struct FunctionEntry {
    start: u64,
    length: u32,
    name_at: u32,
    name_length: u16,
    is_thunk: bool,
}

/// Holds no names of a kallsyms, which stay in its text.
#[derive(Default)]
pub(super) struct FunctionTable {
    entries: Vec<FunctionEntry>,
    pub(super) names: Vec<u8>,
}

/// A function as a file has it.
#[derive(Clone, Debug)]
pub(crate) struct Function<'s> {
    /// Still mangled.
    pub(crate) name: &'s [u8],
    pub(crate) addresses: Range<u64>,
    /// It only passes control on: a retpoline, a return thunk, a static call's trampoline or the PLT.
    pub(crate) is_thunk: bool,
}

fn is_thunk(name: &[u8]) -> bool {
    name.ends_with(b"_return_thunk")
        || name.ends_with(b"_safe_ret")
        || [&b"__x86_indirect_"[..], b"__SCT__", b"__llvm_retpoline_", b".plt"]
            .iter()
            .any(|start| name.starts_with(start))
}

impl FunctionEntry {
    fn new(addresses: Range<u64>, name: Range<usize>, is_thunk: bool) -> Self {
        Self {
            start: addresses.start,
            length: addresses.end.saturating_sub(addresses.start).try_into().unwrap_or(u32::MAX),
            name_at: name.start as u32,
            name_length: name.len().try_into().unwrap_or(u16::MAX),
            is_thunk,
        }
    }
}

impl FunctionTable {
    /// A symbol reaches to the next of its module, or else to the end of its page. Of several names for one
    /// address the last is taken, which is the one that perf shows.
    pub(super) fn of_kallsyms(kallsyms: &Kallsyms) -> Self {
        let mut symbols = Cow::from(&kallsyms.symbols);
        if !symbols.is_sorted_by_key(|symbol| symbol.address) {
            symbols.to_mut().sort_by_key(|symbol| symbol.address);
        }
        let mut entries = Vec::with_capacity(symbols.len());
        let mut groups = symbols.chunk_by(|one, other| one.address == other.address).peekable();
        while let Some(aliases) = groups.next() {
            let Some(symbol) = aliases.iter().rfind(|symbol| symbol.is_code) else { continue };
            let next_page = (symbol.address | (PAGE - 1)).saturating_add(1);
            let end = match groups.peek().map(|next| &next[0]) {
                Some(next) if next.module == symbol.module => next.address,
                next => next.map_or(u64::MAX, |next| next.address).min(next_page.saturating_add(PAGE)),
            };
            let names = || aliases.iter().map(|alias| &kallsyms.text[alias.name()]);
            if !names().all(|name| name == b"_etext" || name == b"_einittext") {
                entries.push(FunctionEntry::new(symbol.address..end, symbol.name(), names().any(is_thunk)));
            }
        }
        Self { entries, names: Vec::new() }
    }

    /// Of a module, which is not linked yet, only `.text` is taken: it alone is known to lie at the start.
    pub(super) fn of_elf(elf: &Elf) -> Self {
        let Some(file) = elf.parsed() else { return Self::default() };
        let is_module = file.kind() == ObjectKind::Relocatable;
        let mut found = Vec::new();
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
            let (Some(section), Ok(name)) = (section, symbol.name_bytes()) else { continue };
            let is_code = match symbol.kind() {
                SymbolKind::Text => true,
                // Labels of assembly, but for Arm's marks of where code and data begin.
                SymbolKind::Unknown => section.kind() == SectionKind::Text && !name.starts_with(b"$"),
                _ => false,
            };
            if is_code && !name.is_empty() && (!is_module || section.name_bytes() == Ok(b".text")) {
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let rank =
                    (symbol.size() == 0, symbol.is_weak(), symbol.is_local(), underscores, !name.len());
                found.push((
                    symbol.address(),
                    rank,
                    name,
                    symbol.size(),
                    section.address().saturating_add(section.size()),
                ));
            }
        }
        for section in file.sections().filter(|_| !is_module) {
            if let Ok(name @ (b".plt" | b".plt.sec" | b".plt.got")) = section.name_bytes() {
                found.push((section.address(), Default::default(), name, section.size(), u64::MAX));
            }
        }
        found.sort_unstable();

        let mut table = Self::default();
        let mut groups = found.chunk_by(|one, other| one.0 == other.0).peekable();
        let mut covered = 0;
        while let Some(aliases) = groups.next() {
            let (start, _, name, size, section_end) = aliases[0];
            let end = match size {
                // A label inside a function does not end it.
                0 if start < covered => continue,
                0 => groups.peek().map_or(section_end, |next| next[0].0.min(section_end)),
                _ => start.saturating_add(size),
            };
            covered = covered.max(end);
            let name_at = table.names.len();
            table.names.extend_from_slice(name);
            let is_thunk = aliases.iter().any(|alias| is_thunk(alias.2));
            table.entries.push(FunctionEntry::new(start..end, name_at..table.names.len(), is_thunk));
        }
        table
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The function at an address, in a file that lay `shift` above its own addresses.
    pub(super) fn find<'s>(&self, names: &'s [u8], address: u64, shift: u64) -> Option<Function<'s>> {
        let own = address.wrapping_sub(shift);
        let entry = self.entries[..self.entries.partition_point(|entry| entry.start <= own)].last()?;
        let start = entry.start.wrapping_add(shift);
        let addresses = start..start.saturating_add(entry.length.into());
        let name = &names[entry.name_at as usize..][..entry.name_length.into()];
        addresses.contains(&address).then_some(Function { name, addresses, is_thunk: entry.is_thunk })
    }
}
