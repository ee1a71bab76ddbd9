//! The readers of perf.data, CoreSight frames and pKVM text.

use ptcorr_core::coresight::{Deformatter, Framing};
use ptcorr_core::perf_data::{AuxtraceInfo, Body, File};
use ptcorr_core::pkvm::{Line, Tracker};

use super::Choices;

/// Decodes all that there is: no size or count may make more work than the file is long.
pub fn perf_data(bytes: &[u8]) {
    let Ok(file) = File::parse(bytes) else { return };
    let mut items = file.time_conv().map(|conv| conv.to_tsc(conv.to_ns(u64::MAX))).iter().count();
    for feature in (0..32).filter_map(|id| file.feature(id)) {
        items += feature.texts().count() + feature.event_names().count();
    }
    for record in file.records().flatten() {
        items += match record.body() {
            Ok(Body::IdIndex(entries)) => entries.count(),
            Ok(Body::AuxtraceInfo(AuxtraceInfo::CoreSight(info))) => info.sources().count(),
            Ok(Body::AuxtraceInfo(AuxtraceInfo::IntelPt(info))) => {
                info.filter().len() + info.config(file.events()).iter().count()
            }
            _ => 1,
        };
        let Some((_, event)) = file.event_of(&record) else { continue };
        items += record.sample_id(&event.attr).time.iter().count();
        if let Ok(sample) = record.sample(&event.attr) {
            items += sample.counters.map_or(0, |it| it.iter().count())
                + sample.branches.map_or(0, |it| it.iter().count());
            items += sample.interrupt_registers.map_or(0, |it| it.iter().count());
        }
    }
    assert!(items <= bytes.len());
}

/// Chunks change nothing.
pub fn deformatter(data: &[u8]) {
    let mut choices = Choices(data);
    let (framing, chunk_len) =
        ([Framing::Memory, Framing::Port][usize::from(choices.byte() % 2)], choices.chunk_len());
    let events = |chunk_len| {
        let mut deformatter = Deformatter::new(framing);
        let of_chunk = |mut chunk| std::iter::from_fn(|| deformatter.next(&mut chunk)).collect::<Vec<_>>();
        choices.0.chunks(chunk_len).flat_map(of_chunk).collect::<Vec<_>>()
    };
    let whole = events(usize::MAX);
    assert!(whole.len() <= choices.0.len());
    assert_eq!(events(chunk_len), whole);
}

/// No slice ends before it starts, and each is counted.
pub fn pkvm_text(text: &[u8]) {
    let (mut tracker, mut slices) = (Tracker::NEW, 0);
    for line in text.split(|byte| *byte == b'\n') {
        if let Ok(Line::Event(event)) = Line::parse(line)
            && let Some(slice) = tracker.feed(&event)
        {
            assert!(slice.start_ns <= slice.end_ns);
            slice.cause().and_then(|cause| cause.meaning());
            slices += 1;
        }
    }
    tracker.finish();
    assert_eq!(tracker.counts().slices, slices);
}
