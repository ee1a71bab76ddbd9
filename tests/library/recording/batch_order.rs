//! `ptcorr_batch_run` on buffers as a perf.data has them, with the CPUs taking turns.

use std::mem::zeroed;
use std::ptr::{null, null_mut};

use ptcorr_ffi::batch::results::*;
use ptcorr_ffi::batch::*;
use ptcorr_ffi::config::*;
use ptcorr_ffi::finding::*;
use ptcorr_ffi::status::*;
use ptcorr_tests::sim::{Scenario, Simulation};

use super::c_api::collect;

#[test]
fn buffers_of_mixed_queues_are_solved_and_keep_the_callers_indices() {
    const LENGTH: usize = 1001;
    let simulation = Simulation::run(&Scenario { cpus: 3, ..Scenario::default() });
    let mut cuts: Vec<_> = (simulation.cpus.iter().zip([7, 2, 5]))
        .flat_map(|(cpu, queue)| {
            let pairs = cpu.recorded.chunks(LENGTH).zip(cpu.corrected.chunks(LENGTH));
            pairs.enumerate().map(move |(turn, (recorded, corrected))| (turn, queue, recorded, corrected))
        })
        .collect();
    cuts.sort_by_key(|(turn, ..)| *turn);
    let size = size_of::<ptcorr_buffer>() as u32;
    let buffer = |&(_, queue, bytes, _): &(usize, u64, &[u8], &[u8])| ptcorr_buffer {
        size,
        flags: 0,
        bytes: bytes.as_ptr(),
        len: bytes.len(),
        reference: 0,
        queue,
        aux_offset: 0,
    };
    let buffers: Vec<_> = cuts.iter().map(buffer).collect();
    let config = ptcorr_config {
        size: size_of::<ptcorr_config>() as u32,
        flags: PTCORR_CONFIG_MTC,
        tsc_ticks: 200,
        ctc_ticks: 2,
        mtc_period: 3,
        ..Default::default()
    };
    let (mut workspace, mut patches) = (vec![0_u64; 1 << 18], Vec::<ptcorr_finding>::new());
    // SAFETY: each pointer is to live memory of the size that goes with it.
    unsafe {
        let mut batch = zeroed();
        let status = ptcorr_batch_run(
            &mut batch,
            size_of::<ptcorr_batch>(),
            &config,
            buffers.as_ptr(),
            buffers.len(),
            null(),
            0,
            None,
            null_mut(),
            workspace.as_mut_ptr().cast(),
            size_of_val(&workspace[..]),
            &mut 0,
        );
        assert_eq!(status, PTCORR_OK);
        assert_eq!(ptcorr_batch_visit(&batch, Some(collect), (&raw mut patches).cast()), PTCORR_OK);
        for (index, (_, _, recorded, corrected)) in cuts.iter().enumerate() {
            let mut copy = recorded.to_vec();
            assert_eq!(ptcorr_batch_rewrite(&batch, index, copy.as_mut_ptr(), copy.len()), PTCORR_OK);
            assert!(copy == *corrected, "buffer {index}");
        }
    }
    assert!(!patches.is_empty());
    for patch in patches {
        let corrected = &cuts[patch.buffer as usize].3[patch.offset as usize..];
        assert!(corrected.starts_with(&patch.bytes[..patch.len.into()]));
    }
}
