//! Following who runs on each queue, as its records go by.

use std::ops::Range;

use ptcorr_core::flow::{FlowRecord, Space};
use ptcorr_core::recording::Owner;
use ptcorr_core::stream::Side;

use super::context::{Context, Locator, shared};
use super::names::{FunctionNames, Scope};

/// A context, kept until its space or its time is over.
#[derive(Clone)]
pub(super) struct Current {
    pub(super) context: Context,
    pub(super) scope: Scope,
    vmcs: Option<u64>,
    valid: Range<u64>,
}

pub(super) struct ContextCursor {
    pub(super) owner: Owner,
    /// The host's, and the guest's.
    sides: [Option<Current>; 2],
}

impl ContextCursor {
    pub(super) fn new(owner: Owner) -> Self {
        Self { owner, sides: [None, None] }
    }

    /// Who runs on one side, at a record's time and with its VMCS.
    #[inline]
    pub(super) fn at(
        &mut self,
        locator: &Locator<'_, '_>,
        names: &mut FunctionNames<'_, '_>,
        record: &FlowRecord,
        side: Option<Side>,
    ) -> &Current {
        let (vmcs, tsc) = (record.space().vmcs, record.tsc().unwrap_or(u64::MAX - 1));
        let slot = &mut self.sides[usize::from(side == Some(Side::Guest))];
        if slot.as_ref().is_some_and(|current| current.vmcs != vmcs || !current.valid.contains(&tsc)) {
            *slot = None;
        }
        slot.get_or_insert_with(|| {
            find(locator, names, self.owner, Space { side, vmcs, cr3: None }, record.tsc())
        })
    }
}

#[cold]
fn find(
    locator: &Locator<'_, '_>,
    names: &mut FunctionNames<'_, '_>,
    owner: Owner,
    space: Space,
    time: Option<u64>,
) -> Current {
    let (context, tsc) = (locator.context(owner, space, time), time.unwrap_or(u64::MAX - 1));
    let valid = shared(&context.valid, &locator.images.kernel(context.process.machine).unchanged(tsc));
    Current { scope: names.scope(context.process, tsc), context, vmcs: space.vmcs, valid }
}
