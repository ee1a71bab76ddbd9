//! What a reader should know of how the times were found.

use ptcorr_core::clock::Ratio;
use ptcorr_core::recording::{Correlated, UnusedClocks};

use crate::text::{clock_text, counted};

/// More than this many given VMCSs that the trace lacks are not looked for.
const MAX_ABSENT_VMCS: usize = 8;

/// A VMCS packet leaves out the low bits of the address.
const PAGE_BITS: u32 = 12;

/// A sentence for each thing about the clocks that the counts of stamps do not show.
///
/// Every report that rests on host time should give them.
pub fn clock_notes(correlated: &Correlated<'_>) -> Vec<String> {
    let (summary, mut notes) = (correlated.summary(), Vec::new());
    notes.extend(match (summary.learned_ratio.map(ratio_text), summary.ratio_is_refuted) {
        (Some(ratio), false) => Some(format!("TSC:CTC is {ratio}, as the host's stamps show")),
        (Some(ratio), true) => Some(format!(
            "the host's stamps refute the recording's TSC:CTC; they show {ratio}, which is used"
        )),
        (None, true) => {
            Some("the host's stamps refute the recording's TSC:CTC, so TMA packets are not used".to_owned())
        }
        (None, false) => None,
    });
    if summary.steps_back > 0 {
        notes.push(format!(
            "the host's time steps back {}: a ring was saved without being rotated to its oldest byte, traces \
             were joined, or the TSC was reset",
            counted(summary.steps_back, "time")
        ));
    }
    if summary.assumed > 0 {
        notes.push(format!(
            "left as the host's, though a guest with a small offset could have made them: {}",
            counted(summary.assumed, "stamp")
        ));
    }
    if summary.table_full {
        notes.push("the trace holds more distinct guest clocks than can be tracked".to_owned());
    }
    notes.extend(correlated.absent_vmcs().take(MAX_ABSENT_VMCS).map(|vmcs| absent(correlated, vmcs)));
    notes.extend(correlated.unused_clocks.map(|unused| match unused {
        UnusedClocks::TooMany(limit) => {
            format!("the recording names more than {limit} TSC offsets, which is the limit, so none is used")
        }
        UnusedClocks::MayBeApplied(clock) => format!(
            "the recording names the offset {0}, but the trace also fits as it stands; unless it was corrected \
             before, give --offsets {0}",
            clock_text(clock)
        ),
    }));
    notes
}

fn absent(correlated: &Correlated<'_>, vmcs: u64) -> String {
    let page = vmcs >> PAGE_BITS;
    let hint = if page << PAGE_BITS == vmcs && correlated.solution.has_vmcs(page) {
        format!("a VMCS is its address divided by 4096, so give {page:#x}")
    } else {
        "`ptcorr correlate` without --offsets lists those that have guest stamps".to_owned()
    };
    format!("no stamp of the trace has VMCS {vmcs:#x}, so its offset is not used; {hint}")
}

/// A ratio in the syntax of `--tsc-ctc`.
pub(super) fn ratio_text(ratio: Ratio) -> String {
    let (tsc, ctc) = ratio.terms();
    format!("{tsc}/{ctc}")
}
