//! From perf's pipe form to its file form, in which alone perf 6.1 reads Intel PT.
//!
//! The pipe form declares its events and features in records. The file form has them in tables around the
//! records, and an index of the trace.

mod sorted;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use ptcorr_core::perf_data::{ByteOrder, Completeness, File};
use ptcorr_core::writer::{Encoder, FileHeader};

use crate::input::Input;
use sorted::Sorted;

/// What a conversion found.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Conversion {
    /// The input was in file form already, and was copied as it is.
    pub was_file_form: bool,
    /// The input ends inside the record at this offset. All before it is kept, and any trace that it has.
    pub cut_at: Option<u64>,
}

/// Writes a recording in file form. Its records and its trace stay as they are.
pub fn to_file_form(input: &Input, output: impl Write) -> Result<Conversion> {
    let name = input.name();
    ensure!(!input.is_folder(), "{name} is a folder, which is in file form already");
    let file = File::parse(input.bytes()).with_context(|| format!("cannot read {name}"))?;
    let mut output = BufWriter::with_capacity(1 << 20, output);
    let mut conversion = Conversion::default();
    if file.completeness() == Completeness::Pipe {
        let sorted = Sorted::read(&file).with_context(|| format!("cannot read {name}"))?;
        ensure!(!sorted.events.is_empty(), "{name} declares no event: it was cut inside its header");
        write(&sorted, file.byte_order(), &mut output)?;
        conversion.cut_at = sorted.cut_at;
    } else {
        output.write_all(input.bytes())?;
        conversion.was_file_form = true;
    }
    output.flush()?;
    Ok(conversion)
}

/// The order is: header, IDs, attr entries, records, table of features, features.
fn write(sorted: &Sorted<'_>, order: ByteOrder, output: &mut impl Write) -> io::Result<()> {
    let mut result = Ok(());
    let mut send = |bytes: &[u8]| {
        if result.is_ok() {
            result = output.write_all(bytes);
        }
    };
    let mut out = Encoder::new(order, &mut send);
    let mut end = FileHeader::SIZE;
    let mut place = |len: u64| {
        end += len;
        end - len..end
    };

    // perf steps through the table by each attr's own size, so all must have the largest.
    let attr_size = sorted.events.iter().map(|event| event.attr.len()).max().unwrap_or(0);
    let ids: Vec<_> = sorted.events.iter().map(|event| place(event.ids.len() as u64)).collect();
    let attrs = place(ids.len() as u64 * (attr_size as u64 + FileHeader::SECTION_SIZE));
    let data = place(sorted.data_size);
    let features = sorted.features(order, data.start);
    place(features.len() as u64 * FileHeader::SECTION_SIZE);
    let mut header = FileHeader { attr_size: attr_size as u32, attrs, data, features: [0; 4] };
    for id in features.keys().map(|id| usize::from(*id)) {
        header.features[id / 64] |= 1 << (id % 64);
    }

    out.file_header(&header);
    for event in &sorted.events {
        out.raw(event.ids);
    }
    for (event, ids) in sorted.events.iter().zip(&ids) {
        let (pmu_type, after_size) = (&event.attr[..4], &event.attr[8..]);
        out.raw(pmu_type)
            .u32(header.attr_size)
            .raw(after_size)
            .zeros(attr_size - event.attr.len())
            .section(ids);
    }
    sorted.write_records(&mut out);
    for contents in features.values() {
        out.section(&place(contents.len() as u64));
    }
    for contents in features.values() {
        out.raw(contents);
    }
    drop(out);
    result
}
