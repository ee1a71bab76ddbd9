//! How large a fixed room must be, worked out with no room at all.

use super::stamps::{self, MARKS_PER_BUFFER};
use super::{PerfData, Recording, correlated};
use crate::correlate::{Buffer, Config, Found, arrange, scan};
use crate::packet::find_psb;
use crate::perf_data::{AuxFlags, Body, File, RecordKind, SampleType};

/// The first bytes of a TSC packet, and of the item of a PEBS block that holds its time.
const STAMP_HEADERS: [u8; 2] = [0x19, 0x14];

/// A size of fixed room that will do to parse, open and correlate a perf.data that is one file.
///
/// It walks every packet. `given` and `recorded` are the most offsets of each kind.
pub fn bytes_to_correlate(header: &File<'_>, given: usize, recorded: usize, threads: usize) -> usize {
    let samples_have_trace = header.events().any(|event| event.attr.sample_type.contains(SampleType::AUX));
    let (mut buffers, mut losses, mut ids, mut end, mut stamps) = (0_usize, 0_usize, 0, 0, 0_usize);
    let mut records = 0;
    for record in header.records().map_while(Result::ok) {
        records += 1;
        let trace = match record.body() {
            Ok(Body::Auxtrace(buffer)) => buffer.payload,
            _ if samples_have_trace && record.kind() == RecordKind::SAMPLE => record.bytes(),
            Ok(Body::Aux(aux)) if aux.flags.intersects(AuxFlags::TRUNCATED | AuxFlags::COLLISION) => {
                losses += 1;
                continue;
            }
            Ok(Body::IdIndex(entries)) => {
                ids += entries.count();
                continue;
            }
            _ => continue,
        };
        buffers += 1;
        end += trace.len() as u64 + 1;
        stamps = stamps.saturating_add(most_stamps(trace));
    }
    // One more stamp may straddle the end of each buffer.
    let stamps = stamps.saturating_add((buffers + losses).saturating_mul(MARKS_PER_BUFFER + 1));
    // A quick scan that leaves doubt is followed by a second.
    let scan = stamps::bytes_for_scan(end + losses as u64, stamps, threads);
    let tables = [PerfData::bytes_for(header), Recording::bytes_for(records, buffers, losses, ids)];
    let solving = [scan, scan, correlated::bytes_to_solve(stamps, given, recorded)];
    tables.into_iter().chain(solving).fold(0, usize::saturating_add)
}

/// The most stamps that a buffer can hold, whatever comes before it.
fn most_stamps(trace: &[u8]) -> usize {
    let headers = |bytes: &[u8]| bytes.iter().filter(|byte| STAMP_HEADERS.contains(byte)).count();
    let Some((head, synced)) = find_psb(trace).and_then(|psb| trace.split_at_checked(psb)) else {
        return headers(trace);
    };
    let (mut buffers, mut found, mut is_damaged) = ([Buffer::new(synced, 0)], 0, false);
    let everything = 0..arrange(&mut buffers);
    scan(&Config { verify: true, ..Config::default() }, &buffers, everything, |item| match item {
        Found::Stamp(_) => found += 1,
        Found::Damage(_) => is_damaged = true,
    });
    // The quick scan may see stamps that the walk skips after a bad packet.
    headers(head) + if is_damaged { headers(synced).max(found) } else { found }
}
