//! Correlation and packets through the C interface.

use std::ffi::c_void;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use ptcorr_core::packet::PSB;
use ptcorr_ffi::batch::results::*;
use ptcorr_ffi::batch::*;
use ptcorr_ffi::config::*;
use ptcorr_ffi::finding::*;
use ptcorr_ffi::packet::fields::*;
use ptcorr_ffi::packet::*;
use ptcorr_ffi::status::*;
use ptcorr_tests::sim::{Scenario, Simulation};

fn config() -> ptcorr_config {
    let size = size_of::<ptcorr_config>() as u32;
    ptcorr_config {
        size,
        flags: PTCORR_CONFIG_MTC | PTCORR_CONFIG_VERIFY,
        tsc_ticks: 200,
        ctc_ticks: 2,
        mtc_period: 3,
        ..Default::default()
    }
}

unsafe extern "C" fn collect(context: *mut c_void, finding: *const ptcorr_finding) -> i32 {
    // SAFETY: each test passes such a vector.
    unsafe { (*context.cast::<Vec<ptcorr_finding>>()).push(*finding) };
    0
}

struct Run {
    status: ptcorr_status,
    batch: ptcorr_batch,
    damage: Vec<ptcorr_finding>,
    _workspace: Vec<u64>,
}

/// Grows the workspace from nothing, as the header says to.
fn run(trace: &[u8], offsets: &[ptcorr_offset]) -> Run {
    let size = size_of::<ptcorr_buffer>() as u32;
    let buffer = ptcorr_buffer {
        size,
        flags: 0,
        bytes: trace.as_ptr(),
        len: trace.len(),
        reference: 0,
        queue: 0,
        aux_offset: 0,
    };
    let mut needed = 0;
    for _ in 0..3 {
        let (mut workspace, mut damage) = (vec![0_u64; needed / 8], Vec::new());
        // SAFETY: each pointer is to live memory of the size that goes with it.
        let (batch, status) = unsafe {
            let (mut batch, context, memory) =
                (zeroed(), (&raw mut damage).cast(), workspace.as_mut_ptr().cast());
            let (given, count, size) = (offsets.as_ptr(), offsets.len(), size_of::<ptcorr_batch>());
            let status = ptcorr_batch_run(
                &mut batch,
                size,
                &config(),
                &buffer,
                1,
                given,
                count,
                Some(collect),
                context,
                memory,
                needed,
                &mut needed,
            );
            (batch, status)
        };
        if status != PTCORR_E_TABLE_FULL {
            return Run { status, batch, damage, _workspace: workspace };
        }
    }
    panic!("three calls were not enough");
}

#[test]
fn a_batch_is_solved_and_its_damage_placed() {
    let simulation =
        Simulation::run(&Scenario { psb_bytes: 300, damage: 0.03, retimes: 0.0, ..Scenario::default() });
    let cpu = &simulation.cpus[0];
    let (run, mut bytes) = (run(&cpu.recorded, &[]), cpu.recorded.clone());
    let (mut summary, mut patches) = (ptcorr_summary::default(), Vec::<ptcorr_finding>::new());
    // SAFETY: each pointer is to live memory of the size that goes with it.
    unsafe {
        assert_eq!(ptcorr_batch_rewrite(&run.batch, 0, bytes.as_mut_ptr(), bytes.len() - 1), PTCORR_E_SIZE);
        assert_eq!(ptcorr_batch_rewrite(&run.batch, 1, bytes.as_mut_ptr(), bytes.len()), PTCORR_E_RANGE);
        assert_eq!(ptcorr_batch_rewrite(&run.batch, 0, bytes.as_mut_ptr(), bytes.len()), PTCORR_OK);
        assert_eq!(ptcorr_batch_get_summary(&run.batch, &mut summary, size_of_val(&summary)), PTCORR_OK);
        assert_eq!(ptcorr_batch_visit(&run.batch, Some(collect), (&raw mut patches).cast()), PTCORR_OK);
    }
    assert!(run.status == PTCORR_OK && bytes == cpu.corrected && summary.rewritten as usize == patches.len());
    assert!(
        !cpu.damage.is_empty()
            && run.damage.iter().map(|found| found.offset as usize).eq(cpu.damage.iter().copied())
    );
}

#[test]
fn a_parsed_offset_that_is_wrong_is_contradicted() {
    let simulation = Simulation::run(&Scenario { vms: 1, ..Scenario::default() });
    let (mut offsets, mut count, mut shown) = ([ptcorr_offset::default()], 0, ptcorr_stretch::default());
    let stride = size_of::<ptcorr_offset>();
    // SAFETY: each pointer is to live memory of the size that goes with it.
    unsafe {
        assert_eq!(
            (ptcorr_offsets_parse(c"5 x".as_ptr(), 3, null_mut(), stride, 0, &mut count), count),
            (PTCORR_E_FORMAT, 2)
        );
        assert_eq!(
            (ptcorr_offsets_parse(c"5:1,2".as_ptr(), 5, null_mut(), stride, 0, &mut count), count),
            (PTCORR_E_SIZE, 2)
        );
        assert_eq!(
            ptcorr_offsets_parse(c"-5".as_ptr(), 2, offsets.as_mut_ptr(), stride, 1, &mut count),
            PTCORR_OK
        );
        let run = run(&simulation.cpus[0].recorded, &offsets);
        assert_eq!(run.status, PTCORR_E_CONTRADICTED);
        assert_eq!(ptcorr_batch_get_contradiction(&run.batch, &mut shown, size_of_val(&shown)), PTCORR_OK);
    }
    assert_eq!(shown.offset, simulation.vms[0].clocks[0].1.offset());
}

#[test]
fn every_kind_of_packet_survives_encoding_and_decoding() {
    for kind in PTCORR_PACKET_PAD..=PTCORR_PACKET_TRIG {
        let (mut bytes, mut len, mut used, mut count) = ([0; 16], 0, 0, 0);
        let mut packets = [ptcorr_packet::default(); 4];
        // SAFETY: each pointer is to live memory of the size that goes with it.
        unsafe {
            assert_eq!(
                ptcorr_packet_encode(kind.into(), 0, 0x1_0041, 1, bytes.as_mut_ptr(), 16, &mut len),
                PTCORR_OK
            );
            let block = if kind == PTCORR_PACKET_BIP { [2, 0x63, 0x84] } else { [0x2d, 0, 0] };
            let (trace, mut decoder) = ([&PSB[..], &block, &bytes[..len]].concat(), zeroed());
            assert_eq!(ptcorr_decoder_init(&mut decoder, size_of_val(&decoder), null(), 0), PTCORR_E_NULL);
            assert_eq!(ptcorr_decoder_init(&mut decoder, size_of_val(&decoder), &config(), 100), PTCORR_OK);
            let stride = size_of::<ptcorr_packet>();
            let status = ptcorr_decoder_read(
                &mut decoder,
                trace.as_ptr(),
                trace.len(),
                packets.as_mut_ptr(),
                stride,
                4,
                &mut used,
                &mut count,
            );
            let ptcorr_packet { kind: found, offset, flags, value, detail, .. } = packets[2];
            assert_eq!((status, used, count, found, offset), (PTCORR_OK, trace.len(), 3, kind, 119));
            let mut again = [0; 16];
            assert_eq!(
                ptcorr_packet_encode(
                    kind.into(),
                    flags.into(),
                    value,
                    detail,
                    again.as_mut_ptr(),
                    16,
                    &mut len
                ),
                PTCORR_OK
            );
            assert_eq!(again, bytes);
        }
    }
}
