//! What the decoder and both kinds of correlation take: the configuration and known offsets.

use core::ffi::c_char;

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{self, Certainty, Config, Engine, GivenOffset, GuestClock};
use ptcorr_core::packet::NO_VMCS;

use crate::args::{Growable, Out, SizedOut, array, read_sized};
use crate::status::{PTCORR_E_FORMAT, PTCORR_E_RANGE, PTCORR_E_SIZE, ptcorr_status, status_of};

/// MTC was enabled: a TMA follows each TSC, and `mtc_period` is valid.
pub const PTCORR_CONFIG_MTC: u32 = 1 << 0;
/// Walk every packet. This finds all damage, but is slower. The forward pass always does.
pub const PTCORR_CONFIG_VERIFY: u32 = 1 << 1;
/// Apply given offsets even where the trace contradicts them or cannot check them.
pub const PTCORR_CONFIG_TRUST_OFFSETS: u32 = 1 << 2;
/// Scan with the reference walk, one packet at a time.
pub const PTCORR_CONFIG_PLAIN: u32 = 1 << 3;

/// As a `vmcs`: no vCPU in particular.
pub const PTCORR_ANY_VMCS: u64 = 0xffff_ffff_ffff_ffff;

/// The multiplier of a guest whose TSC runs at the host's rate.
pub const PTCORR_UNSCALED: u64 = 0x1_0000_0000_0000;

/// The clock is not known.
pub const PTCORR_CLOCK_UNKNOWN: u32 = 0;
/// TMA packets fix each time to the tick; to within one where TSC:CTC is not whole.
pub const PTCORR_CLOCK_EXACT: u32 = 1;
/// It was given, and TMA packets confirm it.
pub const PTCORR_CLOCK_CONFIRMED: u32 = 2;
/// It was given, and no TMA packet could confirm it.
pub const PTCORR_CLOCK_GIVEN: u32 = 3;
/// It is a choice within an interval.
pub const PTCORR_CLOCK_BOUNDED: u32 = 4;
/// The times are likely right, but the trace does not prove them.
pub const PTCORR_CLOCK_ESTIMATED: u32 = 5;

/// What is known about a trace. Zero means unknown, or the default.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_config {
    /// `sizeof(ptcorr_config)`.
    pub size: u32,
    /// `PTCORR_CONFIG_*`.
    pub flags: u32,
    /// TSC ticks in `ctc_ticks` ticks of the crystal clock: EBX of CPUID leaf 15h.
    pub tsc_ticks: u32,
    /// EAX of CPUID leaf 15h.
    pub ctc_ticks: u32,
    /// An MTC is sent every 2^mtc_period crystal ticks; at most 15.
    pub mtc_period: u16,
    /// The core:bus ratio at which a cycle is a TSC tick; at most 255.
    pub max_non_turbo_ratio: u16,
    /// For `ptcorr_batch_run`: how many distinct guest clocks to make room for. The default is 1024.
    pub max_clocks: u32,
    /// A host TSC from before the trace began, such as that of the first sideband record.
    pub start_tsc: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_config {
    const FIRST_SIZE: usize = 32;
}

impl ptcorr_config {
    pub(crate) fn import(&self) -> Result<Config, ptcorr_status> {
        let known =
            PTCORR_CONFIG_MTC | PTCORR_CONFIG_VERIFY | PTCORR_CONFIG_TRUST_OFFSETS | PTCORR_CONFIG_PLAIN;
        if self.flags & !known != 0 || self.mtc_period > 15 {
            return Err(PTCORR_E_RANGE);
        }
        let mut config = Config::default();
        config.has_tma = self.flags & PTCORR_CONFIG_MTC != 0;
        config.verify = self.flags & PTCORR_CONFIG_VERIFY != 0;
        config.trust_offsets = self.flags & PTCORR_CONFIG_TRUST_OFFSETS != 0;
        config.engine = (self.flags & PTCORR_CONFIG_PLAIN != 0).then_some(Engine::PLAIN);
        config.start_tsc = (self.start_tsc != 0).then_some(self.start_tsc);
        if self.tsc_ticks != 0 {
            config.timing.tsc_ctc = Some(Ratio::new(self.tsc_ticks, self.ctc_ticks).ok_or(PTCORR_E_RANGE)?);
        }
        config.timing.mtc_period = config.has_tma.then_some(self.mtc_period as u8);
        config.timing.max_non_turbo_ratio =
            self.max_non_turbo_ratio.try_into().map_err(|_| PTCORR_E_RANGE)?;
        Ok(config)
    }
}

/// Reads the configuration that the caller vouches for.
pub(crate) unsafe fn read_config(config: *const ptcorr_config) -> Result<Config, ptcorr_status> {
    // SAFETY: the same promise as this function's caller made.
    unsafe { read_sized(config) }?.import()
}

/// A vCPU's clock: guest TSC = (host TSC x multiplier >> 48) + offset.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_offset {
    /// `sizeof(ptcorr_offset)`. In an array, the first one's is the stride.
    pub size: u32,
    /// Set by the library to a `PTCORR_CLOCK_*`; ignored in input.
    pub certainty: u32,
    /// The VMCS's address divided by 4096, or `PTCORR_ANY_VMCS` for each one that has no entry.
    pub vmcs: u64,
    /// Only its low 56 bits matter.
    pub offset: u64,
    /// From 1/16 to 16 times `PTCORR_UNSCALED`; 0 means that too.
    pub multiplier: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_offset {
    const FIRST_SIZE: usize = 32;
}

impl ptcorr_offset {
    pub(crate) fn import(&self) -> Result<GivenOffset, ptcorr_status> {
        let multiplier = if self.multiplier == 0 { PTCORR_UNSCALED } else { self.multiplier };
        let clock = GuestClock::scaled(self.offset, multiplier).ok_or(PTCORR_E_RANGE)?;
        match self.vmcs {
            PTCORR_ANY_VMCS => Ok(GivenOffset::new(None, clock)),
            vmcs if vmcs < NO_VMCS => Ok(GivenOffset::new(Some(vmcs), clock)),
            _ => Err(PTCORR_E_RANGE),
        }
    }

    pub(crate) fn export(
        size: usize,
        vmcs: Option<u64>,
        clock: Option<GuestClock>,
        certainty: Certainty,
    ) -> Self {
        Self {
            size: size as u32,
            certainty: certainty_code(certainty),
            vmcs: vmcs.unwrap_or(PTCORR_ANY_VMCS),
            offset: clock.map_or(0, GuestClock::offset),
            multiplier: clock.map_or(0, GuestClock::multiplier),
        }
    }
}

pub(crate) fn certainty_code(certainty: Certainty) -> u32 {
    match certainty {
        Certainty::Exact => PTCORR_CLOCK_EXACT,
        Certainty::Confirmed => PTCORR_CLOCK_CONFIRMED,
        Certainty::Given => PTCORR_CLOCK_GIVEN,
        Certainty::Bounded => PTCORR_CLOCK_BOUNDED,
        Certainty::Estimated => PTCORR_CLOCK_ESTIMATED,
        _ => PTCORR_CLOCK_UNKNOWN,
    }
}

/// Reads `OFFSET[*MULTIPLIER][:VMCS[,VMCS]...] ...`, and the lines that perf's dry run prints.
///
/// `count` gets the number of entries in the text; if that exceeds `capacity`, the result is
/// `PTCORR_E_SIZE`. With `PTCORR_E_FORMAT`, it gets the offset of the word at fault instead.
/// `offsets` may be null if `capacity` is 0. Borrows nothing after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_offsets_parse(
    text: *const c_char,
    len: usize,
    offsets: *mut ptcorr_offset,
    stride: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (text, out, count) = unsafe {
            (array(text.cast::<u8>(), len)?, SizedOut::optional(offsets, stride, capacity)?, Out::new(count)?)
        };
        let mut found = 0;
        let parsed = correlate::parse_offsets(text, |given| {
            out.set_at(found, ptcorr_offset::export(stride, given.vmcs, Some(given.clock), Certainty::Given));
            found += 1;
        });
        count.set(parsed.as_ref().map_or_else(|error| error.span.start, |()| found));
        parsed.map_err(|_| PTCORR_E_FORMAT)?;
        if found > capacity { Err(PTCORR_E_SIZE) } else { Ok(()) }
    })
}
