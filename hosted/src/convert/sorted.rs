//! The records of a pipe, sorted into those that become tables and those that stay.

use std::collections::BTreeMap;

use ptcorr_core::perf_data::{Body, ByteOrder, Error, ErrorKind, File, Record, RecordKind, Records};
use ptcorr_core::writer::{AuxtraceHeader, Encoder};

const FEATURE_TRACING_DATA: u8 = 1;
const FEATURE_BUILD_ID: u8 = 2;
const FEATURE_AUXTRACE: u8 = 18;
/// BRANCH_STACK and STAT, whose presence is all that they say. Any other empty feature only ends the list.
const FLAG_FEATURES: [u8; 2] = [15, 19];
/// The header of an AUXTRACE record, and the size of its trace.
const UP_TO_TRACE_SIZE: usize = 16;

/// The bytes of an attr, and of its IDs.
pub(super) struct EventBytes<'a> {
    pub(super) attr: &'a [u8],
    pub(super) ids: &'a [u8],
}

pub(super) struct Sorted<'a> {
    records: Records<'a>,
    pub(super) events: Vec<EventBytes<'a>>,
    features: BTreeMap<u8, Vec<u8>>,
    /// The offsets of the AUXTRACE records among those that stay.
    trace_offsets: Vec<u64>,
    pub(super) data_size: u64,
    pub(super) cut_at: Option<u64>,
}

fn stays(record: &Record<'_>) -> bool {
    use RecordKind as Kind;
    ![Kind::HEADER_ATTR, Kind::HEADER_FEATURE, Kind::HEADER_TRACING_DATA, Kind::HEADER_BUILD_ID]
        .contains(&record.kind())
}

impl<'a> Sorted<'a> {
    pub(super) fn read(file: &File<'a>) -> Result<Self, Error> {
        let (events, features, trace_offsets) = Default::default();
        let mut sorted =
            Self { records: file.records(), events, features, trace_offsets, data_size: 0, cut_at: None };
        for record in file.records() {
            match record {
                Ok(record) => sorted.add(&record)?,
                Err(error) if error.kind == ErrorKind::CutRecord => sorted.cut_at = Some(error.offset),
                Err(error) => return Err(error),
            }
        }
        Ok(sorted)
    }

    fn add(&mut self, record: &Record<'a>) -> Result<(), Error> {
        if record.missing() > 0 {
            self.cut_at = Some(record.offset());
        }
        if stays(record) {
            if record.kind() == RecordKind::AUXTRACE {
                record.body()?;
                self.trace_offsets.push(self.data_size);
            }
            self.data_size += (record.raw().len() + record.payload().len()) as u64;
            return Ok(());
        }
        match (record.kind(), record.body()?) {
            (_, Body::Event(event)) => {
                let (attr, ids) = record.bytes().split_at(event.attr.size as usize);
                self.events.push(EventBytes { attr, ids: &ids[..8 * event.ids.len()] });
            }
            (_, Body::Feature(feature)) => {
                if let Ok(id) = u8::try_from(feature.id())
                    && (!feature.bytes().is_empty() || FLAG_FEATURES.contains(&id))
                {
                    self.features.entry(id).or_insert_with(|| feature.bytes().to_vec());
                }
            }
            (RecordKind::HEADER_BUILD_ID, _) => {
                self.features.entry(FEATURE_BUILD_ID).or_default().extend(record.raw());
            }
            (RecordKind::HEADER_TRACING_DATA, _) if record.missing() == 0 => {
                self.features.insert(FEATURE_TRACING_DATA, record.payload().to_vec());
            }
            _ => {}
        }
        Ok(())
    }

    /// The feature sections of a file whose records start at `data_at`.
    pub(super) fn features(&self, order: ByteOrder, data_at: u64) -> BTreeMap<u8, Vec<u8>> {
        let mut index = Vec::new();
        let mut send = |bytes: &[u8]| index.extend_from_slice(bytes);
        let mut out = Encoder::new(order, &mut send);
        out.u64(self.trace_offsets.len() as u64);
        for offset in &self.trace_offsets {
            out.u64(data_at + offset).u64(AuxtraceHeader::SIZE.into());
        }
        drop(out);
        let mut features = self.features.clone();
        features.remove(&FEATURE_AUXTRACE);
        features.extend((!self.trace_offsets.is_empty()).then_some((FEATURE_AUXTRACE, index)));
        features
    }

    pub(super) fn write_records(&self, out: &mut Encoder<'_>) {
        for record in self.records.clone().map_while(Result::ok).filter(stays) {
            let (raw, trace) = (record.raw(), record.payload());
            if record.missing() > 0 {
                out.raw(&raw[..8]).u64(trace.len() as u64).raw(&raw[UP_TO_TRACE_SIZE..]);
            } else {
                out.raw(raw);
            }
            out.raw(trace);
        }
    }
}
