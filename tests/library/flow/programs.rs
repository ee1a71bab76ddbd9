//! Random programs, traced by a model of the PT unit.

use fastrand::Rng;
use ptcorr_core::flow::{CodeSection, CodeSections, Detail, FlowDecoder, FlowKind, FlowRecord};
use ptcorr_core::stream::Errata;
use ptcorr_core::vmx::BranchFlags;
use ptcorr_tests::flow::{Habits, Lent, Program, addresses, any_bytes};

use super::script::config;

fn programs(count: u64) -> impl Iterator<Item = (u64, Habits, Program)> {
    (0..count).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let habits = Habits {
            compresses_returns: seed % 4 != 0,
            defers_targets: seed % 3 == 0,
            counts_cycles: seed % 5 != 0,
            psb_bytes: rng.usize(100..3000),
        };
        (seed, habits, Program::run(&mut rng, habits, 10_000))
    })
}

fn decode(program: &Program, decoder: &mut FlowDecoder, from: usize, lent: Lent) -> Vec<FlowRecord> {
    lent.decode(
        decoder,
        &program.trace[from..],
        &mut CodeSections(&[CodeSection::new(Program::BASE, &program.code)]),
    )
}

fn decode_all(program: &Program, detail: Detail) -> Vec<FlowRecord> {
    let mut config = config(Errata::all());
    config.detail = detail;
    decode(program, &mut FlowDecoder::new(config), 0, Lent::AMPLE)
}

#[test]
fn the_addresses_are_those_that_ran() {
    for (seed, _, program) in programs(100) {
        let records = decode_all(&program, Detail::Branches);
        assert_eq!(records.iter().find(|record| record.kind.is_gap()), None, "seed {seed}");
        let found = addresses(&records, &mut CodeSections(&[CodeSection::new(Program::BASE, &program.code)]));
        assert!(found.iter().eq(program.ran.iter().map(|(address, _)| address)), "seed {seed}");
    }
}

#[test]
fn with_cycles_a_branch_that_sends_a_tip_has_its_own_time_and_none_is_late() {
    for (seed, _, program) in
        programs(60).filter(|(_, habits, _)| habits.counts_cycles && !habits.defers_targets)
    {
        let mut done = 0;
        for record in decode_all(&program, Detail::Branches) {
            done += record.instructions as usize;
            let (Some(tsc), 1..) = (record.tsc(), record.len) else { continue };
            let truth = program.ran[done - 1].1;
            assert!(tsc <= truth, "seed {seed}: {record:x?}");
            if record.flags.intersects(BranchFlags::SYSCALLRET | BranchFlags::INTERRUPT) {
                assert_eq!(tsc, truth, "seed {seed}");
            }
        }
        assert_eq!(done, program.ran.len());
    }
}

#[test]
fn calls_are_the_branches_less_the_conditionals() {
    for (seed, _, program) in programs(30) {
        let key = |record: &FlowRecord| (record.kind, record.from, record.to, record.flags, record.tsc());
        let (all, calls) = (decode_all(&program, Detail::Branches), decode_all(&program, Detail::Calls));
        let kept = all.iter().filter(|record| !record.flags.contains(BranchFlags::CONDITIONAL));
        assert!(kept.map(key).eq(calls.iter().map(key)), "seed {seed}");
        assert_eq!(calls.iter().map(|record| record.instructions as usize).sum::<usize>(), program.ran.len());
    }
}

#[test]
fn parts_cut_anywhere_join_up_to_the_whole() {
    for (seed, _, program) in programs(60) {
        let mut rng = Rng::with_seed(seed);
        let mut cuts: Vec<u64> =
            (0..5).map(|_| rng.u64(1..program.trace.len() as u64)).chain([0, u64::MAX]).collect();
        cuts.sort_unstable();
        let part = |&[start, end]: &[u64; 2]| {
            let mut decoder = FlowDecoder::for_part(config(Errata::all()), start..end, start > 0);
            decode(&program, &mut decoder, start as usize, Lent::AMPLE)
        };
        let (joined, whole): (Vec<_>, _) =
            (cuts.array_windows().flat_map(part).collect(), decode_all(&program, Detail::Branches));
        assert!(whole.iter().any(|record| record.kind == FlowKind::Sync));
        assert_eq!(joined.iter().zip(&whole).find(|(joined, whole)| joined != whole), None, "seed {seed}");
        assert_eq!(joined.len(), whole.len(), "seed {seed}");
    }
}

#[test]
fn what_is_lent_changes_nothing_even_for_spoiled_code_and_trace() {
    for (seed, _, program) in programs(60) {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = program.as_fuzz_input();
        rng.fill(&mut bytes[..6]);
        for _ in 0..seed % 4 * 5 {
            let place = rng.usize(8..bytes.len());
            bytes[place] = rng.u8(..);
        }
        assert!(std::panic::catch_unwind(|| any_bytes(&bytes)).is_ok(), "seed {seed}");
    }
}
