//! The C interface, called in any order with any sizes.

use std::ffi::c_void;
use std::mem::{MaybeUninit, zeroed};
use std::ptr;

use ptcorr_core::packet::PSB;
use ptcorr_ffi::batch::results::*;
use ptcorr_ffi::batch::*;
use ptcorr_ffi::config::*;
use ptcorr_ffi::coresight::*;
use ptcorr_ffi::live::*;
use ptcorr_ffi::packet::*;
use ptcorr_ffi::perf_data::*;
use ptcorr_ffi::pkvm::*;
use ptcorr_ffi::ring::*;
use ptcorr_ffi::snapshot::*;
use ptcorr_ffi::status::*;
use ptcorr_ffi::vmx::*;

use super::Choices;

/// Memory of just the size that is declared, so that a sanitizer sees any access beyond it.
struct Block(Vec<MaybeUninit<u64>>);

impl Block {
    fn new(bytes: usize) -> Self {
        Self(vec![MaybeUninit::uninit(); bytes.div_ceil(8)])
    }

    fn pointer<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

/// A struct of integers from the input, which declares a size that is at most its own.
fn input_struct<T>(choices: &mut Choices<'_>) -> T {
    let mut words: Vec<u32> = (0..size_of::<T>() / 4)
        .map(|_| u32::from(choices.byte()).rotate_right((choices.byte() % 2 * 8).into()))
        .collect();
    words[0] = (size_of::<T>() as u32).saturating_sub(u32::from(choices.byte() == 255) * 4);
    // SAFETY: only called for structs of integers, whose bytes these are.
    unsafe { words.as_ptr().cast::<T>().read_unaligned() }
}

/// Every call returns a known status, and stays inside the memory that it was given.
pub fn c_api(data: &[u8]) {
    let (program, bytes) = data.split_at(data.len().min(96));
    let mut program = Choices(program);
    let trace = [&PSB, bytes].concat();
    // SAFETY: the states are integers, for which zero means "not initialised".
    let (mut decoder, mut live, mut table, mut batch, mut vmx, mut frames, mut ring, mut file, mut reader) =
        unsafe { zeroed() };
    let table: &mut [ptcorr_vmcs_entry; 2] = &mut table;
    let mut workspace = Block::new(1 << 16);
    let (mut count, mut used, mut word) = (0, 0, 0);
    while !program.0.is_empty() {
        let (call, stride, capacity) =
            (program.byte(), usize::from(program.byte()), usize::from(program.byte() % 4 + 1));
        let mut out = Block::new(stride * capacity);
        let part = &trace[..trace.len() >> (call >> 6)];
        let (start, len, small) = (part.as_ptr(), part.len(), capacity as u32 - 1);
        // SAFETY: each pointer is to live memory of the size that goes with it.
        let status = unsafe {
            match call % 32 {
                0 => ptcorr_decoder_init(
                    &mut decoder,
                    size_of_val(&decoder),
                    &input_struct(&mut program),
                    program.number(1).wrapping_neg(),
                ),
                1 => ptcorr_decoder_read(
                    &mut decoder,
                    start,
                    len,
                    out.pointer(),
                    stride,
                    capacity,
                    &mut used,
                    &mut count,
                ),
                2 => ptcorr_packet_encode(
                    program.byte().into(),
                    program.byte().into(),
                    program.number(8),
                    program.byte().into(),
                    out.pointer(),
                    stride,
                    &mut count,
                ),
                3 => ptcorr_live_init(&mut live, size_of_val(&live), &input_struct(&mut program)),
                4 => ptcorr_live_feed(
                    &mut live,
                    table.as_mut_ptr(),
                    table.len(),
                    start,
                    len,
                    small,
                    None,
                    ptr::null_mut(),
                ),
                5 => ptcorr_live_rewrite(
                    &mut live,
                    table.as_mut_ptr(),
                    table.len(),
                    part.to_vec().as_mut_ptr(),
                    len,
                    small,
                    &mut count,
                ),
                6 => ptcorr_live_set_reference(&mut live, program.number(8)),
                7 => ptcorr_live_get_counts(&live, out.pointer(), stride),
                8 => ptcorr_vmcs_table_give(table.as_mut_ptr(), table.len(), &input_struct(&mut program)),
                9 => ptcorr_vmcs_table_get(table.as_ptr(), table.len(), capacity - 1, out.pointer(), stride),
                10 => ptcorr_offsets_parse(
                    bytes.as_ptr().cast(),
                    bytes.len(),
                    out.pointer(),
                    stride,
                    capacity,
                    &mut count,
                ),
                11 => {
                    let size = size_of::<ptcorr_buffer>() as u32;
                    let buffer = |len| ptcorr_buffer {
                        size,
                        flags: small,
                        bytes: trace.as_ptr(),
                        len,
                        reference: 0,
                        queue: 0,
                        aux_offset: 0,
                    };
                    let (config, offset): (ptcorr_config, ptcorr_offset) =
                        (input_struct(&mut program), input_struct(&mut program));
                    let (buffers, memory) =
                        ([buffer(len), buffer(trace.len())], workspace.pointer::<c_void>());
                    ptcorr_batch_run(
                        &mut batch,
                        size_of_val(&batch),
                        &config,
                        buffers.as_ptr(),
                        2,
                        &offset,
                        stride % 2,
                        None,
                        ptr::null_mut(),
                        memory,
                        stride << 8,
                        &mut count,
                    )
                }
                12 => ptcorr_batch_get_summary(&batch, out.pointer(), stride),
                13 => ptcorr_batch_get_stretches(&batch, out.pointer(), stride, capacity, &mut count),
                14 => ptcorr_batch_rewrite(&batch, capacity - 1, part.to_vec().as_mut_ptr(), len),
                15 => ptcorr_batch_visit(&batch, None, ptr::null_mut()),
                16 => ptcorr_vmx_tracker_init(&mut vmx, size_of_val(&vmx), &input_struct(&mut program)),
                17 => ptcorr_vmx_tracker_feed(
                    &mut vmx,
                    start,
                    len,
                    &mut used,
                    out.pointer(),
                    stride,
                    capacity,
                    &mut count,
                ),
                18 => ptcorr_pkvm_line_parse(bytes.as_ptr().cast(), bytes.len(), out.pointer(), stride),
                19 => ptcorr_deformatter_init(&mut frames, size_of_val(&frames), small),
                20 => ptcorr_deformatter_feed(
                    &mut frames,
                    bytes.as_ptr(),
                    bytes.len(),
                    out.pointer(),
                    stride,
                    capacity,
                    &mut count,
                    &mut used,
                ),
                21 => ptcorr_ring_reader_init(&mut ring, size_of_val(&ring), &input_struct(&mut program)),
                22 => ptcorr_ring_reader_read(
                    &mut ring,
                    start,
                    len.min(program.byte().into()),
                    program.number(2),
                    out.pointer(),
                    stride,
                ),
                23 => ptcorr_ring_reader_copy(
                    &ring,
                    start,
                    len.min(program.byte().into()),
                    out.pointer(),
                    stride,
                ),
                24 => ptcorr_snapshot_overlap(start, len, bytes.as_ptr(), bytes.len(), out.pointer(), stride),
                25 => ptcorr_perf_file_init(
                    &mut file,
                    size_of_val(&file),
                    bytes.as_ptr(),
                    bytes.len(),
                    &mut word,
                ),
                26 => ptcorr_perf_file_get_event(&file, small, out.pointer(), stride),
                27 => ptcorr_perf_file_get_feature(&file, program.byte().into(), out.pointer(), stride),
                28 => ptcorr_perf_reader_init(&mut reader, size_of_val(&reader), &file),
                29 => ptcorr_perf_reader_next(&mut reader, out.pointer(), stride),
                30 => ptcorr_perf_reader_get_sample(&reader, out.pointer(), stride),
                _ => ptcorr_perf_reader_get_registers(
                    &reader,
                    small,
                    out.pointer(),
                    stride,
                    capacity,
                    &mut count,
                ),
            }
        };
        assert!((PTCORR_E_STOPPED..=PTCORR_ABSENT).contains(&status));
    }
}
