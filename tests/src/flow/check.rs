//! What holds for any code and any trace. The fuzzer drives it, and so does a seeded test.

use ptcorr_core::flow::{CodeSection, CodeSections, Detail, FlowConfig, FlowDecoder, FlowRecord};
use ptcorr_core::packet::PSB;
use ptcorr_core::stream::{Errata, Side};

use super::{Lent, Program, Tracer};

/// Decodes alike whatever it is lent, and counts alike at any detail.
///
/// The bytes are six of settings, two of the code's length, the code, and then trace that follows a PSB.
pub fn any_bytes(bytes: &[u8]) {
    let Some(([cache, chunk, records, errata, more_errata, cut, low, high], rest)) =
        bytes.split_first_chunk()
    else {
        return;
    };
    let (code, trace) = rest.split_at(usize::from(u16::from_le_bytes([*low, *high])).min(rest.len()));
    let trace = [&PSB, trace].concat();
    // Two images, and the same code again at the foot of memory, where a fuzzer finds it sooner.
    let (shared, hosts) = code.split_at(code.len() * usize::from(!*cut) / 255);
    let mut sections = [
        CodeSection::new(Program::BASE, shared),
        CodeSection::new(Program::BASE + shared.len() as u64, hosts),
        CodeSection::new(0, code),
    ];
    sections[1].space.side = Some(Side::Host);

    let mut config = FlowConfig::default();
    config.timing = Tracer::timing();
    config.errata = Errata::from_bits_truncate(u16::from_le_bytes([*errata, *more_errata]));
    config.address_filters[0] = (*more_errata >= 0x80).then_some([0, 0x40]);
    let mut decode = |detail, lent: Lent| {
        config.detail = detail;
        let mut decoder = FlowDecoder::new(config);
        (lent.decode(&mut decoder, &trace, &mut CodeSections(&sections)), decoder.counts())
    };
    let chosen = Lent {
        cache: usize::from(*cache) * 2,
        chunk: 1 + usize::from(*chunk),
        records: 1 + usize::from(*records),
    };
    let (all, counts) = decode(Detail::Branches, Lent::LEAST);
    let instructions =
        |records: &[FlowRecord]| records.iter().map(|record| u64::from(record.instructions)).sum::<u64>();
    assert_eq!(instructions(&all), counts.host + counts.guest + counts.unknown_side);
    for detail in [Detail::Branches, Detail::Calls, Detail::Counts] {
        let plain = decode(detail, Lent::LEAST);
        assert_eq!(plain.1, counts, "{detail:?}");
        for lent in [Lent { cache: 1 << 11, ..Lent::AMPLE }, chosen] {
            let other = decode(detail, lent);
            assert_eq!(
                plain.0.iter().zip(&other.0).find(|(plain, other)| plain != other),
                None,
                "{detail:?}, {lent:?}"
            );
            assert_eq!((plain.0.len(), plain.1), (other.0.len(), other.1), "{detail:?}, {lent:?}");
        }
    }
}
