//! The times of records.

use ptcorr_core::flow::{CodeSections, FlowConfig, FlowDecoder, FlowRecord};
use ptcorr_core::packet::Packet::{self, *};
use ptcorr_core::stream::Errata;
use ptcorr_tests::flow::Lent;

use super::script::*;

const CODE: Pieces = &[(0x10, &[JZ, 0, JMP, 0, 0xff, 0xe0])];
const START: [Packet; 3] = [Tsc(80_000), Tma { ctc: 800, fast_counter: 0 }, Cbr(15)];

fn decode(config: FlowConfig, packets: &[&[Packet]]) -> Vec<FlowRecord> {
    records(config, &sections(CODE), &trace(&packets.concat()))
}

fn times(records: &[FlowRecord]) -> Vec<Option<u64>> {
    records.iter().map(FlowRecord::tsc).collect()
}

#[test]
fn a_direct_branch_has_the_time_of_the_last_one_that_sent_a_packet() {
    let turn = |mtc| [Cyc(5), tnt("t"), Mtc(mtc), Cyc(1), tip(0x10)];
    let records = decode(config(Errata::all()), &[&START, &[on(0x10)], &turn(101), &turn(102)]);
    let expected = [80_000, 80_010, 80_010, 80_802, 80_812, 80_812, 81_602, 81_602];
    assert_eq!(times(&records), expected.map(Some));
}

#[test]
fn a_tsc_that_may_be_a_guests_gives_no_time_unless_it_is_correlated() {
    let psb = |non_root| [Psb, Pip { cr3: 0x1000, non_root }, Vmcs(7), Tsc(500), fup(0x14), PsbEnd];
    let mut config = config(Errata::all());
    assert_eq!(decode(config, &[&psb(false)])[0].tsc(), Some(500));
    assert_eq!(decode(config, &[&psb(true)])[0].tsc(), None);
    config.is_correlated = true;
    assert_eq!(decode(config, &[&psb(true)])[0].tsc(), Some(500));
}

#[test]
fn the_caller_supplies_the_top_byte_and_may_reject_a_tsc() {
    let mut decoder = FlowDecoder::new(config(Errata::all()));
    decoder.set_reference(1 << 60);
    decoder.ignore_next_tsc();
    let trace = trace(&[Tsc(5), on(0x14), Tsc(9), OFF]);
    let records = Lent::AMPLE.decode(&mut decoder, &trace, &mut CodeSections(&sections(CODE)));
    assert_eq!(times(&records), [None, Some((1 << 60) + 9)]);
}

#[test]
fn time_is_a_lower_bound_from_an_overflow_to_the_next_tsc() {
    let packets = [on(0x14), Ovf, fup(0x14), tip(0x14), Tsc(90_000), OFF];
    let records = decode(config(Errata::all()), &[&START, &packets]);
    let bounds: Vec<bool> = records.iter().map(|record| record.tsc_is_lower_bound).collect();
    assert_eq!(bounds, [false, false, true, true, false]);
}
