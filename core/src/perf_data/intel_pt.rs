//! How Intel PT was set up.

use super::attr::{AttrFlags, Event};
use super::bytes::{Cursor, Words, until_nul};
use super::time::TimeConv;

// Indices into the record's words. Old writers stop before MTC_MASK, NON_TURBO_RATIO or FILTER_LENGTH.
const PMU_TYPE: usize = 0;
const TIME_SHIFT: usize = 1;
const TIME_MULT: usize = 2;
const TIME_ZERO: usize = 3;
const HAS_TIME_ZERO: usize = 4;
const TSC_MASK: usize = 5;
const NO_RETURN_COMPRESSION_MASK: usize = 6;
const SWITCH_SOURCE: usize = 7;
const SNAPSHOT: usize = 8;
const PER_CPU: usize = 9;
const MTC_MASK: usize = 10;
const MTC_PERIOD_MASK: usize = 11;
const TSC_CTC_NUMERATOR: usize = 12;
const TSC_CTC_DENOMINATOR: usize = 13;
const CYC_MASK: usize = 14;
const NON_TURBO_RATIO: usize = 15;
const FILTER_LENGTH: usize = 16;

// Bits of `attr.config` for which the record gives no mask.
const CONFIG_PASS_THROUGH: u64 = 1;
const CONFIG_BRANCH: u64 = 1 << 13;
const CONFIG_PSB_PERIOD: u64 = 0xf << 24;
const CONFIG_EVENT_TRACE: u64 = 1 << 31;

/// Intel PT's AUXTRACE_INFO. With the event's attr it gives a [`PtConfig`].
#[derive(Clone, Debug)]
pub struct PtInfo<'a>(Words<'a>);

/// What an Intel PT recording holds.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PtConfig {
    /// TSC packets are on.
    pub tsc: bool,
    /// MTC packets, and so TMA packets, are on.
    pub mtc: bool,
    /// CYC packets are on.
    pub cyc: bool,
    /// Branches are traced.
    pub branch: bool,
    /// Event Trace is on.
    pub event_trace: bool,
    /// An MTC comes every 2 to this power ticks of the crystal clock.
    pub mtc_period: u8,
    /// A PSB comes about every 2 KiB times 2 to this power.
    pub psb_period: u8,
    /// TSC ticks per crystal clock tick, as numerator and denominator; neither is 0.
    pub tsc_ctc_ratio: Option<(u32, u32)>,
    /// The TSC's frequency in bus clocks, or 0 if it is unknown.
    pub max_non_turbo_ratio: u8,
    /// Buffers are snapshots, which may overlap.
    pub snapshot: bool,
    /// There is a ring for each CPU, not for each thread.
    pub per_cpu: bool,
    /// perf asked for context switches, as records or as a tracepoint. If there is none, no thread moved.
    pub switches: bool,
    /// A return to where its call was is traced as a taken branch.
    pub return_compression: bool,
    /// User mode is not traced.
    pub exclude_user: bool,
    /// Kernel mode is not traced.
    pub exclude_kernel: bool,
    /// The event asked to leave out guests. Hardware may trace them regardless.
    pub exclude_guest: bool,
    /// Address filters are set.
    pub filtered: bool,
}

impl<'a> PtInfo<'a> {
    pub(super) fn read(fields: &Cursor<'a>) -> Option<Self> {
        let words = Words(*fields);
        words.get(PER_CPU).map(|_| Self(words))
    }

    fn word(&self, index: usize) -> u64 {
        self.0.get(index).unwrap_or(0)
    }

    /// How the TSC maps to perf's time, if the kernel said.
    pub fn time_conv(&self) -> Option<TimeConv> {
        TimeConv::new(self.word(TIME_SHIFT), self.word(TIME_MULT), self.word(TIME_ZERO))
            .filter(|_| self.word(HAS_TIME_ZERO) != 0)
    }

    /// The address filters as the user gave them; empty if there are none.
    pub fn filter(&self) -> &'a [u8] {
        let text = self.0.0.after((FILTER_LENGTH as u64 + 1) * 8);
        text.and_then(|mut text| text.take(self.word(FILTER_LENGTH))).map_or(&[], until_nul)
    }

    /// The configuration, given the recording's events; `None` if none of them is Intel PT.
    pub fn config<'e>(&self, mut events: impl Iterator<Item = Event<'e>>) -> Option<PtConfig> {
        let attr = events.find(|event| u64::from(event.attr.pmu_type) == self.word(PMU_TYPE))?.attr;
        let any = |mask| attr.config & mask != 0;
        let field = |mask: u64| (attr.config & mask).wrapping_shr(mask.trailing_zeros()) as u8 & 0xf;
        let ratio_part = |index| u32::try_from(self.word(index)).ok().filter(|&part| part != 0);
        Some(PtConfig {
            tsc: any(self.word(TSC_MASK)),
            mtc: any(self.word(MTC_MASK)),
            cyc: any(self.word(CYC_MASK)),
            branch: !any(CONFIG_PASS_THROUGH) || any(CONFIG_BRANCH),
            event_trace: any(CONFIG_EVENT_TRACE),
            mtc_period: field(self.word(MTC_PERIOD_MASK)),
            psb_period: field(CONFIG_PSB_PERIOD),
            tsc_ctc_ratio: ratio_part(TSC_CTC_NUMERATOR).zip(ratio_part(TSC_CTC_DENOMINATOR)),
            max_non_turbo_ratio: u8::try_from(self.word(NON_TURBO_RATIO)).unwrap_or(0),
            snapshot: self.word(SNAPSHOT) != 0,
            per_cpu: self.word(PER_CPU) != 0,
            switches: self.word(SWITCH_SOURCE) != 0,
            return_compression: !any(self.word(NO_RETURN_COMPRESSION_MASK)),
            exclude_user: attr.flags.contains(AttrFlags::EXCLUDE_USER),
            exclude_kernel: attr.flags.contains(AttrFlags::EXCLUDE_KERNEL),
            exclude_guest: attr.flags.contains(AttrFlags::EXCLUDE_GUEST),
            filtered: self.word(FILTER_LENGTH) != 0,
        })
    }
}
