//! Reading a correlated recording.

use std::collections::HashSet;

use ptcorr_core::packet::{Decoder, PSB, Packet};
use ptcorr_core::recording::{Correlated, Error, Owner, Recording};
use ptcorr_hosted::room::{Arena, HeapRoom};
use ptcorr_tests::outside::kvm_emulated;
use ptcorr_tests::sim::{Scenario, Simulation};

use super::correlate;

#[test]
fn a_queue_read_in_chunks_of_any_size_is_the_true_trace() {
    let simulation = Simulation::run(&Scenario { cpus: 2, ..Scenario::default() });
    let (file, arena) = (simulation.perf_data().bytes, Arena::default());
    let correlated = correlate(&file, &arena, 1);
    assert!(correlated.summary().rewritten > 0);
    for (queue, cpu) in correlated.recording.queues.iter().zip(&simulation.cpus) {
        for size in [5, 1000] {
            let (mut chunk, mut trace) = (vec![0; size], Vec::<u8>::new());
            for part in correlated.parts_of(queue) {
                for start in (0..part.bytes.len()).step_by(size) {
                    trace.extend(correlated.copy(&part.slice(start..usize::MAX), &mut chunk));
                }
            }
            assert!(trace == cpu.corrected, "chunks of {size}");
        }
    }
}

#[test]
fn the_number_of_threads_changes_no_patch() {
    let file = Scenario::named("speed-pebs").unwrap().large_perf_data(5 << 20);
    let arena = Arena::default();
    let [one, three] = [1, 3].map(|threads| correlate(&file, &arena, threads).patches().collect::<Vec<_>>());
    assert!(!one.is_empty() && one == three);
}

#[test]
fn stamps_denser_than_a_cpu_sends_are_refused_and_fewer_are_not() {
    let tsc = (1_000_000_u64 << 8 | 0x19).to_le_bytes();
    for (count, is_refused) in [(60_000, false), (1 << 20, true)] {
        let (trace, arena) = ([&PSB[..], &tsc, &[0x02, 0x23], &tsc.repeat(count)].concat(), Arena::default());
        let room = HeapRoom::new(&arena, None);
        let result = Correlated::new(Recording::raw(&trace, &room).unwrap(), &[], &room, |_| {});
        assert_eq!(result.err(), is_refused.then_some(Error::StampsTooDense(10)));
    }
}

#[test]
fn more_clocks_than_the_table_can_name_are_refused() {
    let psb = |step: u64| {
        let (time, non_root) = (1000 * step, step % 2 == 1);
        let tma = Packet::Tma { ctc: (time / 100) as u16, fast_counter: 0 };
        let tsc = Packet::Tsc(time + (u64::from(non_root) << 40));
        [Packet::Psb, Packet::Pip { cr3: 0, non_root }, Packet::Vmcs(step), tsc, tma, Packet::PsbEnd]
    };
    for (vcpus, is_refused) in [(30_000, false), (70_000, true)] {
        let trace: Vec<u8> =
            (0..=2 * vcpus).flat_map(psb).flat_map(|packet| packet.encode().to_vec()).collect();
        let arena = Arena::default();
        let room = HeapRoom::new(&arena, None);
        let result = Correlated::new(Recording::raw(&trace, &room).unwrap(), &[], &room, |_| {});
        let expected = if is_refused { Err(Error::TooManyClocks(65_535)) } else { Ok(vcpus) };
        assert_eq!(result.map(|correlated| correlated.summary().rewritten), expected);
    }
}

#[test]
fn real_kvm_reads_in_the_emulators_own_time() {
    for name in ["default", "user", "snapshot", "small-ring", "pipe"] {
        let Some((path, truth)) = kvm_emulated(name).zip(kvm_emulated(&format!("{name}.truth"))) else {
            return;
        };
        let truth = std::fs::read_to_string(truth).unwrap();
        let true_stamps: HashSet<(Owner, u64)> = (truth
            .lines()
            .map(|line| line.split(' ').collect::<Vec<_>>()))
        .filter(|words| words[0] == "tsc")
        .map(|words| (Owner::Cpu(words[1].parse().unwrap()), u64::from_str_radix(words[3], 16).unwrap()))
        .collect();
        let (file, arena) = (std::fs::read(path).unwrap(), Arena::default());
        let correlated = correlate(&file, &arena, 2);
        assert!(correlated.summary().rewritten > 0, "{name}");
        for queue in correlated.recording.queues {
            let (mut decoder, mut stamps) = (Decoder::new(), Vec::new());
            for part in correlated.parts_of(queue) {
                if part.gap_before {
                    decoder = Decoder::new();
                }
                let mut copy = vec![0; part.bytes.len()];
                for decoded in decoder.packets(correlated.copy(&part, &mut copy)) {
                    if let Packet::Tsc(tsc) = decoded.unwrap().packet {
                        stamps.push(tsc);
                    }
                }
            }
            assert!(stamps.iter().all(|tsc| true_stamps.contains(&(queue.owner.unwrap(), *tsc))), "{name}");
            assert!(stamps.is_sorted(), "{name}: some trace came twice");
            let (first, last) = correlated.span(queue).unwrap();
            assert!(first == stamps[0] && last >= stamps[stamps.len() - 1], "{name}");
        }
    }
}
