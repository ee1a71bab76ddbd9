//! What a reader must know of the traced machine, and the records that say it.

use super::Encoder;
use crate::clock::{Ratio, Timing};
use crate::perf_data::{Attr, AttrFlags, ByteOrder, Feature, RecordKind, SampleType, TimeConv};

// Fields of IA32_RTIT_CTL, which Linux takes at the same places in `attr.config`.
const TRACE_EN: u64 = 1;
const CYC_EN: u64 = 1 << 1;
const MTC_EN: u64 = 1 << 9;
const TSC_EN: u64 = 1 << 10;
const DIS_RETC: u64 = 1 << 11;
const BRANCH_EN: u64 = 1 << 13;
const MTC_FREQ: u64 = 0xf << 14;
/// Those that say which code is traced and where the trace goes, which `attr.config` leaves out.
const NOT_IN_ATTR: u64 = 0xffff_0000_01cc;

/// Linux hands out PMU types as it boots; any beyond the fixed ones will do.
const PMU_TYPE: u32 = 8;
pub(super) const EVENT_ID: u64 = 1;
const ATTR_SIZE: u16 = 128;
/// A length, and up to 63 characters.
const STRING_SIZE: u16 = 68;
const FEATURE_PMU_MAPPINGS: u32 = 16;
const AUXTRACE_INTEL_PT: u32 = 1;

/// How Intel PT was set up on the traced machine.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TraceSetup {
    /// One more than the highest CPU number.
    pub cpus: u32,
    /// How it kept time.
    pub timing: Timing,
    /// From its TSC to nanoseconds.
    pub time: TimeConv,
    /// IA32_RTIT_CTL, or Linux's `attr.config`; the MTC fields come from `timing`. By default, TSC and branches.
    pub control: u64,
    /// User mode is not traced.
    pub exclude_user: bool,
    /// Kernel mode is not traced.
    pub exclude_kernel: bool,
    /// EAX of CPUID leaf 1, which decides the errata that readers allow for.
    pub cpu_signature: Option<u32>,
    /// A host TSC from before the trace began.
    pub start_tsc: Option<u64>,
}

impl TraceSetup {
    /// A setup with the kernel's conversion of time.
    pub const fn new(cpus: u32, timing: Timing, time: TimeConv) -> Self {
        Self {
            cpus,
            timing,
            time,
            control: TRACE_EN | TSC_EN | BRANCH_EN,
            exclude_user: false,
            exclude_kernel: false,
            cpu_signature: None,
            start_tsc: None,
        }
    }

    /// A setup whose time is 0 when the TSC is. `None` if no TSC can have this frequency.
    pub fn at_frequency(cpus: u32, timing: Timing, tsc_hz: u64) -> Option<Self> {
        let finest_first = (0..32).rev();
        let mut conversions = finest_first.filter_map(|shift| {
            TimeConv::new(shift, ((1_000_000_000 << shift) + tsc_hz / 2).checked_div(tsc_hz)?, 0)
        });
        Some(Self::new(cpus, timing, conversions.next()?))
    }

    /// Sends all that comes before any trace.
    pub fn write_header(&self, send: &mut dyn FnMut(&[u8])) {
        let out = &mut Encoder::new(ByteOrder::Little, send);
        let attr = self.attr();
        out.pipe_header().record(RecordKind::HEADER_ATTR, ATTR_SIZE + 8).attr(&attr).u64(EVENT_ID);

        feature(out, Feature::ARCH, STRING_SIZE + 4).string(b"x86_64").u32(0);
        feature(out, Feature::NRCPUS, 8).u32(self.cpus).u32(self.cpus);
        if let Some(signature) = self.cpu_signature {
            feature(out, Feature::CPUID, STRING_SIZE + 4).string(&cpuid_text(signature)).u32(0);
        }
        feature(out, Feature::EVENT_DESC, 12 + ATTR_SIZE + STRING_SIZE + 8).u32(1).u32(ATTR_SIZE.into());
        out.attr(&attr).u32(1).string(b"intel_pt//").u64(EVENT_ID);
        feature(out, FEATURE_PMU_MAPPINGS, 8 + STRING_SIZE + 4)
            .u32(1)
            .u32(PMU_TYPE)
            .string(b"intel_pt")
            .u32(0);

        let (shift, mult, zero) = self.time.parts();
        let time = [shift.into(), mult.into(), zero];
        out.record(RecordKind::TIME_CONV, 24).words(&time);
        self.write_pt_info(out, &time);
    }

    fn attr(&self) -> Attr {
        let mtc = self.timing.mtc_period.map_or(0, |period| MTC_EN | u64::from(period) << 14 & MTC_FREQ);
        let mut flags = AttrFlags::SAMPLE_ID_ALL;
        flags.set(AttrFlags::EXCLUDE_USER, self.exclude_user);
        flags.set(AttrFlags::EXCLUDE_KERNEL, self.exclude_kernel);
        Attr {
            pmu_type: PMU_TYPE,
            size: ATTR_SIZE.into(),
            config: self.control & !(NOT_IN_ATTR | MTC_EN | MTC_FREQ) | mtc,
            period: 1,
            sample_type: SampleType::IP
                | SampleType::TID
                | SampleType::TIME
                | SampleType::CPU
                | SampleType::IDENTIFIER,
            flags,
            ..Attr::default()
        }
    }

    fn write_pt_info(&self, out: &mut Encoder<'_>, time: &[u64]) {
        const WORDS: u16 = 17;
        let (has_time_zero, has_switches, is_snapshot, is_per_cpu, filter_len) = (1, 0, 0, 1, 0);
        let (tsc_ticks, ctc_ticks) = self.timing.tsc_ctc.map_or((0, 0), Ratio::terms);
        out.record(RecordKind::AUXTRACE_INFO, 8 + 8 * WORDS).u32(AUXTRACE_INTEL_PT).u32(0);
        out.u64(PMU_TYPE.into()).words(time);
        out.words(&[
            has_time_zero,
            TSC_EN,
            DIS_RETC,
            has_switches,
            is_snapshot,
            is_per_cpu,
            MTC_EN,
            MTC_FREQ,
        ]);
        out.u64(tsc_ticks.into()).u64(ctc_ticks.into()).u64(CYC_EN);
        out.u64(self.timing.max_non_turbo_ratio.into()).u64(filter_len);
    }
}

/// Starts a feature record whose contents take `len` bytes, a multiple of 8.
fn feature<'a, 'b>(out: &'a mut Encoder<'b>, id: u32, len: u16) -> &'a mut Encoder<'b> {
    out.record(RecordKind::HEADER_FEATURE, 8 + len).u64(id.into())
}

/// The display family, model and stepping, as in `GenuineIntel,6,85,4`.
fn cpuid_text(signature: u32) -> heapless::Vec<u8, 24> {
    let (family, model) = (signature >> 8 & 0xf, signature >> 4 & 0xf);
    let model = if family == 6 || family == 15 { model | signature >> 12 & 0xf0 } else { model };
    let family = if family == 15 { family + (signature >> 20 & 0xff) } else { family };
    let mut text = heapless::Vec::new();
    _ = text.extend_from_slice(b"GenuineIntel");
    for number in [family, model, signature & 0xf] {
        let digits = [number / 100, number / 10 % 10, number % 10].map(|digit| b'0' + digit as u8);
        let leading_zeros = usize::from(number < 100) + usize::from(number < 10);
        _ = text.push(b',');
        _ = text.extend_from_slice(digits.get(leading_zeros..).unwrap_or_default());
    }
    text
}
