//! Writing perf.data.

use core::ffi::c_void;

use ptcorr_core::perf_data::TimeConv;
use ptcorr_core::writer::{TraceSetup, TraceWriter};

use crate::args::{Growable, array, check, read_sized};
use crate::config::{ptcorr_config, read_config};
use crate::state::{self, Storage};
use crate::status::{
    PTCORR_E_NULL, PTCORR_E_RANGE, PTCORR_E_SIZE, PTCORR_E_STOPPED, ptcorr_status, status_of,
};

/// User mode is not traced.
pub const PTCORR_WRITER_EXCLUDE_USER: u32 = 1 << 0;
/// Kernel mode is not traced.
pub const PTCORR_WRITER_EXCLUDE_KERNEL: u32 = 1 << 1;

/// What a recording says of the traced machine, beyond a `ptcorr_config`. Set `tsc_hz` or the `time_` fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ptcorr_writer_setup {
    /// `sizeof(ptcorr_writer_setup)`.
    pub size: u32,
    /// `PTCORR_WRITER_*`.
    pub flags: u32,
    /// IA32_RTIT_CTL, or Linux's `attr.config`; its MTC fields are ignored. 0 means TSC packets and branches.
    pub control: u64,
    /// The TSC's frequency, for a recording whose time is 0 when the TSC is.
    pub tsc_hz: u64,
    /// As in Linux's `perf_event_mmap_page`: nanoseconds are `time_zero + (tsc * time_mult >> time_shift)`.
    pub time_zero: u64,
    /// See `time_zero`.
    pub time_mult: u32,
    /// See `time_zero`; at most 32.
    pub time_shift: u32,
    /// EAX of CPUID leaf 1, which decides the errata that readers allow for. With 0, they allow for all.
    pub cpu_signature: u32,
    /// Zero.
    pub reserved: u32,
}

// SAFETY: only integers, laid out without padding.
unsafe impl Growable for ptcorr_writer_setup {
    const FIRST_SIZE: usize = 48;
}

/// Writes one CPU's trace into a perf.data in pipe form. It borrows nothing, and may be copied or moved.
#[repr(C)]
pub struct ptcorr_writer {
    opaque: [u64; 24],
}

impl Storage for ptcorr_writer {
    type Value = TraceWriter;
    const TAG: [u8; 4] = *b"writ";
}

/// Takes the next bytes of the output, which are valid during the call. It returns nonzero if it could not.
///
/// The call that ran it then sends no more and returns `PTCORR_E_STOPPED`; the output may end inside a record.
pub type ptcorr_send_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const u8, len: usize) -> i32>;

/// Runs `write` with a callback for which the caller vouches.
unsafe fn sending(
    send: ptcorr_send_fn,
    context: *mut c_void,
    write: impl FnOnce(&mut dyn FnMut(&[u8])),
) -> Result<(), ptcorr_status> {
    let (send, mut failed) = (send.ok_or(PTCORR_E_NULL)?, false);
    // SAFETY: the caller vouches for the callback, and the bytes outlive the call.
    write(&mut |bytes| failed = failed || unsafe { send(context, bytes.as_ptr(), bytes.len()) } != 0);
    if failed { Err(PTCORR_E_STOPPED) } else { Ok(()) }
}

#[inline(never)]
unsafe fn read_setup(
    cpus: usize,
    config: *const ptcorr_config,
    setup: *const ptcorr_writer_setup,
) -> Result<TraceSetup, ptcorr_status> {
    // SAFETY: the caller vouches for each pointer.
    let (config, given) = unsafe { (read_config(config)?, read_sized(setup)?) };
    let cpus = u32::try_from(cpus).ok().filter(|cpus| *cpus > 0).ok_or(PTCORR_E_RANGE)?;
    let setup = match (given.tsc_hz, given.time_mult) {
        (0, mult) => TimeConv::new(given.time_shift.into(), mult.into(), given.time_zero)
            .map(|time| TraceSetup::new(cpus, config.timing, time)),
        (hz, 0) => TraceSetup::at_frequency(cpus, config.timing, hz),
        _ => None,
    };
    let is_known = given.flags & !(PTCORR_WRITER_EXCLUDE_USER | PTCORR_WRITER_EXCLUDE_KERNEL) == 0;
    let mut setup = setup.filter(|_| is_known && given.reserved == 0).ok_or(PTCORR_E_RANGE)?;
    if given.control != 0 {
        setup.control = given.control;
    }
    setup.exclude_user = given.flags & PTCORR_WRITER_EXCLUDE_USER != 0;
    setup.exclude_kernel = given.flags & PTCORR_WRITER_EXCLUDE_KERNEL != 0;
    setup.cpu_signature = (given.cpu_signature != 0).then_some(given.cpu_signature);
    setup.start_tsc = config.start_tsc;
    Ok(setup)
}

/// Sends the header of a recording, and prepares `writers[n]` for CPU `n`. `writer_size` is `sizeof *writers`.
///
/// The output is whole after every call, so nothing ends it. ptcorr reads it as it is; for perf,
/// `ptcorr convert` turns it into file form. Calls that send to one output must take turns. Returns
/// `PTCORR_E_RANGE` unless just one of `tsc_hz` and `time_mult` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_writer_init(
    writers: *mut ptcorr_writer,
    writer_size: usize,
    cpu_count: usize,
    config: *const ptcorr_config,
    setup: *const ptcorr_writer_setup,
    send: ptcorr_send_fn,
    context: *mut c_void,
) -> ptcorr_status {
    // SAFETY: the caller vouches for each pointer, for `cpu_count` writers, and for the callback.
    status_of(|| unsafe {
        check(writers)?;
        if writer_size < size_of::<ptcorr_writer>() {
            return Err(PTCORR_E_SIZE);
        }
        let setup = read_setup(cpu_count, config, setup)?;
        let mut writer = writers;
        for cpu in 0..setup.cpus {
            state::init(writer, writer_size, TraceWriter::new(&setup, cpu))?;
            writer = writer.wrapping_byte_add(writer_size);
        }
        sending(send, context, |send| setup.write_header(send))
    })
}

/// Sends the packets that end in a CPU's next chunk, which may be cut anywhere. That adds 48 to 55 bytes.
///
/// `tsc` is a host TSC from after the chunk was traced, or 0; it helps to solve stamps that are still in guest
/// time. At the start and after a loss, bytes that nothing can decode are left out, up to the next PSB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_writer_write(
    writer: *mut ptcorr_writer,
    chunk: *const u8,
    len: usize,
    tsc: u64,
    send: ptcorr_send_fn,
    context: *mut c_void,
) -> ptcorr_status {
    // SAFETY: the caller vouches for each pointer and for the callback.
    status_of(|| unsafe {
        let (writer, chunk) = (state::get_mut(writer)?, array(chunk, len)?);
        sending(send, context, |send| writer.write(chunk, (tsc != 0).then_some(tsc), send))
    })
}

/// Records that a CPU's next chunk does not continue its last. `tsc` is about when that was noticed, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_writer_mark_loss(
    writer: *mut ptcorr_writer,
    tsc: u64,
    send: ptcorr_send_fn,
    context: *mut c_void,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointer and for the callback.
    status_of(|| unsafe {
        let writer = state::get_mut(writer)?;
        sending(send, context, |send| writer.mark_loss((tsc != 0).then_some(tsc), send))
    })
}
