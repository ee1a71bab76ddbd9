//! Offsets that the user gives.

use ptcorr_core::correlate::{Certainty, GivenOffset, GuestClock, SpecFault, parse_offsets};
use ptcorr_tests::sim::{Owner, Scenario, Simulation};

use super::{solve, solve_file};

/// A VMCS, an offset and a multiplier.
type Item = (Option<u64>, u64, u64);

fn parse(text: &str) -> Result<Vec<Item>, (SpecFault, &str)> {
    let mut found = Vec::new();
    parse_offsets(text.as_bytes(), |given| {
        found.push((given.vmcs, given.clock.offset(), given.clock.multiplier()))
    })
    .map_err(|error| (error.fault, &text[error.span]))?;
    Ok(found)
}

#[test]
fn offsets_are_read_as_people_have_them() {
    let (offset, one) = (0xffff_e427_22c6_4c41, GuestClock::UNSCALED);
    for text in [
        "0xffffe42722c64c41",
        "0XFFFFE42722C64C41",
        "18446713455471119425",
        "-30618238432191",
        "\u{feff}-0x1bd8dd39b3bf\r\n",
    ] {
        assert_eq!(parse(text), Ok(vec![(None, offset, one)]), "{text}");
    }
    assert_eq!(
        parse("5:0x10, 17  7*0xc00000000000:3 # note"),
        Ok(vec![(Some(16), 5, one), (Some(17), 5, one), (Some(3), 7, one / 4 * 3)])
    );
    let dry_run =
        "ERROR: Unknown TSC Offset for VMCS 0x1bff6a\nVMCS: 0x1bff6a  TSC Offset 0xffffe42722c64c41\n";
    assert_eq!(parse(dry_run), Ok(vec![(Some(0x1b_ff6a), offset, one)]));
    assert_eq!(parse(" "), Ok(vec![]));
}

#[test]
fn a_bad_word_is_named() {
    for (text, fault, word) in [
        ("ffffe427", SpecFault::Number, "ffffe427"),
        ("1 0x10000000000000000", SpecFault::Number, "0x10000000000000000"),
        ("-9223372036854775809", SpecFault::Number, "9223372036854775809"),
        ("1,000", SpecFault::Number, ""),
        ("5:", SpecFault::Number, ""),
        ("5*2", SpecFault::Multiplier, "2"),
        ("5:0xffff888100000000", SpecFault::Vmcs, "0xffff888100000000"),
        ("VMCS: 5 offset 7", SpecFault::PerfLine, "offset"),
    ] {
        assert_eq!(parse(text), Err((fault, word)), "{text}");
    }
}

fn shifted(simulation: &Simulation, ticks: u64) -> Vec<GivenOffset> {
    let shift = |given: &GivenOffset| {
        GivenOffset::new(given.vmcs, GuestClock::new(given.clock.offset().wrapping_add(ticks)))
    };
    simulation.offsets().iter().map(shift).collect()
}

#[test]
fn right_offsets_are_confirmed_whatever_their_top_byte() {
    let simulation = Simulation::run(&Scenario::default());
    let solved = solve(&simulation, &shifted(&simulation, 3 << 56));
    assert!(
        solved.score.is_exact()
            && solved.stretches.iter().all(|stretch| stretch.certainty == Certainty::Confirmed)
    );
}

#[test]
fn a_wrong_offset_is_refused_with_the_one_that_the_trace_shows() {
    for (mtc, skz84, error) in
        [(true, false, 1), (true, false, 100 << 16), (true, true, 5000), (false, false, 60_000)]
    {
        let simulation = Simulation::run(&Scenario { mtc, skz84, ..Scenario::default() });
        let solved = solve(&simulation, &shifted(&simulation, error));
        let shown = solved.contradiction.unwrap_or_else(|| panic!("{error}: {:?}", solved.stretches)).shown;
        let vm = simulation.vms.iter().find(|vm| vm.vcpus.contains(&shown.vmcs.unwrap())).unwrap();
        let truth = vm.clocks[0].1.offset();
        let (least, greatest) =
            shown.interval.unwrap_or((shown.clock.unwrap().offset(), shown.clock.unwrap().offset()));
        assert!((least..=greatest).contains(&truth) && solved.file == simulation.perf_data().bytes);
    }
}

#[test]
fn one_default_for_two_vms_is_refused() {
    let simulation = Simulation::run(&Scenario::default());
    let solved = solve(&simulation, &[GivenOffset::new(None, simulation.vms[0].clocks[0].1)]);
    assert_eq!(solved.contradiction.unwrap().shown.clock, Some(simulation.vms[1].clocks[0].1));
}

#[test]
fn an_offset_that_held_for_part_of_the_time_is_used_there() {
    let simulation = Simulation::run(&Scenario { vms: 1, offset_changes: 1, ..Scenario::default() });
    let solved = solve(&simulation, &[GivenOffset::new(None, simulation.vms[0].clocks[1].1)]);
    assert!(solved.score.is_exact());
    assert!(
        solved
            .stretches
            .iter()
            .map(|stretch| stretch.certainty)
            .eq([Certainty::Exact, Certainty::Confirmed].repeat(2))
    );
}

#[test]
fn trusted_offsets_are_applied_regardless() {
    let simulation = Simulation::run(&Scenario { pebs: 0.2, ..Scenario::default() });
    let (recording, mut config) = (simulation.perf_data(), simulation.scenario.config());
    config.trust_offsets = true;
    let solved = solve_file(&recording, &recording.bytes, &config, &shifted(&simulation, 777), 16);
    for stamp in &recording.stamps {
        assert_eq!(
            stamp.host_tsc - stamp.value_in(&solved.file),
            if stamp.owner == Owner::Guest { 777 } else { 0 }
        );
    }
}

#[test]
fn offsets_are_not_applied_twice() {
    for mtc in [true, false] {
        let simulation = Simulation::run(&Scenario { mtc, ..Scenario::default() });
        let recording = simulation.perf_data();
        let solved = solve_file(
            &recording,
            &recording.corrected,
            &simulation.scenario.config(),
            &simulation.offsets(),
            16,
        );
        assert!(
            solved.summary.is_already_correlated()
                && solved.contradiction.is_none()
                && solved.file == recording.corrected
        );
    }
}
