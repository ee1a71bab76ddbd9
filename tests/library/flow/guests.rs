//! Through VM entries and exits, and from one address space to another.

use ptcorr_core::flow::{Code, CodeSection, FlowDecoder, FlowRecord, Image, Space};
use ptcorr_core::packet::Packet::{self, *};
use ptcorr_core::stream::{Errata, Side};
use ptcorr_tests::flow::Lent;

use super::script::*;

const TO_GUEST: Packet = Pip { cr3: 0x2000, non_root: true };
const TO_HOST: Packet = Pip { cr3: 0x1000, non_root: false };

fn of_side(side: Side, address: u64, bytes: &[u8]) -> CodeSection<'_> {
    CodeSection { space: Space { side: Some(side), ..Space::default() }, ..CodeSection::new(address, bytes) }
}

/// The host calls a function that enters the guest, and returns from it after the exit.
fn round_trip(guest: &[u8], in_guest: &[Packet]) -> Vec<FlowRecord> {
    let sections = [
        of_side(Side::Host, 0x10, &[CALL, 0xb, 0, 0, 0]),
        of_side(Side::Host, 0x20, &[0x0f, 0x01, 0xc3, RET]),
        of_side(Side::Guest, 0x10, guest),
    ];
    let packets =
        [&[Vmcs(7), TO_HOST, on(0x10), TO_GUEST, tip(0x10)], in_guest, &[TO_HOST, tip(0x23), tnt("t")]];
    records(config(Errata::all()), &sections, &trace(&packets.concat()))
}

const ENTRY: &str = "begin 10; 1 10>20 call; 1 20>10 call vmentry";
const RETURN: &str = "1 23>15 return; 0 15 end";

#[test]
fn host_and_guest_have_their_own_code_at_one_address() {
    let records = round_trip(&[NOP, JZ, 0, 0x0f, 0x01, 0xc1], &[tnt("n"), fup(0x13)]);
    assert_eq!(text(&records), format!("{ENTRY}; 2 13>23 call async vmexit; {RETURN}"));
    let space = |side, cr3| Space { side: Some(side), vmcs: Some(7), cr3: Some(cr3) };
    assert_eq!(
        (records[2].space(), records[2].target_side()),
        (space(Side::Host, 0x1000), Some(Side::Guest))
    );
    assert_eq!(
        (records[3].space(), records[3].target_side()),
        (space(Side::Guest, 0x2000), Some(Side::Host))
    );
}

#[test]
fn the_host_is_whole_though_its_guest_has_no_code() {
    let records = round_trip(&[], &[tnt("tnt"), tip(0x20), tnt("t"), fup(0x13)]);
    assert_eq!(text(&records), format!("{ENTRY}; 0 10 no-code; 0 13>23 call async vmexit; {RETURN}"));
}

#[test]
fn an_injected_interrupt_runs_no_instruction() {
    let records = round_trip(&[NOP; 8], &[fup(0x10), tip(0x14), fup(0x15)]);
    let guest = "0 10>14 call async interrupt; 1 15>23 call async vmexit";
    assert_eq!(text(&records), format!("{ENTRY}; {guest}; {RETURN}"));
}

#[test]
fn event_tracing_marks_an_entry_with_a_fup_only_if_the_host_is_traced() {
    let entry = |fup| Cfe { kind: 7, vector: 0, fup };
    let code: Pieces = &[(0x10, VMRESUME), (0x20, &[NOP, NOP, RET])];
    let text = flow(code, &[on(0x10), entry(true), fup(0x10), tip(0x20), fup(0x21), OFF]);
    assert_eq!(text, "begin 10; 1 10>20 call vmentry; 1 21>0 async end");
    assert_eq!(flow(code, &[entry(false), on(0x20), fup(0x21), OFF]), "begin 20; 1 21>0 async end");
}

#[test]
fn a_load_of_cr3_changes_the_code_that_follows_it() {
    let process = |cr3, bytes| CodeSection {
        space: Space { cr3: Some(cr3), ..Space::default() },
        ..CodeSection::new(0x13, bytes)
    };
    let sections =
        [CodeSection::new(0x10, MOV_CR3), process(0x1000, &[RET]), process(0x3000, &[NOP, NOP, RET])];
    let trace = trace(&[TO_HOST, on(0x10), Pip { cr3: 0x3000, non_root: false }, tip(0x13), OFF]);
    let text = text(&records(config(Errata::empty()), &sections, &trace));
    assert_eq!(text, "begin 10; 1 10 paging; 3 15>13 return; 3 15>0 return end");
}

#[test]
fn code_that_changes_is_read_again_from_its_time() {
    struct Patched;
    impl Code for Patched {
        fn image(&mut self, _: Space, _: u64, tsc: Option<u64>) -> Option<Image> {
            Some(if tsc? < 1045 { Image { id: 0, until: 1045 } } else { Image { id: 1, until: u64::MAX } })
        }

        fn read(&mut self, image: u32, address: u64) -> &[u8] {
            let versions: [&[u8]; 2] = [&[0x66, NOP, RET], &[NOP, NOP, RET]];
            versions[image as usize].get(address as usize..).unwrap_or_default()
        }
    }
    let trace = trace(&[&[Tsc(1000), Cbr(30), on(0)][..], &[[Cyc(10), tip(0)]; 7].concat()].concat());
    for lent in [Lent::LEAST, Lent::AMPLE] {
        let records = lent.decode(&mut FlowDecoder::new(config(Errata::empty())), &trace, &mut Patched);
        let lengths: Vec<u32> = records.iter().map(|record| record.instructions).collect();
        assert_eq!(lengths, [0, 2, 2, 2, 2, 2, 3, 3, 0]);
    }
}
