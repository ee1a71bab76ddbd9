//! The packet parser, its encoder and the clock.

use ptcorr_core::clock::{Clock, Ratio, Timing};
use ptcorr_core::packet::{Decoder, Fault, Ip, PSB, Packet, find_psb};
use ptcorr_tests::ip;
use ptcorr_tests::outside::shared;
use ptcorr_tests::sim::{Scenario, Simulation};

fn decode(bytes: &[u8]) -> Vec<Result<(u64, Packet), (u64, Fault)>> {
    let mut decoder = Decoder::new();
    let items = decoder.packets(bytes);
    items.map(|item| item.map(|it| (it.offset, it.packet)).map_err(|it| (it.offset, it.fault))).collect()
}

/// Written out from the SDM's tables, so that the parser and the encoder cannot share a mistake.
const LITERALS: &[(&[u8], &str)] = &[
    (&[0x02, 0x23], "PSBEND"),
    (&[0x00], "PAD"),
    (&[0x06], "TNT T"),
    (&[0b1011_0010], "TNT NTTNNT"),
    (&[0x02, 0xa3, 0x05, 0x02, 0, 0, 0, 0], "TNT NNNNNNTNT"),
    (&[0xfb], "CYC 0x1f"),
    (&[0x0f, 0x03, 0x02], "CYC 0x1021"),
    (&[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0e], "CYC 0xffffffffffffffff"),
    (&[0x0d], "TIP no-ip"),
    (&[0x2d, 0x34, 0x12], "TIP 0x1234"),
    (&[0x51, 1, 2, 3, 4], "TIP.PGE 0x04030201"),
    (&[0x61, 1, 2, 3, 4, 5, 0x86], "TIP.PGD 0x860504030201"),
    (&[0x9d, 1, 2, 3, 4, 5, 6], "FUP 0x060504030201"),
    (&[0xcd, 1, 2, 3, 4, 5, 6, 7, 8], "TIP 0x0807060504030201"),
    (&[0x19, 1, 2, 3, 4, 5, 6, 7], "TSC 0x7060504030201"),
    (&[0x59, 0xab], "MTC 0xab"),
    (&[0x99, 0x05], "MODE.Exec 64-bit if"),
    (&[0x99, 0x02], "MODE.Exec 32-bit"),
    (&[0x99, 0x22], "MODE.TSX intx=0 abort=1"),
    (&[0xd9, 0xa0, 0x03], "TRIG vector=0x3 mult fup"),
    (&[0xd9, 0x40, 0x01, 0x10, 0x01], "TRIG vector=0x1 count=272"),
    (&[0x02, 0x43, 0x01, 0x01, 0, 0, 0, 0], "PIP cr3=0x1000 nr=1"),
    (&[0x02, 0xc8, 0x6a, 0xff, 0x1b, 0, 0], "VMCS 0x1bff6a"),
    (&[0x02, 0x73, 0x34, 0x12, 0, 0x55, 1], "TMA ctc=0x1234 fc=0x155"),
    (&[0x02, 0x73, 0x34, 0x12, 7, 0x55, 1, 0x19], "TMA spoiled (erratum SKZ84)"),
    (&[0x02, 0x03, 0x18, 0], "CBR 0x18"),
    (&[0x02, 0xf3], "OVF"),
    (&[0x02, 0x83], "TraceStop"),
    (&[0x02, 0xc3, 0x88, 1, 0, 0, 0, 0, 0, 0, 2], "MNT 0x200000000000001"),
    (&[0x02, 0x92, 1, 2, 3, 4], "PTW 0x4030201 fup"),
    (&[0x02, 0x32, 1, 2, 3, 4, 5, 6, 7, 8], "PTW 0x807060504030201"),
    (&[0x02, 0xe2], "EXSTOP fup"),
    (&[0x02, 0xc2, 0x20, 0, 0, 0, 1, 0, 0, 0], "MWAIT hints=0x20 ext=0x1"),
    (&[0x02, 0x22, 0x80, 0x21], "PWRE 0x2180"),
    (&[0x02, 0xa2, 0x23, 0x04, 0, 0, 0], "PWRX 0x423"),
    (&[0x02, 0x13, 0x88, 0x0e], "CFE type=0x8 vector=0xe fup"),
    (&[0x02, 0x53, 0x02, 0x30, 0, 0, 0, 0, 0, 0, 0], "EVD type=0x2 0x30"),
    (&[0x02, 0x63, 0x04], "BBP type=0x4 size=8"),
    (&[0x14, 1, 2, 3, 4, 5, 6, 7, 8], "BIP id=0x2 0x807060504030201"),
    (&[0x02, 0x63, 0x90], "BBP type=0x10 size=4"),
    (&[0x59, 0x00], "MTC 0x0"),
    (&[0x0c, 1, 2, 3, 4], "BIP id=0x1 0x4030201"),
    (&[0x02, 0xb3], "BEP fup"),
    (&[0x14], "TNT NTN"),
];

#[test]
fn every_packet_parses_and_encodes_as_the_manual_has_it() {
    let stream: Vec<u8> = PSB.iter().chain(LITERALS.iter().flat_map(|(bytes, _)| *bytes)).copied().collect();
    let packets = decode(&stream);
    assert_eq!(packets.len(), 1 + LITERALS.len());
    for ((bytes, text), packet) in LITERALS.iter().zip(&packets[1..]) {
        let packet = packet.unwrap().1;
        assert_eq!((packet.to_string().as_str(), &packet.encode()[..]), (*text, *bytes));
    }
    for cut in 0..stream.len() {
        let mut decoder = Decoder::new();
        let first: Vec<_> = decoder.packets(&stream[..cut]).collect();
        let both = first.into_iter().chain(decoder.packets(&stream[cut..]));
        assert!(
            both.map(|it| Ok((it.unwrap().offset, it.unwrap().packet))).eq(packets.iter().copied()),
            "{cut}"
        );
    }
}

#[test]
fn addresses_take_their_high_bytes_from_the_last_one() {
    let last = 0x1111_2222_3333_4444;
    assert_eq!(ip::SUPPRESSED.expand(last), None);
    assert_eq!(ip::low16(0xabcd).expand(last), Some(0x1111_2222_3333_abcd));
    assert_eq!(ip::low32(5).expand(last), Some(0x1111_2222_0000_0005));
    assert_eq!(ip::low48(0x8000_0000_0001).expand(last), Some(0x1111_8000_0000_0001));
    assert_eq!(ip::signed48(0x8000_0000_0001).expand(last), Some(0xffff_8000_0000_0001));
    assert_eq!(Ip::full(7).expand(last), Some(7));
}

#[test]
fn a_bad_packet_is_placed_and_decoding_resumes_at_the_next_psb() {
    let cases: [(&[u8], Fault); 7] = [
        (&[0x05], Fault::UnknownOpcode),
        (&[0x02, 0xff], Fault::UnknownOpcode),
        (&[0xad, 0, 0], Fault::BadPayload),
        (&[0x99, 0x03], Fault::BadPayload),
        (&[0xff; 11], Fault::BadPayload),
        (&[0x02, 0xa3, 0, 0, 0, 0, 0, 0], Fault::BadPayload),
        (&[0x02, 0x82, 0x02, 0x82, 0x00], Fault::BrokenPsb),
    ];
    for (bad, fault) in cases {
        let stream = [&PSB[..], &[0x06], bad, &[0x06], &PSB, &[0x00]].concat();
        let resumed = 18 + bad.len() as u64;
        assert_eq!(
            decode(&stream)[2..],
            [Err((17, fault)), Ok((resumed, Packet::Psb)), Ok((resumed + 16, Packet::Pad))]
        );
    }
}

#[test]
fn a_payload_that_ends_like_a_psb_does_not_shift_the_sync_point() {
    let stream = [&[0x2d, 0x02, 0x82][..], &PSB, &[0x02, 0x23]].concat();
    assert_eq!(find_psb(&stream), Some(3));
    assert_eq!(decode(&stream), [Ok((3, Packet::Psb)), Ok((19, Packet::PsbEnd))]);
}

fn timing(ratio: (u32, u32), mtc_period: u8) -> Timing {
    let mut timing = Timing::default();
    (timing.tsc_ctc, timing.mtc_period) = (Ratio::new(ratio.0, ratio.1), Some(mtc_period));
    timing.max_non_turbo_ratio = 24;
    timing
}

fn times(mut clock: Clock, packets: &[Packet]) -> Vec<u64> {
    let mut times = Vec::new();
    for packet in packets {
        if clock.update(packet) {
            times.push(clock.now().unwrap());
        }
    }
    times
}

#[test]
fn cycles_count_at_the_ratio_of_their_time_and_never_take_it_back() {
    use Packet::{Cbr, Cyc, Mtc, Tma, Tsc};
    let packets = [
        Tsc(1030),
        Tma { ctc: 10, fast_counter: 30 },
        Cbr(36),
        Cyc(1),
        Cyc(2),
        Cbr(12),
        Cyc(300),
        Mtc(2),
        Cyc(10),
        Cyc(10),
    ];
    assert_eq!(times(Clock::new(timing((100, 1), 3)), &packets), [1030, 1030, 1032, 1632, 1632, 1632, 1640]);
}

#[test]
fn the_first_mtc_supplies_the_bits_that_a_tma_lacks() {
    let packets = [
        Packet::Tsc(5000),
        Packet::Tma { ctc: 0xfe01, fast_counter: 0 },
        Packet::Mtc(0x80),
        Packet::Mtc(0x82),
    ];
    assert_eq!(
        times(Clock::new(timing((250, 3), 9)), &packets),
        [5000, 5000 + 511 * 250 / 3, 5000 + 1535 * 250 / 3]
    );
}

#[test]
fn the_top_byte_comes_from_the_nearer_side_of_the_reference() {
    let mut clock = Clock::new(Timing::default());
    clock.set_reference((3 << 56) + 500);
    assert_eq!(times(clock, &[Packet::Tsc((1 << 56) - 9), Packet::Tsc(4)]), [(3 << 56) - 9, (3 << 56) + 4]);
}

#[test]
fn mtcs_go_on_after_a_tsc_whose_tma_became_pads() {
    let packets = [
        Packet::Tsc(800),
        Packet::Tma { ctc: 8, fast_counter: 0 },
        Packet::Mtc(2),
        Packet::Tsc(1700),
        Packet::Mtc(3),
    ];
    assert_eq!(times(Clock::new(timing((100, 1), 3)), &packets), [800, 1600, 1700, 2400]);
}

/// For each TSC after the first: its value, and what the last MTC's time and its own TMA make it.
fn predictions(trace: &[u8], ticks_per_count: u32) -> Vec<(u64, u64)> {
    let mut clock = Clock::new(timing((ticks_per_count, 1), 3));
    let (mut last_mtc, mut tsc, mut found) = (None, 0, Vec::new());
    for decoded in Decoder::new().packets(trace) {
        let packet = decoded.unwrap().packet;
        if matches!(packet, Packet::Cyc(_)) {
            continue;
        }
        clock.update(&packet);
        match packet {
            Packet::Mtc(payload) => last_mtc = clock.now().map(|time| (time, payload)),
            Packet::Tsc(value) => tsc = value,
            Packet::Tma { ctc, fast_counter } => {
                found.extend(last_mtc.take().map(|(time, payload): (u64, u8)| {
                    let counts = (ctc.wrapping_sub(u16::from(payload) << 3) << 5).cast_signed() >> 5;
                    (
                        tsc,
                        time.wrapping_add_signed(i64::from(counts) * i64::from(ticks_per_count))
                            + u64::from(fast_counter),
                    )
                }))
            }
            _ => {}
        }
    }
    found
}

#[test]
fn mtcs_predict_each_tsc_of_a_simulated_host() {
    let simulation = Simulation::run(&Scenario { vms: 0, retimes: 0.0, ..Scenario::default() });
    let found = predictions(&simulation.cpus[0].recorded, 100);
    assert!(found.len() > 50 && found.iter().all(|(tsc, predicted)| tsc == predicted));
}

#[test]
fn mtcs_predict_the_second_tsc_of_real_recordings() {
    for (name, ratio) in [("0b3b6b249", 125), ("8bcc41cd4", 154), ("926b15750", 154)] {
        let Some(path) = shared(&format!("data/dynamorio/pt.old-{name}.bin")) else { return };
        let found = predictions(&std::fs::read(path).unwrap(), ratio);
        assert!(matches!(found[..], [(tsc, predicted)] if tsc == predicted), "{name}: {found:?}");
    }
}
