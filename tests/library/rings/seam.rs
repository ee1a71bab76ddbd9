//! Correlation of a window that crosses the ring's seam.

use ptcorr_core::correlate::{Buffer, ClockSlot, Config, Stamp, correlate, parse_offsets};
use ptcorr_core::packet::Packet;
use ptcorr_core::ring::{Mode, Reader, Writer};

const HOST: u64 = 0x0001_2345_6789_abcd;
/// It changes every byte of a TSC.
const OFFSET: u64 = 0x0011_1111_1111_1111;

/// A host PSB+, a guest's with its clock ahead by `offset`, and the host's again.
fn trace(offset: u64) -> Vec<u8> {
    let periods = [(HOST, false), (HOST + 1000 + offset, true), (HOST + 2000, false)];
    let packets = periods.into_iter().flat_map(|(tsc, non_root)| {
        let pip = Packet::Pip { cr3: 0x1000, non_root };
        [Packet::Psb, Packet::Tsc(tsc), Packet::Vmcs(0x1234), pip, Packet::PsbEnd, Packet::Pad]
    });
    packets.flat_map(|packet| packet.encode().to_vec()).collect()
}

#[test]
fn a_guest_stamp_is_corrected_wherever_the_seam_falls() {
    let recorded = trace(OFFSET);
    let mut given = Vec::new();
    parse_offsets(OFFSET.to_string().as_bytes(), |offset| given.push(offset)).unwrap();
    let size = recorded.len() + 3;
    for head in 0..size as u64 {
        let (mut ring, mut writer) = (vec![0xee; size], Writer::new(size, head).unwrap());
        writer.write(&mut ring, &recorded).unwrap();
        let window = Reader::new(size, Mode::Normal, head).unwrap().read(writer.head()).unwrap();

        let mut buffers = window.slices(&ring).unwrap().map(|slice| Buffer::new(slice, 0));
        let (mut stamps, mut clocks) = ([Stamp::EMPTY; 32], [ClockSlot::EMPTY; 4]);
        let solution =
            correlate(&Config::default(), &given, &mut buffers, &mut stamps, &mut clocks, |_, _, _| {})
                .unwrap();
        let patches = buffers.map(|buffer| solution.patches(&buffer).collect::<Vec<_>>());
        for (range, patches) in window.ranges().into_iter().zip(patches) {
            patches.iter().for_each(|patch| patch.apply(&mut ring[range.clone()], 0));
        }
        assert_eq!(window.slices(&ring).unwrap().concat(), trace(0), "head {head}");
    }
}
