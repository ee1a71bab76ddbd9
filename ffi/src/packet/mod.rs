//! Decoding and encoding packets, with their time.

pub mod fields;

use core::ffi::c_char;

use ptcorr_core::clock::{Clock, Timing};
use ptcorr_core::packet::{self, Decoder, Ip};

use crate::args::{Growable, Out, SizedOut, array, array_mut};
use crate::config::{ptcorr_config, read_config};
use crate::finding::fault_code;
use crate::state::{self, Storage};
use crate::status::{PTCORR_ABSENT, PTCORR_AGAIN, PTCORR_E_RANGE, PTCORR_E_SIZE, ptcorr_status, status_of};
use fields::{PTCORR_PACKET_DAMAGE, PTCORR_PACKET_HAS_TSC, PTCORR_PACKET_TSC_IS_LOWER_BOUND};

/// One packet. Each `PTCORR_PACKET_*` kind says what `value` and `detail` hold.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_packet {
    /// Its kind. Later releases may add kinds.
    pub kind: u8,
    /// Its length in bytes.
    pub len: u8,
    /// `PTCORR_PACKET_HAS_TSC` and the flags after it.
    pub flags: u16,
    /// A second field.
    pub detail: u32,
    /// Its payload.
    pub value: u64,
    /// Its stream offset.
    pub offset: u64,
    /// The time after it, as recorded: guest time after a guest's TSC packet.
    pub tsc: u64,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_packet {
    const FIRST_SIZE: usize = 32;
}

/// Decodes one CPU's stream from its first PSB. It borrows nothing between calls, and may be copied or moved.
#[repr(C)]
pub struct ptcorr_decoder {
    opaque: [u64; 48],
}

pub(crate) struct TimedDecoder {
    decoder: Decoder,
    clock: Clock,
    timing: Timing,
    reference: Option<u64>,
}

impl TimedDecoder {
    fn reset_clock(&mut self) {
        self.clock = Clock::new(self.timing);
        self.reference.into_iter().for_each(|tsc| self.clock.set_reference(tsc));
    }
}

impl Storage for ptcorr_decoder {
    type Value = TimedDecoder;
    const TAG: [u8; 4] = *b"pkts";
}

/// Starts a decoder at a stream offset; call it again after lost data. `decoder_size` is `sizeof *decoder`.
///
/// `config->start_tsc` supplies the top byte that TSC packets lack. Borrows nothing after it
/// returns; needs `decoder` to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_decoder_init(
    decoder: *mut ptcorr_decoder,
    decoder_size: usize,
    config: *const ptcorr_config,
    offset: u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let config = unsafe { read_config(config) }?;
        let (timing, reference) = (config.timing, config.start_tsc);
        let mut value =
            TimedDecoder { decoder: Decoder::at(offset), clock: Clock::new(timing), timing, reference };
        value.reset_clock();
        // SAFETY: the caller vouches for the pointer.
        unsafe { state::init(decoder, decoder_size, value) }
    })
}

/// Decodes the packets that end in a chunk, which may be cut at any byte.
///
/// `used` gets the bytes taken and `count` the packets written. `PTCORR_AGAIN` means that the array
/// is full: call again with the rest of the chunk. Borrows nothing after it returns; needs `decoder`
/// to itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_decoder_read(
    decoder: *mut ptcorr_decoder,
    chunk: *const u8,
    len: usize,
    packets: *mut ptcorr_packet,
    stride: usize,
    capacity: usize,
    used: *mut usize,
    count: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (state, mut rest, out, used, count) = unsafe {
            (
                state::get_mut(decoder)?,
                array(chunk, len)?,
                SizedOut::array(packets, stride, capacity)?,
                Out::new(used)?,
                Out::new(count)?,
            )
        };
        if capacity == 0 {
            return Err(PTCORR_E_SIZE);
        }
        let mut written = 0;
        while written < capacity
            && let Some(item) = state.decoder.decode(&mut rest)
        {
            let mut packet = match item {
                Ok(decoded) => {
                    state.clock.update(&decoded.packet);
                    ptcorr_packet {
                        len: decoded.len,
                        offset: decoded.offset,
                        ..fields::export(decoded.packet)
                    }
                }
                Err(damage) => {
                    state.reset_clock();
                    let detail = fault_code(damage.fault).into();
                    ptcorr_packet {
                        kind: PTCORR_PACKET_DAMAGE,
                        detail,
                        offset: damage.offset,
                        ..ptcorr_packet::default()
                    }
                }
            };
            if let Some(tsc) = state.clock.now() {
                packet.tsc = tsc;
                packet.flags |= PTCORR_PACKET_HAS_TSC
                    | (u16::from(state.clock.is_lower_bound()) * PTCORR_PACKET_TSC_IS_LOWER_BOUND);
            }
            out.set_at(written, packet);
            written += 1;
        }
        used.set(len - rest.len());
        count.set(written);
        if rest.is_empty() { Ok(()) } else { Err(PTCORR_AGAIN) }
    })
}

/// Encodes a packet from the `kind`, `flags`, `value` and `detail` of a `ptcorr_packet`.
///
/// 16 bytes hold any packet. A value too large for its field loses its high bits. Borrows nothing
/// after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_packet_encode(
    kind: u32,
    flags: u32,
    value: u64,
    detail: u32,
    bytes: *mut u8,
    capacity: usize,
    len: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (bytes, len) =
            unsafe { (array_mut(bytes.cast::<core::mem::MaybeUninit<u8>>(), capacity)?, Out::new(len)?) };
        let (kind, flags) = u8::try_from(kind).ok().zip(u16::try_from(flags).ok()).ok_or(PTCORR_E_RANGE)?;
        let encoded = fields::import(kind, flags, value, detail).ok_or(PTCORR_E_RANGE)?.encode();
        let place = bytes.get_mut(..encoded.len()).ok_or(PTCORR_E_SIZE)?;
        place.iter_mut().zip(encoded.iter()).for_each(|(slot, byte)| _ = slot.write(*byte));
        len.set(encoded.len());
        Ok(())
    })
}

/// Gives the name of a `PTCORR_PACKET_*` kind as the Intel SDM has it, such as "TIP.PGE".
///
/// Returns `PTCORR_ABSENT` for an unknown kind. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_packet_name(kind: u32, name: *mut *const c_char) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(name) }?;
        out.set(u8::try_from(kind).ok().and_then(fields::name).ok_or(PTCORR_ABSENT)?.as_ptr());
        Ok(())
    })
}

/// Gives the address in a TIP, TIP.PGE, TIP.PGD or FUP packet, from its `value` and `detail`.
///
/// `last_ip` is the last address that this call gave for the stream, or 0 after a PSB. Returns
/// `PTCORR_ABSENT` if the packet holds no address, and `PTCORR_E_RANGE` if `detail` is no IPBytes field.
/// Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_packet_expand_ip(
    value: u64,
    detail: u32,
    last_ip: u64,
    ip: *mut u64,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new(ip) }?;
        let compressed = u8::try_from(detail).ok().and_then(|bytes| Ip::new(bytes, value));
        out.set(compressed.ok_or(PTCORR_E_RANGE)?.expand(last_ip).ok_or(PTCORR_ABSENT)?);
        Ok(())
    })
}

/// Finds the first PSB, or returns `PTCORR_ABSENT`. Borrows nothing after it returns; any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_packet_find_psb(
    bytes: *const u8,
    len: usize,
    offset: *mut usize,
) -> ptcorr_status {
    status_of(|| {
        // SAFETY: the caller vouches for each pointer.
        let (bytes, out) = unsafe { (array(bytes, len)?, Out::new(offset)?) };
        out.set(packet::find_psb(bytes).ok_or(PTCORR_ABSENT)?);
        Ok(())
    })
}
