//! The single forward pass.

use proptest::prelude::*;
use ptcorr_core::correlate::live::{self, Counts, Event, HOLD_BACK, Stream, VmcsEntry};
use ptcorr_core::correlate::{Config, GivenOffset, GuestClock};
use ptcorr_core::packet::{PSB, Packet};
use ptcorr_tests::ip;
use ptcorr_tests::sim::{CpuTrace, Owner, Scenario, Simulation, TrueStamp};

use super::mixes::{mix, seeded};

fn table_of(given: &[GivenOffset], len: usize) -> Vec<VmcsEntry> {
    let mut table = vec![VmcsEntry::EMPTY; len];
    given.iter().for_each(|given| live::give(&mut table, *given).unwrap());
    table
}

fn pass(config: &Config, table: &mut [VmcsEntry], cpu: &CpuTrace, chunk_len: usize) -> (Vec<u8>, Counts) {
    let (mut stream, mut bytes, mut fed) = (Stream::new(config), cpu.recorded.clone(), 0);
    let mut apply = |event, settled| {
        if let Event::Patch(patch) = event {
            assert!(patch.offset() >= settled);
            patch.apply(&mut bytes, 0);
        }
    };
    for chunk in cpu.recorded.chunks(chunk_len) {
        let settled = stream.settled();
        stream.feed(table, chunk, |event| apply(event, settled));
        fed += chunk.len() as u64;
        assert!(fed - stream.settled() <= HOLD_BACK as u64);
    }
    let settled = stream.settled();
    stream.flush(table, |event| apply(event, settled));
    (bytes, stream.counts())
}

/// How many stamps got a wrong time, and how many that a decoder reaches were left in guest time.
fn wrong_and_left(cpu: &CpuTrace, result: &[u8], tolerance: u64) -> (usize, usize) {
    let off = cpu.stamps.iter().filter(|stamp| stamp.error_in(result) > tolerance);
    let (left, wrong): (Vec<&TrueStamp>, Vec<_>) =
        off.partition(|stamp| stamp.value_in(result) == stamp.value_in(&cpu.recorded));
    (wrong.len(), left.iter().filter(|stamp| stamp.sync.is_some()).count())
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn it_never_writes_a_wrong_time_and_counts_what_it_leaves(scenario in mix(), chunk_len in 1..300_usize, give in any::<bool>()) {
        let simulation = Simulation::run(&scenario);
        let first_clocks = simulation.offsets().into_iter().rev().filter(|_| give && scenario.offset_changes == 0);
        let given: Vec<_> = first_clocks.collect();
        for cpu in &simulation.cpus {
            let (result, counts) = pass(&scenario.config(), &mut table_of(&given, 16), cpu, chunk_len);
            let (wrong, left) = wrong_and_left(cpu, &result, scenario.tolerance());
            prop_assert!(wrong == 0 && left as u64 <= counts.unsolved, "{wrong} {left} {counts:?}");
        }
    }
}

#[test]
fn it_learns_offsets_as_it_goes() {
    let simulation = Simulation::run(&Scenario { retimes: 0.0, offset_changes: 1, ..Scenario::default() });
    let mut table = table_of(&[], 4);
    let (result, counts) = pass(&simulation.scenario.config(), &mut table, &simulation.cpus[0], 7);
    assert!(result == simulation.cpus[0].corrected && counts.rewritten > 20 && counts.unsolved == 0);
    let vm_of = |vmcs| simulation.vms.iter().find(|vm| vm.vcpus.contains(&vmcs)).unwrap();
    let mut learned = table.iter().filter_map(|entry| entry.vmcs().zip(entry.clock())).peekable();
    assert!(
        learned.peek().is_some()
            && learned
                .all(|(vmcs, clock)| vm_of(vmcs).clocks.iter().any(|(_, true_clock)| *true_clock == clock))
    );
}

#[test]
fn given_offsets_solve_every_stamp_with_or_without_tmas() {
    for (mtc, skz84) in [(true, false), (true, true), (false, false)] {
        let simulation = Simulation::run(&Scenario {
            mtc,
            skz84,
            sleeps: 0.05,
            pebs: 0.2,
            overflows: 0.03,
            ..Scenario::default()
        });
        let (result, counts) = pass(
            &simulation.scenario.config(),
            &mut table_of(&simulation.offsets(), 4),
            &simulation.cpus[0],
            64,
        );
        assert!(result == simulation.cpus[0].corrected, "{counts:?}");
    }
}

#[test]
fn a_wrong_offset_is_never_written_where_a_tma_or_an_mtc_refutes_it() {
    for (skz84, error) in [(false, 3), (true, 1 << 20)] {
        let simulation = Simulation::run(&Scenario { vms: 1, skz84, ..Scenario::default() });
        let wrong = GivenOffset::new(None, GuestClock::new(simulation.vms[0].clocks[0].1.offset() + error));
        let (result, counts) =
            pass(&simulation.scenario.config(), &mut table_of(&[wrong], 4), &simulation.cpus[0], 64);
        assert_eq!(wrong_and_left(&simulation.cpus[0], &result, 0).0, 0);
        assert!(counts.contradictions + counts.unsolved > 0);
    }
}

#[test]
fn without_mtcs_an_offset_is_dropped_once_a_host_stamp_refutes_it() {
    let simulation =
        Simulation::run(&Scenario { vms: 1, vcpus: 1, cpus: 1, mtc: false, ..Scenario::default() });
    let wrong = GivenOffset::new(None, GuestClock::new(simulation.vms[0].clocks[0].1.offset() - 5_000_000));
    let (_, counts) =
        pass(&simulation.scenario.config(), &mut table_of(&[wrong], 4), &simulation.cpus[0], 64);
    assert!(
        counts.contradictions == 1
            && counts.unchecked == counts.rewritten
            && counts.unsolved > 4 * counts.rewritten,
        "{counts:?}"
    );
}

#[test]
fn a_full_table_is_counted_and_gives_no_wrong_time() {
    let simulation = Simulation::run(&Scenario { vms: 4, sleeps: 0.1, ..Scenario::default() });
    let mut table = table_of(&[], 1);
    let (result, counts) = pass(&simulation.scenario.config(), &mut table, &simulation.cpus[0], 64);
    assert!(counts.table_full > 0 && wrong_and_left(&simulation.cpus[0], &result, 0).0 == 0);
    assert!(live::give(&mut table, GivenOffset::new(Some(1), GuestClock::new(0))).is_err());
}

#[test]
fn before_any_host_stamp_only_trusted_offsets_are_used() {
    let simulation = Simulation::run(&Scenario { start_in_guest: true, ..Scenario::default() });
    let (cpu, mut config) = (&simulation.cpus[0], simulation.scenario.config());
    let early = cpu.stamps.iter().take_while(|stamp| stamp.owner == Owner::Guest).count() as u64;
    assert_eq!(pass(&config, &mut table_of(&simulation.offsets(), 4), cpu, 64).1.unsolved, early);
    config.trust_offsets = true;
    assert!(pass(&config, &mut table_of(&simulation.offsets(), 4), cpu, 64).0 == cpu.corrected);
}

/// A guest's PSB+, with the offset that `rewrite_cut_at` gives.
fn guest_psb(host_tsc: u64, tma: &[Packet]) -> Vec<u8> {
    let context = [Packet::Pip { cr3: 0, non_root: true }, Packet::Vmcs(1), Packet::Fup(ip::low16(0))];
    let packets =
        [&[Packet::Psb][..], &context, &[Packet::Tsc(host_tsc + (1 << 40))], tma, &[Packet::PsbEnd]];
    packets.concat().iter().flat_map(|packet| packet.encode().to_vec()).collect()
}

fn rewrite_cut_at(trace: &[u8], cuts: &[usize]) -> Vec<u8> {
    let mut config = Scenario::default().config();
    config.trust_offsets = true;
    let mut table = table_of(&[GivenOffset::new(None, GuestClock::new(1 << 40))], 2);
    let (mut stream, mut bytes) = (Stream::new(&config), trace.to_vec());
    let done =
        cuts.iter().fold(0, |done, &cut| done + stream.rewrite(&mut table, &mut bytes[done..cut], false));
    stream.rewrite(&mut table, &mut bytes[done..], true);
    bytes
}

#[test]
fn a_chunk_may_end_just_after_the_first_psb() {
    let trace = guest_psb(5000, &[Packet::Tma { ctc: 50, fast_counter: 0 }]);
    let whole = rewrite_cut_at(&trace, &[]);
    assert!(whole.windows(8).any(|bytes| bytes == &*Packet::Tsc(5000).encode()));
    assert_eq!(rewrite_cut_at(&trace, &[PSB.len() + 1, PSB.len() + 2, PSB.len() + 20]), whole);
}

#[test]
fn a_chunk_may_end_before_the_stray_byte_of_a_tma_that_looks_sound() {
    let spoiled = guest_psb(5000, &[Packet::SpoiledTma([0, 0, 1, 0, 0, 0x55])]);
    let mut looks_sound = guest_psb(6000, &[Packet::Tma { ctc: 7, fast_counter: 0 }, Packet::Pad]);
    let stray = looks_sound.len() - 3;
    looks_sound[stray] = 0x55;
    let trace = [spoiled, looks_sound].concat();
    let whole = rewrite_cut_at(&trace, &[]);
    assert_eq!(whole[trace.len() - 3], 0);
    assert_eq!(rewrite_cut_at(&trace, &[trace.len() - 3]), whole);
}
