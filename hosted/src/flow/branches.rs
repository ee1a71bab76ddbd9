//! Each record, with whose it is and where it lies.

use anyhow::Result;
use ptcorr_core::flow::{Detail, FlowKind, FlowRecord, Instruction};
use ptcorr_core::recording::Owner;

use super::context::Context;
use super::cursor::{ContextCursor, Current};
use super::gaps::GapTally;
use super::merge::Consumer;
use super::names::{FunctionNames, NameId};
use super::run::Flow;
use crate::images::Images;

/// An address with its function, and its offset in that.
pub type Located<'v> = (u64, Option<(&'v str, u32)>);

/// A record that is being visited.
pub struct Visit<'v, 'f, 'a> {
    /// The record.
    pub record: &'v FlowRecord,
    /// The CPU, or the thread that perf followed.
    pub owner: Owner,
    /// Who ran its instructions.
    pub context: &'v Context,
    own: &'v Current,
    /// The other side, if the branch leads there.
    target: Option<&'v Current>,
    names: &'v mut FunctionNames<'f, 'a>,
    images: &'f Images<'a>,
}

impl Visit<'_, '_, '_> {
    fn located(&self, address: u64, symbol: Option<(NameId, u32)>) -> Located<'_> {
        (address, symbol.map(|(name, offset)| (self.names.text(name), offset)))
    }

    /// The record's source and target. Only a branch has a target.
    pub fn ends(&mut self) -> [Located<'_>; 2] {
        let to = if self.record.kind == FlowKind::Branch { self.record.to } else { 0 };
        let ends = [(self.record.from, self.own), (to, self.target.unwrap_or(self.own))];
        let ends = ends.map(|(address, side)| {
            (address, if address == 0 { None } else { self.names.symbol(&side.scope, address) })
        });
        ends.map(|(address, symbol)| self.located(address, symbol))
    }

    /// Visits each of the record's instructions.
    pub fn instructions(&mut self, mut visit: impl FnMut(Located<'_>) -> Result<()>) -> Result<()> {
        let (scope, mut address) = (self.own.scope, self.record.start);
        let read = |address| match self.images.shared_code(scope.process.machine, address, scope.tsc) {
            [] => self.images.mapped_code(scope.process, address, scope.tsc),
            code => code,
        };
        let mut code = &[][..];
        for _ in 0..self.record.instructions {
            let symbol = self.names.symbol(&scope, address);
            visit(self.located(address, symbol))?;
            if code.is_empty() {
                code = read(address);
            }
            let across_reads = || {
                let bytes = (0..Instruction::LONGEST as u64)
                    .map_while(|at| read(address.wrapping_add(at)).first().copied());
                Instruction::decode(&bytes.collect::<Vec<_>>(), self.record.mode)
            };
            let Ok(instruction) = Instruction::decode(code, self.record.mode).or_else(|_| across_reads())
            else {
                break;
            };
            address = address.wrapping_add(instruction.len.into());
            code = code.get(instruction.len.into()..).unwrap_or_default();
        }
        Ok(())
    }
}

struct Lister<'l, 'f, 'a, F> {
    flow: &'l Flow<'f, 'a>,
    cursors: Vec<ContextCursor>,
    names: FunctionNames<'f, 'a>,
    gaps: GapTally<'f>,
    visit: F,
}

impl<F: FnMut(&mut Visit<'_, '_, '_>) -> Result<()>> Consumer for Lister<'_, '_, '_, F> {
    fn records(&mut self, queue: usize, records: &[FlowRecord]) -> Result<()> {
        let (Flow { selection, locator, .. }, cursor) = (self.flow, &mut self.cursors[queue]);
        for record in records.iter().filter(|record| selection.takes_time(record)) {
            let (owner, side) = (cursor.owner, record.space().side);
            let target = (record.target_side() != side)
                .then(|| cursor.at(locator, &mut self.names, record, record.target_side()).clone());
            let own = cursor.at(locator, &mut self.names, record, side);
            let is_lost_trace = matches!(record.kind, FlowKind::Overflow | FlowKind::Lost | FlowKind::Damage);
            if !selection.takes_vcpu(own.context.vcpu) && !is_lost_trace {
                continue;
            }
            if record.kind.is_gap() {
                self.gaps.add(locator.images, &own.context, record);
            }
            let (names, images) = (&mut self.names, locator.images);
            (self.visit)(&mut Visit {
                record,
                owner,
                context: &own.context,
                own,
                target: target.as_ref(),
                names,
                images,
            })?;
        }
        Ok(())
    }
}

impl Flow<'_, '_> {
    /// Visits every selected record, in order of time. Lost trace is visited whichever vCPUs are selected.
    pub fn visit(&self, visit: impl FnMut(&mut Visit<'_, '_, '_>) -> Result<()>) -> Result<Vec<String>> {
        let traces = self.traces();
        let cursors = traces.iter().map(|trace| ContextCursor::new(trace.owner)).collect();
        let mut lister = Lister {
            flow: self,
            cursors,
            names: FunctionNames::new(self.symbols),
            gaps: GapTally::default(),
            visit,
        };
        self.run(&traces, Detail::Branches, &mut lister)?;
        Ok(lister.gaps.notes())
    }
}
