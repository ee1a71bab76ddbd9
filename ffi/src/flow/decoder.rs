//! The decoder of one CPU's stream.

use ptcorr_core::flow::{Detail, FlowConfig, FlowCounts, FlowDecoder, FlowRecord};
use ptcorr_core::stream::Errata;

use super::code::ptcorr_flow_code;
use super::record::ptcorr_flow_record;
use crate::args::{Growable, Out, SizedOut, array, array_mut, read_sized};
use crate::config::{ptcorr_config, read_config};
use crate::state::{self, Storage};
use crate::status::{PTCORR_AGAIN, PTCORR_E_ALIGN, PTCORR_E_RANGE, PTCORR_END, ptcorr_status, status_of};

/// Give every record.
pub const PTCORR_FLOW_DETAIL_BRANCHES: u32 = 0;
/// Give all records but conditional branches. A record's instructions are then not consecutive.
pub const PTCORR_FLOW_DETAIL_CALLS: u32 = 1;
/// Give only gaps, with no instructions. This is the fastest way to the counts.
pub const PTCORR_FLOW_DETAIL_COUNTS: u32 = 2;

/// Another decoder's part ends at `start`. Give what comes after its records.
pub const PTCORR_FLOW_CONTINUES: u16 = 1 << 0;
/// Correlation has put the TSC packets in host time. Without this, one that may be a guest's gives no time.
pub const PTCORR_FLOW_CORRELATED: u16 = 1 << 1;

/// What to decode of a stream. With every field but `size` zero, that is each branch of all of it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ptcorr_flow_options {
    /// `sizeof(ptcorr_flow_options)`.
    pub size: u32,
    /// A `PTCORR_FLOW_DETAIL_*`.
    pub detail: u32,
    /// The stream offset of the first byte.
    pub start: u64,
    /// Unless 0, the decoder's part ends at the first `PTCORR_FLOW_SYNC` from this offset on.
    pub end: u64,
    /// The first and last address of up to four ranges that tracing was limited to, for erratum SKL014.
    pub address_filters: [u64; 8],
    /// `PTCORR_FLOW_CONTINUES` and `PTCORR_FLOW_CORRELATED`.
    pub flags: u16,
    /// The traced CPU's display family, or 0 to allow for every erratum.
    pub cpu_family: u16,
    /// Its display model.
    pub cpu_model: u32,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_flow_options {
    const FIRST_SIZE: usize = 96;
}

pub(super) fn import_detail(detail: u32) -> Option<Detail> {
    [Detail::Branches, Detail::Calls, Detail::Counts].get(detail as usize).copied()
}

impl ptcorr_flow_options {
    fn import(&self, config: &mut FlowConfig) -> Option<()> {
        config.detail = import_detail(self.detail)?;
        if self.cpu_family != 0 {
            config.errata = Errata::of(self.cpu_family, self.cpu_model.try_into().ok()?);
        }
        for (filter, range) in config.address_filters.iter_mut().zip(self.address_filters.as_chunks().0) {
            *filter = (*range != [0, 0]).then_some(*range);
        }
        config.is_correlated = self.flags & PTCORR_FLOW_CORRELATED != 0;
        (self.flags & !(PTCORR_FLOW_CONTINUES | PTCORR_FLOW_CORRELATED) == 0).then_some(())
    }
}

/// Totals of what a decoder has decoded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_flow_counts {
    /// The host's instructions.
    pub host: u64,
    /// Guests' instructions.
    pub guest: u64,
    /// Instructions of which the trace does not show whose they are.
    pub unknown_side: u64,
    /// Branches.
    pub branches: u64,
    /// Gaps.
    pub gaps: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_flow_counts {
    const FIRST_SIZE: usize = 40;
}

impl ptcorr_flow_counts {
    pub(super) fn export(counts: FlowCounts) -> Self {
        let FlowCounts { host, guest, unknown_side, branches, gaps, .. } = counts;
        Self { host, guest, unknown_side, branches, gaps }
    }
}

/// Follows the instructions of one CPU's Intel PT stream. It may be moved or copied.
#[repr(C)]
pub struct ptcorr_flow_decoder {
    opaque: [u64; 384],
}

impl Storage for ptcorr_flow_decoder {
    type Value = FlowDecoder;
    const TAG: [u8; 4] = *b"flow";
}

/// Prepares a decoder for one CPU's stream.
///
/// `options` may be null. Returns `PTCORR_E_RANGE` for a field that is out of range. The decoder borrows
/// nothing, and one thread at a time may use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_init(
    decoder: *mut ptcorr_flow_decoder,
    decoder_size: usize,
    config: *const ptcorr_config,
    options: *const ptcorr_flow_options,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers.
    status_of(|| unsafe {
        let (trace, mut config) = (read_config(config)?, FlowConfig::default());
        let options = if options.is_null() { ptcorr_flow_options::default() } else { read_sized(options)? };
        (config.timing, config.errata) = (trace.timing, trace.errata);
        options.import(&mut config).ok_or(PTCORR_E_RANGE)?;
        let part = options.start..if options.end == 0 { u64::MAX } else { options.end };
        state::init(
            decoder,
            decoder_size,
            FlowDecoder::for_part(config, part, options.flags & PTCORR_FLOW_CONTINUES != 0),
        )
    })
}

/// Gives a full host TSC from about the time of the trace, to supply the top byte that packets lack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_set_reference(
    decoder: *mut ptcorr_flow_decoder,
    tsc: u64,
) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the decoder.
    status_of(|| unsafe { state::get_mut(decoder) }.map(|decoder| decoder.set_reference(tsc)))
}

/// Takes the next bytes of the stream, cut anywhere, and writes the records that they complete.
///
/// `records` has room for `capacity` records, at least one, of `record_size` bytes each; those past `count`
/// are overwritten too. Sets `consumed` and `count`. Returns `PTCORR_OK` when every byte is consumed and every
/// record given, `PTCORR_END` at the end of the decoder's part, or `PTCORR_AGAIN` when `records` is full: then
/// call again with the rest, even if none is left. Damage and missing code are no errors; they give gaps.
/// Borrows nothing after it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_feed(
    decoder: *mut ptcorr_flow_decoder,
    code: *mut ptcorr_flow_code,
    bytes: *const u8,
    length: usize,
    consumed: *mut usize,
    records: *mut ptcorr_flow_record,
    record_size: usize,
    capacity: usize,
    count: *mut usize,
) -> ptcorr_status {
    /// Few enough to stay in the CPU's first cache until they are converted.
    const BATCH: usize = 256;
    const { assert!(size_of::<FlowRecord>() <= ptcorr_flow_record::FIRST_SIZE) };
    const { assert!(align_of::<FlowRecord>() <= align_of::<ptcorr_flow_record>()) };
    status_of(|| {
        // SAFETY: the caller vouches for the pointers, and for sole use of the decoder and the code.
        let (decoder, (code, cache), mut input, out, consumed, count) = unsafe {
            let (decoder, code) = (state::get_mut(decoder)?, state::get_mut(code)?);
            let out = SizedOut::array(records, record_size, capacity)?;
            (decoder, code.parts(), array(bytes, length)?, out, Out::new(consumed)?, Out::new(count)?)
        };
        if capacity == 0 {
            return Err(PTCORR_E_RANGE);
        } else if !record_size.is_multiple_of(align_of::<ptcorr_flow_record>()) {
            return Err(PTCORR_E_ALIGN);
        }
        let (mut written, mut has_more) = (0, true);
        while written < capacity && has_more {
            let room = BATCH.min(capacity - written);
            // SAFETY: the caller's array serves as core's. It is aligned, and large enough by the assertions.
            // Each record is written before it is borrowed, and is read before its converted form, or a later
            // one's, can reach it.
            unsafe {
                let batch = records.byte_add(written * record_size).cast::<FlowRecord>();
                (0..room).for_each(|index| batch.add(index).write(FlowRecord::EMPTY));
                let made = decoder.decode(&mut input, code, cache, array_mut(batch, room)?);
                for index in (0..made).rev() {
                    out.set_at(written + index, ptcorr_flow_record::export(&batch.add(index).read()));
                }
                (written, has_more) = (written + made, made == room);
            }
        }
        consumed.set(length - input.len());
        count.set(written);
        match (decoder.is_done(), has_more) {
            (true, _) => Err(PTCORR_END),
            (false, true) => Err(PTCORR_AGAIN),
            (false, false) => Ok(()),
        }
    })
}

/// Says that the next TSC packet to end was left in guest time. Records have no time until the one after it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_ignore_next_tsc(decoder: *mut ptcorr_flow_decoder) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the decoder.
    status_of(|| unsafe { state::get_mut(decoder) }.map(FlowDecoder::ignore_next_tsc))
}

/// Says that the next bytes do not continue the last. The next feed reports the loss.
///
/// It goes on at the next PSB, or at once if `starts_with_packet` is not 0, as after a full Linux ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_mark_loss(
    decoder: *mut ptcorr_flow_decoder,
    starts_with_packet: u32,
) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the decoder.
    status_of(|| unsafe { state::get_mut(decoder) }.map(|decoder| decoder.mark_loss(starts_with_packet != 0)))
}

/// Ends the stream. A last feed, of no bytes, then gives the instructions since the last branch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_finish(decoder: *mut ptcorr_flow_decoder) -> ptcorr_status {
    // SAFETY: the caller vouches for sole use of the decoder.
    status_of(|| unsafe { state::get_mut(decoder) }.map(FlowDecoder::finish))
}

/// Gives the totals so far, which are the same for any detail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_get_counts(
    decoder: *const ptcorr_flow_decoder,
    counts: *mut ptcorr_flow_counts,
    counts_size: usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for both pointers.
        let (totals, out) = unsafe { (state::get(decoder)?.counts(), SizedOut::one(counts, counts_size)?) };
        out.set(ptcorr_flow_counts::export(totals));
        Ok(())
    })
}
