//! A PT recording or raw stream, solved: what every command that needs host time starts from.

mod host_time;
mod options;
mod solve;
mod source;
mod stamps;
mod vms;

use anyhow::{Result, bail, ensure};
use ptcorr_core::correlate::{self, Buffer, ClockSlot, Patch, Stretch, Summary};
use ptcorr_core::packet::Fault;

pub use crate::input::is_raw_pt;
pub use host_time::Piece;
pub use options::{Options, Progress, TimingOptions};
pub use solve::edits;
pub use source::{Source, SourceQueue};
pub use vms::Vm;

use crate::input::{Input, Owner, Place};
use crate::output::Edit;

/// Room for the clocks of 1024 vCPUs that each change their offset many times.
const MAX_CLOCKS: usize = 1 << 14;

/// The quick scan makes do with this many, since filling the large table would show in its time.
const USUAL_CLOCKS: usize = 1 << 11;

/// Below this size, walking every packet takes no time that anyone would notice.
const ALWAYS_VERIFY_BELOW: u64 = 16 << 20;

/// A bad packet.
pub struct DamageAt {
    /// Whose trace it is in; `None` in a raw stream.
    pub owner: Option<Owner>,
    /// Where it lies.
    pub place: Place,
    /// What is wrong with it.
    pub fault: Fault,
}

/// A trace with its guest clocks solved.
pub struct Correlation<'a> {
    /// The trace.
    pub source: Source<'a>,
    /// The counts of stamps.
    pub summary: Summary,
    /// The VMs whose clocks are known.
    pub vms: Vec<Vm>,
    /// Stretches that belong to no known VM: unsolved stamps, and those that only their own TMA solved.
    pub loose: Vec<Stretch>,
    /// The first few bad packets, and how many there are.
    pub damage: Vec<DamageAt>,
    /// How many bad packets there are.
    pub damage_count: u64,
    /// Every packet was walked, so all damage is known.
    pub verified: bool,
    /// Some offset was given.
    pub has_given_offsets: bool,
    /// For each buffer.
    patches: Vec<Vec<Patch>>,
    /// The positions of the unsolved TSC packets, in order.
    unsolved_tscs: Vec<u64>,
}

impl<'a> Correlation<'a> {
    /// Fails if the input has no timed PT trace, or contradicts a given offset.
    pub fn new(input: &'a Input, options: &Options) -> Result<Self> {
        Self::of(Source::timed(input, &options.timing)?, options)
    }

    /// Solves a trace that is open already.
    pub fn of(source: Source<'a>, options: &Options) -> Result<Self> {
        let given = &options.offsets;
        let mut config = source.config;
        config.trust_offsets = options.trust_offsets;
        config.verify = options.verify || source.trace_bytes() < ALWAYS_VERIFY_BELOW;
        loop {
            let mut found = stamps::find(&source, &config, options)?;
            let room = if config.verify { MAX_CLOCKS } else { USUAL_CLOCKS };
            let mut clocks = vec![ClockSlot::EMPTY; (found.stamps.len() + given.len()).min(room)];
            let solution = correlate::solve(&config, given, &mut found.stamps, &mut clocks);
            let summary = solution.summary();
            if !config.verify && (summary.wants_verify || summary.table_full || found.damage_count > 0) {
                config.verify = true;
                continue;
            }
            if let Some(contradiction) = solution.contradiction() {
                bail!(solve::refusal(&contradiction));
            }
            let stamps = summary.host + summary.rewritten + summary.unchanged + summary.unsolved;
            ensure!(
                stamps > 0 || source.recording.is_some() || options.allow_untimed,
                "{} has no TSC packets, so it has no timestamps; record again with TSC enabled",
                source.input.name()
            );
            let (vms, loose) = vms::group(&source, solution.stretches().collect())?;
            let damage = found.damage.iter().filter_map(|damage| {
                let (buffer, offset) = Buffer::locate(&source.buffers, damage.offset)?;
                Some(DamageAt {
                    owner: source.owner_of(buffer),
                    place: source.place(buffer, offset as u64),
                    fault: damage.fault,
                })
            });
            return Ok(Self {
                summary,
                vms,
                loose,
                damage: damage.collect(),
                damage_count: found.damage_count,
                verified: config.verify,
                has_given_offsets: !given.is_empty(),
                patches: source
                    .buffers
                    .iter()
                    .filter(|_| !options.report_only)
                    .map(|buffer| solution.patches(buffer).collect())
                    .collect(),
                unsolved_tscs: solution.unsolved_tscs().collect(),
                source,
            });
        }
    }

    /// The changes to the input's files, in order. Trace in compressed records has none.
    pub fn edits(&self) -> Vec<Edit> {
        let mut edits = Vec::with_capacity(self.patches.iter().map(Vec::len).sum());
        for (buffer, patches) in self.patches.iter().enumerate() {
            for patch in patches {
                if let Place::File { file, offset } = self.source.place(buffer, patch.offset()) {
                    edits.push(Edit::new(file, offset, patch.bytes()));
                }
            }
        }
        edits.sort();
        edits
    }
}
