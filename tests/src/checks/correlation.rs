//! Correlation: every way of running it agrees, and it touches only stamps and spoiled TMAs.

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::live::{self, HOLD_BACK, Stream, VmcsEntry};
use ptcorr_core::correlate::{
    self, Buffer, BufferFlags, ClockSlot, Config, Engine, Found, GivenOffset, GuestClock, Stamp,
};
use ptcorr_core::packet::{Decoder, PSB, Packet};

use super::Choices;
use crate::ip;

const START: u64 = 0x1234_5678_9abc;
const TICKS_PER_COUNT: u64 = 100;

/// The input is settings, and then either trace or a program that [`assemble`] turns into trace.
pub fn correlation(data: &[u8]) {
    let mut choices = Choices(data);
    let (flags, chunk_len) = (choices.byte(), choices.chunk_len());
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let mut config = Config::default();
    config.timing.tsc_ctc = if flag(0) {
        Ratio::new(choices.number(4) as u32, choices.number(3) as u32)
    } else {
        Ratio::new(100, 1)
    };
    config.timing.mtc_period = Some(choices.byte() % 17);
    (config.has_tma, config.trust_offsets) = (flag(1), flag(2));
    config.start_tsc = flag(3).then(|| START ^ choices.number(1).rotate_right(choices.byte().into()));
    let reference = flag(4).then(|| START.wrapping_add(1 << (choices.byte() % 64)));
    let clocks = guest_clocks();
    let given: Vec<_> = (0..choices.byte() % 3)
        .map(|vmcs| {
            GivenOffset::new((vmcs > 0).then_some(1), clocks[usize::from(choices.byte()) % clocks.len()])
        })
        .collect();
    let slots = if flag(5) { 2 } else { 64 };
    let trace = if flag(6) { assemble(choices) } else { [&PSB, choices.0].concat() };

    let whole = [Buffer::new(&trace, 0).with_reference(reference)];
    engines_agree(&config, &whole);
    config.verify = true;
    let corrected = correct(&config, &given, &whole, slots).concat();
    only_stamps_differ(&trace, &corrected);

    let mut chunks: Vec<_> = trace.chunks(chunk_len).map(|chunk| Buffer::new(chunk, 0)).collect();
    chunks.last_mut().into_iter().for_each(|last| *last = last.with_reference(reference));
    assert!(correct(&config, &given, &chunks, slots).concat() == corrected, "chunks changed the result");

    let windows = (0..trace.len())
        .step_by(8 * chunk_len)
        .map(|start| &trace[start..trace.len().min(start + 12 * chunk_len)]);
    let snapshots: Vec<_> = windows
        .zip(0..)
        .map(|(bytes, index)| Buffer::new(bytes, index / 4).with_flags(BufferFlags::SNAPSHOT))
        .collect();
    config.verify = flag(7);
    correct(&config, &given, &snapshots, slots);

    let forward = forward_pass(&config, &given, &trace, trace.len());
    only_stamps_differ(&trace, &forward);
    assert!(forward_pass(&config, &given, &trace, chunk_len) == forward, "chunks changed the forward pass");
}

fn guest_clocks() -> [GuestClock; 6] {
    let scaled = GuestClock::scaled(1 << 50, GuestClock::UNSCALED / 4 * 3).expect("the rate is near 1");
    let [zero, small, whole_wrap, back, far] =
        [0, 70_001, TICKS_PER_COUNT << 16, 0_u64.wrapping_sub(1 << 40), 1 << 55].map(GuestClock::new);
    [zero, small, whole_wrap, back, far, scaled]
}

/// Random bytes rarely hold stamps that agree with each other. These mostly do.
fn assemble(mut program: Choices<'_>) -> Vec<u8> {
    let (mut packets, mut now) = (vec![Packet::Psb, Packet::PsbEnd], START);
    while !program.0.is_empty() {
        let (operation, operand) = (program.byte(), program.byte());
        let clock = guest_clocks()[usize::from(operand % 8) % 6];
        let value =
            (((u128::from(now) * u128::from(clock.multiplier())) >> 48) as u64).wrapping_add(clock.offset());
        let tma = match operand >> 3 & 3 {
            0 | 1 => Packet::Tma {
                ctc: (now / TICKS_PER_COUNT) as u16,
                fast_counter: (now % TICKS_PER_COUNT) as u16,
            },
            2 => Packet::SpoiledTma([0, 0, 1, 0, 0, operation]),
            _ => Packet::Pad,
        };
        let (pip, vmcs) =
            (Packet::Pip { cr3: 0, non_root: operand % 8 > 0 }, Packet::Vmcs((operand >> 5).into()));
        now = now.wrapping_add(500);
        match operation % 12 {
            0 => packets.extend([
                Packet::Psb,
                Packet::Fup(ip::low16(0)),
                pip,
                vmcs,
                Packet::Tsc(value),
                tma,
                Packet::PsbEnd,
            ]),
            1 => packets.extend([Packet::Psb, vmcs, Packet::Tsc(value), tma, Packet::PsbEnd]),
            2 => packets.extend([Packet::Psb, Packet::Tsc(value), tma, Packet::PsbEnd]),
            3 => packets.extend([Packet::Tsc(value), tma]),
            4 => packets.extend([
                Packet::Bbp { kind: 4, wide: true },
                Packet::Bip { id: 2, payload: value, wide: true },
                Packet::Bep { fup: false },
            ]),
            5 => packets.push(Packet::Mtc(((now / TICKS_PER_COUNT) >> 3) as u8)),
            6 => now = now.wrapping_add(1 << (operand % 64)),
            7 => now = now.wrapping_add(u64::from(operand) * 997),
            8 => packets
                .push([pip, vmcs, Packet::Ovf, Packet::TipPgd(ip::SUPPRESSED)][usize::from(operation >> 6)]),
            9 => packets.push(Packet::Ptw { payload: program.number(8), wide: true, fup: false }),
            10 => packets.extend([
                Packet::Tsc(program.number(7)),
                Packet::Tma { ctc: program.number(2) as u16, fast_counter: operand.into() },
            ]),
            _ => packets.extend((0..operand % 32).flat_map(|step| {
                [Packet::Tip(ip::low32(u32::from(step) * 0x0219_7302)), Packet::Cyc(step.into())]
            })),
        }
    }
    packets.iter().flat_map(|packet| packet.encode().to_vec()).collect()
}

fn engines_agree(config: &Config, buffers: &[Buffer<'_>; 1]) {
    let mut buffers = *buffers;
    let end = correlate::arrange(&mut buffers);
    let scan = |engine, verify| {
        let (mut config, mut stamps, mut damage) = (*config, Vec::new(), Vec::new());
        // A quick scan that expects TMAs passes over a TSC that has none, which intact trace never holds.
        (config.engine, config.verify, config.has_tma) = (Some(engine), verify, false);
        correlate::scan(&config, &buffers, 0..end, |found| match found {
            Found::Stamp(stamp) => stamps.push(stamp),
            Found::Damage(found) => damage.push(found),
            other => panic!("{other:?}"),
        });
        (stamps, damage)
    };
    let [quick, walked] = [false, true].map(|verify| scan(Engine::PLAIN, verify));
    for engine in Engine::available().filter(|engine| *engine != Engine::PLAIN) {
        assert!(scan(engine, true) == walked, "the {} walk differs", engine.name());
        if walked.1.is_empty() {
            let found = scan(engine, false);
            let difference = found.0.iter().zip(&quick.0).find(|(one, other)| one != other);
            assert!(found == quick, "the {} search differs: {difference:x?}", engine.name());
        }
    }
}

fn correct(config: &Config, given: &[GivenOffset], buffers: &[Buffer<'_>], slots: usize) -> Vec<Vec<u8>> {
    let mut buffers = buffers.to_vec();
    let room = buffers.iter().map(|buffer| buffer.bytes().len() / 8 + 4).sum();
    let (mut stamps, mut slots) = (vec![Stamp::EMPTY; room], vec![ClockSlot::EMPTY; slots]);
    let solution = correlate::correlate(config, given, &mut buffers, &mut stamps, &mut slots, |_, _, _| {})
        .expect("a stamp takes 8 bytes");
    let summary = solution.summary();
    assert_eq!(solution.unsolved().count() as u64, summary.unsolved);
    let is_tsc = |position: &u64| {
        let (buffer, header) = Buffer::locate(&buffers, position - 1).expect("a stamp has a header");
        buffers[buffer].bytes()[header] == Packet::Tsc(0).encode()[0]
    };
    assert!(solution.unsolved().filter(is_tsc).eq(solution.unsolved_tscs()));
    let listed: u64 = solution.stretches().map(|stretch| stretch.stamps).sum();
    assert_eq!(listed, summary.rewritten + summary.unchanged + summary.unsolved);
    let correct_one = |buffer: &Buffer<'_>| {
        let mut bytes = buffer.bytes().to_vec();
        solution.patches(buffer).for_each(|patch| patch.apply(&mut bytes, 0));
        bytes
    };
    buffers.iter().map(correct_one).collect()
}

fn forward_pass(config: &Config, given: &[GivenOffset], trace: &[u8], chunk_len: usize) -> Vec<u8> {
    let mut table = [VmcsEntry::EMPTY; 3];
    given.iter().for_each(|given| live::give(&mut table, *given).expect("there is room"));
    let (mut stream, mut bytes, mut done) = (Stream::new(config), trace.to_vec(), 0);
    for end in (0..trace.len()).step_by(chunk_len).map(|start| trace.len().min(start + chunk_len)) {
        done += stream.rewrite(&mut table, &mut bytes[done..end], end == trace.len());
        assert!(end - done <= HOLD_BACK);
    }
    assert_eq!(done, trace.len());
    bytes
}

fn only_stamps_differ(trace: &[u8], corrected: &[u8]) {
    let mut rest = corrected.to_vec();
    let mut spoiled = false;
    for decoded in Decoder::new().packets(trace).flatten() {
        let start = decoded.offset as usize;
        let place = match decoded.packet {
            Packet::Tsc(_) | Packet::Bip { id: 2, wide: true, .. } => {
                start + 1..start + usize::from(decoded.len)
            }
            Packet::SpoiledTma(_) => {
                spoiled = true;
                start..start + 8
            }
            // Once the erratum has shown, a TMA that looks sound may have a stray byte too, and the
            // plain decoder is no guide to what follows.
            Packet::Tma { .. } if spoiled || corrected[start..start + 7] != trace[start..start + 7] => {
                assert!(trace.windows(2).filter(|pair| *pair == [2, 0x73]).count() > 1);
                return assert!(rest[..start] == trace[..start], "a byte outside a stamp changed");
            }
            _ => continue,
        };
        rest[place.clone()].copy_from_slice(&trace[place]);
    }
    assert!(rest == trace, "a byte outside a stamp changed");
}
