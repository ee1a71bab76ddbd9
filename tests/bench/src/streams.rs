//! The packet decoder beside its peers, and the scan engines beside each other.

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{self, Buffer, Config, Engine, Found};
use ptcorr_core::packet::find_psb;
use ptcorr_core::perf_data::{self, Body};
use ptcorr_tests::sim::Scenario;

use crate::decoders;
use crate::table::{race, row};

/// The decoders and engines run on this much of one queue.
const STREAM_BYTES: usize = 32 << 20;

pub fn race_streams() {
    for name in ["speed", "speed-cyc", "speed-kvm"] {
        let scenario = Scenario::named(name).expect("a benchmark");
        println!("\n## One CPU's stream of {name}");
        race_on(&first_stream(&scenario.large_perf_data(STREAM_BYTES * scenario.cpus as usize)));
    }
}

/// The start of the first queue, from one PSB to another.
fn first_stream(bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut queue) = (Vec::new(), None);
    for record in perf_data::File::parse(bytes).expect("a perf.data").records().flatten() {
        if let Ok(Body::Auxtrace(buffer)) = record.body()
            && *queue.get_or_insert(buffer.queue) == buffer.queue
        {
            stream.extend_from_slice(record.payload());
        }
    }
    let end = stream.len().min(STREAM_BYTES).saturating_sub(128 << 10);
    stream.truncate(find_psb(&stream[end..]).map_or(stream.len(), |psb| end + psb));
    stream.split_off(find_psb(&stream).expect("a PSB"))
}

fn race_on(stream: &[u8]) {
    let checksum = decoders::libipt(stream);
    let decoder = |name, decode: fn(&[u8]) -> u64| row(name, move || assert_eq!(decode(stream), checksum));
    let rows = vec![
        decoder("libipt", decoders::libipt),
        decoder("iptr-decoder", decoders::iptr),
        decoder("ptcorr, `for` loop", decoders::ptcorr_by_next),
        decoder("ptcorr, `fold`", decoders::ptcorr_by_fold),
    ];
    race("Decoding every packet", stream.len(), rows, || {});

    let mut buffers = [Buffer::new(stream, 0)];
    let end = correlate::arrange(&mut buffers);
    let scan = |engine, verify| {
        let (mut config, mut stamps) = (Config::default(), Vec::new());
        (config.engine, config.verify, config.has_tma) = (Some(engine), verify, true);
        config.timing.tsc_ctc = Ratio::new(100, 1);
        correlate::scan(&config, &buffers, 0..end, |found| {
            stamps.extend(if let Found::Stamp(stamp) = found { Some(stamp) } else { None })
        });
        stamps
    };
    let expected = [false, true].map(|verify| scan(Engine::PLAIN, verify));
    let engines: Vec<Engine> = Engine::available().collect();
    let mut rows = Vec::new();
    for (verify, kind) in [(true, "walk"), (false, "search")] {
        for &engine in engines.iter().rev().filter(|engine| verify || **engine != Engine::PLAIN) {
            let (scan, expected) = (&scan, &expected[usize::from(verify)]);
            rows.push(row(format!("{} {kind}", engine.name()), move || {
                assert!(scan(engine, verify) == *expected)
            }));
        }
    }
    race("Scanning", stream.len(), rows, || {});
}
