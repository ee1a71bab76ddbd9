//! Functions by number, quickly enough to ask at every branch.

use std::collections::HashMap;

use ptcorr_core::flow::Callee;

use crate::images::{KERNEL_HALF, Machine, Process};
use crate::symbols::{Symbols, readable};
use crate::text::Escaped;

/// A busy host and its guests branch to some 30,000 addresses, and to far fewer in any millisecond.
const CACHE_BITS: u32 = 15;

/// A function's name, as a small number.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct NameId(pub u32);

/// An address space while nothing in it changes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scope {
    pub(super) process: Process,
    pub(super) tsc: u64,
    /// Numbers for its lower and upper half, which are equal wherever addresses mean the same.
    halves: [u32; 2],
}

#[derive(Clone, Copy)]
struct Answer {
    address: u64,
    half: u32,
    /// `UNNAMED` if there is no symbol.
    name: u32,
    /// The name of the function that it is a part of.
    whole: u32,
    offset: u32,
    is_thunk: bool,
}

const UNNAMED: u32 = u32::MAX;

/// The names that have been met.
pub struct FunctionNames<'f, 'a> {
    symbols: &'f Symbols<'a>,
    texts: Vec<String>,
    ids: HashMap<&'f [u8], u32>,
    unnamed: HashMap<(u32, u64), NameId>,
    halves: HashMap<(Machine, Option<Process>, u64), u32>,
    cache: Box<[Answer]>,
}

impl<'f, 'a> FunctionNames<'f, 'a> {
    pub(super) fn new(symbols: &'f Symbols<'a>) -> Self {
        let none =
            Answer { address: 0, half: u32::MAX, name: UNNAMED, whole: UNNAMED, offset: 0, is_thunk: false };
        let (texts, ids, unnamed, halves) = Default::default();
        Self { symbols, texts, ids, unnamed, halves, cache: vec![none; 1 << CACHE_BITS].into() }
    }

    /// Demangled, and safe to print.
    pub fn text(&self, name: NameId) -> &str {
        &self.texts[name.0 as usize]
    }

    pub(super) fn scope(&mut self, process: Process, tsc: u64) -> Scope {
        let (images, machine) = (&self.symbols.images, process.machine);
        let lower = (machine, Some(process), images.unchanged(process, tsc).start);
        let upper = (machine, None, images.kernel(machine).unchanged(tsc).start);
        let halves = [lower, upper].map(|half| {
            let next = self.halves.len() as u32;
            *self.halves.entry(half).or_insert(next)
        });
        Scope { process, tsc, halves }
    }

    pub(super) fn id(&mut self, name: &'f [u8]) -> u32 {
        *self.ids.entry(name).or_insert_with(|| {
            self.texts.push(readable(name));
            self.texts.len() as u32 - 1
        })
    }

    #[inline]
    fn answer(&mut self, scope: &Scope, address: u64) -> Option<Answer> {
        /// 2^64 divided by the golden ratio.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let half = scope.halves[usize::from(address >= KERNEL_HALF)];
        let slot = ((address ^ u64::from(half) << 40).wrapping_mul(SPREAD) >> (64 - CACHE_BITS)) as usize;
        if (self.cache[slot].address, self.cache[slot].half) != (address, half) {
            self.cache[slot] = self.look_up(scope, address, half);
        }
        Some(self.cache[slot]).filter(|answer| answer.name != UNNAMED)
    }

    #[cold]
    fn look_up(&mut self, scope: &Scope, address: u64, half: u32) -> Answer {
        let Some(function) = self.symbols.function(scope.process, address, scope.tsc) else {
            return Answer { address, half, name: UNNAMED, whole: UNNAMED, offset: 0, is_thunk: false };
        };
        let name = self.id(function.name);
        // The compiler moves the rare paths of `f` to `f.cold`.
        let whole =
            memchr::memmem::find(function.name, b".cold").map_or(name, |at| self.id(&function.name[..at]));
        let offset = (address - function.addresses.start) as u32;
        Answer { address, half, name, whole, offset, is_thunk: function.is_thunk }
    }

    #[inline]
    pub(super) fn symbol(&mut self, scope: &Scope, address: u64) -> Option<(NameId, u32)> {
        self.answer(scope, address).map(|answer| (NameId(answer.name), answer.offset))
    }

    #[inline]
    pub(super) fn callee(&mut self, scope: &Scope, address: u64) -> Option<Callee> {
        let Answer { name, whole, offset, is_thunk, .. } = self.answer(scope, address)?;
        Some(Callee { function: whole, is_start: offset == 0 && name == whole, is_thunk })
    }

    /// For a function with no symbol: its address, and its file if that is known.
    pub(super) fn unnamed(&mut self, scope: &Scope, address: u64) -> NameId {
        *self.unnamed.entry((scope.halves[usize::from(address >= KERNEL_HALF)], address)).or_insert_with(
            || {
                let path = self.symbols.images.file_name(scope.process, address, scope.tsc);
                self.texts.push(match path.and_then(|path| path.rsplit(|&byte| byte == b'/').next()) {
                    Some(file) => format!("{address:#x} in {}", Escaped(file)),
                    None => format!("{address:#x}"),
                });
                NameId(self.texts.len() as u32 - 1)
            },
        )
    }
}
