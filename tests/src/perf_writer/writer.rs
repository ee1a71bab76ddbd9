//! The container: header, records, compression and features.

use std::collections::BTreeMap;
use std::io::Write;

use ptcorr_core::perf_data::RecordKind;
use ptcorr_core::writer::{AuxtraceHeader, FileHeader};

use super::{Event, Fields, Origin, flag, sample};

/// Record types.
#[allow(missing_docs, reason = "perf's own names")]
pub mod kind {
    pub const COMM: u32 = 3;
    pub const SAMPLE: u32 = 9;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const AUX_OUTPUT_HW_ID: u32 = 21;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const TIME_CONV: u32 = 79;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

const FEATURE_TRACING_DATA: u32 = 1;
/// Small, so that inner records straddle the compressed ones.
const COMPRESSED_PIECE: usize = 1000;

/// Which records `perf record -z` would write.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Compression {
    /// None.
    #[default]
    None,
    /// Kernel records go into records of type 81.
    Type81,
    /// Kernel records go into records of type 83, which perf 6.1 does not know.
    Type83,
}

/// The form of the container.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Written by a big-endian machine.
    pub big_endian: bool,
    /// Written by a 32-bit perf.
    pub narrow: bool,
    /// Pipe form.
    pub pipe: bool,
    /// Whether and how kernel records are compressed.
    pub compression: Compression,
    /// With `compression`: every record is compressed, even AUXTRACE, which perf never does.
    pub compress_everything: bool,
    /// What attrs give as their size; 0 stands for 64.
    pub attr_size: u32,
    /// The version of DIR_FORMAT, for the main file of a folder.
    pub folder_version: Option<u64>,
    /// As a killed recorder leaves it: data size 0 and no features.
    pub unfinished: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            big_endian: false,
            narrow: false,
            pipe: false,
            compression: Compression::None,
            compress_everything: false,
            attr_size: 128,
            folder_version: None,
            unfinished: false,
        }
    }
}

/// What the feature sections say.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The host's name.
    pub hostname: Vec<u8>,
    /// As `uname -m` gives it.
    pub arch: String,
    /// Such as `GenuineIntel,6,158,10`.
    pub cpuid: String,
    /// How many CPUs it has.
    pub cpus: u32,
    /// The name and type of its tracing PMU.
    pub pmu: Option<(String, u32)>,
}

impl Default for Machine {
    fn default() -> Self {
        let (arch, cpuid) = ("x86_64".to_owned(), "GenuineIntel,6,158,10".to_owned());
        Self { hostname: b"simulated".to_vec(), arch, cpuid, cpus: 1, pmu: None }
    }
}

/// A perf.data under construction. Methods that write trace give its file offset, unless it is compressed.
pub struct Writer {
    layout: Layout,
    events: Vec<Event>,
    features: BTreeMap<u32, Fields>,
    bytes: Vec<u8>,
    attrs_at: usize,
    data_at: usize,
    auxtrace_offsets: Vec<u64>,
    encoder: Option<zstd::Encoder<'static, Vec<u8>>>,
}

impl Writer {
    /// Starts a recording of these events.
    pub fn new(layout: Layout, machine: &Machine, events: Vec<Event>) -> Self {
        let mut writer = Self::bare(layout, events);
        writer.features = writer.describe(machine);
        let encoder = writer.encoder.take();
        if layout.pipe {
            writer.start_pipe();
        } else {
            writer.start_file();
        }
        Self { encoder, ..writer }
    }

    /// Starts a `data.N` of a folder, which has records only. End it with [`finish`](Self::finish) too.
    pub fn bare(layout: Layout, events: Vec<Event>) -> Self {
        let encoder =
            (layout.compression != Compression::None).then(|| zstd::Encoder::new(Vec::new(), 1).unwrap());
        let (features, bytes, auxtrace_offsets) = Default::default();
        Self { layout, events, features, bytes, attrs_at: 0, data_at: 0, auxtrace_offsets, encoder }
    }

    /// Empty fields in the file's byte order.
    pub fn fields(&self) -> Fields {
        Fields::new(self.layout.big_endian)
    }

    fn attr(&self, event: &Event) -> Vec<u8> {
        event.attr(self.layout.big_endian, self.layout.attr_size)
    }

    fn describe(&self, machine: &Machine) -> BTreeMap<u32, Fields> {
        let new = || self.fields();
        let mut names = new().u32(self.events.len() as u32).u32(self.layout.attr_size.max(64));
        for event in &self.events {
            let ids = &event.ids;
            names =
                names.raw(&self.attr(event)).u32(ids.len() as u32).string(event.name.as_bytes()).words(ids);
        }
        let mut features = BTreeMap::from([
            (3, new().string(&machine.hostname)),
            (6, new().string(machine.arch.as_bytes())),
            (7, new().u32(machine.cpus).u32(machine.cpus)),
            (9, new().string(machine.cpuid.as_bytes())),
            (12, names),
        ]);
        if let Some((name, pmu_type)) = &machine.pmu {
            features.insert(16, new().u32(1).u32(*pmu_type).string(name.as_bytes()));
        }
        if let Some(version) = self.layout.folder_version {
            features.insert(24, new().u64(version));
        }
        if self.layout.compression != Compression::None {
            features.insert(27, new().u32(0).u32(1).u32(1).u32(2).u32(64 << 20));
        }
        features
    }

    fn start_pipe(&mut self) {
        self.bytes = self.fields().with(|out| out.pipe_header()).bytes;
        for event in self.events.clone() {
            self.record(kind::HEADER_ATTR, 0, self.fields().raw(&self.attr(&event)).words(&event.ids));
        }
        for (id, contents) in std::mem::take(&mut self.features) {
            // A record cannot hold the names of very many events.
            if contents.bytes.len() < 0xff00 {
                self.record(kind::HEADER_FEATURE, 0, self.fields().u64(id.into()).raw(&contents.bytes));
            }
        }
    }

    fn start_file(&mut self) {
        let (mut head, mut table) = (self.fields().raw(&[0; FileHeader::SIZE as usize]), self.fields());
        for event in &self.events {
            table =
                table.raw(&self.attr(event)).words(&[head.bytes.len() as u64, 8 * event.ids.len() as u64]);
            head = head.words(&event.ids);
        }
        self.attrs_at = head.bytes.len();
        self.bytes = head.raw(&table.bytes).bytes;
        self.data_at = self.bytes.len();
    }

    /// Writes any record. Gives the file offset of its end.
    pub fn record(&mut self, kind: u32, misc: u16, body: Fields) -> Option<usize> {
        self.record_with_payload(kind, misc, body, &[])
    }

    /// Writes a record and the bytes that follow it. Gives the file offset of those.
    pub fn record_with_payload(
        &mut self,
        kind: u32,
        misc: u16,
        body: Fields,
        payload: &[u8],
    ) -> Option<usize> {
        self.put_record(kind, &self.framed(kind, misc, &body), payload)
    }

    fn put_record(&mut self, kind: u32, record: &[u8], payload: &[u8]) -> Option<usize> {
        if let Some(encoder) = self.encoder.as_mut().filter(|_| kind < 64 || self.layout.compress_everything)
        {
            encoder.write_all(record).and_then(|()| encoder.write_all(payload)).unwrap();
            return None;
        }
        self.flush_compressed();
        if kind == kind::AUXTRACE {
            self.auxtrace_offsets.push(self.bytes.len() as u64);
        }
        self.bytes.extend(record);
        self.bytes.extend_from_slice(payload);
        Some(self.bytes.len() - payload.len())
    }

    fn framed(&self, kind: u32, misc: u16, body: &Fields) -> Vec<u8> {
        let size = u16::try_from(8 + body.bytes.len()).expect("a record is under 64 KiB");
        self.fields().with(|out| out.record_header(RecordKind(kind), misc, size).raw(&body.bytes)).bytes
    }

    fn flush_compressed(&mut self) {
        let Some(encoder) = &mut self.encoder else { return };
        encoder.flush().unwrap();
        for piece in std::mem::take(encoder.get_mut()).chunks(COMPRESSED_PIECE) {
            let record = if self.layout.compression == Compression::Type81 {
                self.framed(kind::COMPRESSED, 0, &self.fields().raw(piece))
            } else {
                let body = self.fields().u64(piece.len() as u64).raw(&padded(piece));
                self.framed(kind::COMPRESSED2, 0, &body)
            };
            self.bytes.extend(record);
        }
    }

    /// Writes a kernel record other than a sample, with the trailer that its event asks for.
    pub fn kernel_record(&mut self, kind: u32, misc: u16, mut body: Fields, origin: &Origin) {
        use sample::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
        let event = &self.events[origin.event];
        if event.flags & flag::SAMPLE_ID_ALL != 0 {
            body =
                event.put(body, origin, &[TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER].map(|field| (field, 0)));
        }
        self.record(kind, misc, body);
    }

    /// Writes a sample. `rest` holds its fields from PERIOD on. Gives the file offset of its end.
    pub fn sample(&mut self, origin: &Origin, ip: u64, address: u64, rest: &Fields) -> Option<usize> {
        use sample::{ADDR, CPU, ID, IDENTIFIER, IP, STREAM_ID, TID, TIME};
        let head = [
            (IDENTIFIER, 0),
            (IP, ip),
            (TID, 0),
            (TIME, 0),
            (ADDR, address),
            (ID, 0),
            (STREAM_ID, 0),
            (CPU, 0),
        ];
        self.record(
            kind::SAMPLE,
            1,
            self.events[origin.event].put(self.fields(), origin, &head).raw(&rest.bytes),
        )
    }

    /// Writes a COMM record.
    pub fn comm(&mut self, pid: u32, tid: u32, name: &[u8], origin: &Origin) {
        self.kernel_record(kind::COMM, 0, self.fields().u32(pid).u32(tid).name(name), origin);
    }

    /// Writes an AUX record.
    pub fn aux(&mut self, offset: u64, size: u64, flags: u64, origin: &Origin) {
        self.kernel_record(kind::AUX, 0, self.fields().words(&[offset, size, flags]), origin);
    }

    /// Writes an AUXTRACE_INFO record.
    pub fn auxtrace_info(&mut self, trace_type: u32, contents: &Fields) {
        self.record(kind::AUXTRACE_INFO, 0, self.fields().u32(trace_type).u32(0).raw(&contents.bytes));
    }

    /// Writes an AUXTRACE record and its payload, padded as perf pads it.
    pub fn auxtrace(&mut self, header: &AuxtraceHeader, trace: &[u8]) -> Option<usize> {
        let bytes = self.fields().with(|out| out.auxtrace(header, &[trace])).bytes;
        let (record, payload) = bytes.split_at(AuxtraceHeader::SIZE.into());
        self.put_record(kind::AUXTRACE, record, payload)
    }

    /// Adds the description of the tracepoints. In pipe form, call it before their first sample.
    pub fn tracing_data(&mut self, contents: &[u8]) {
        if self.layout.pipe {
            let contents = padded(contents);
            let size = self.fields().u32(contents.len() as u32).u32(0);
            self.record_with_payload(kind::HEADER_TRACING_DATA, 0, size, &contents);
        } else {
            self.features.insert(FEATURE_TRACING_DATA, self.fields().raw(contents));
        }
    }

    /// Writes a FINISHED_ROUND record.
    pub fn finish_round(&mut self) {
        self.record(kind::FINISHED_ROUND, 0, self.fields());
    }

    /// The whole file.
    pub fn finish(mut self) -> Vec<u8> {
        self.flush_compressed();
        if self.data_at == 0 {
            return self.bytes;
        }
        if !self.auxtrace_offsets.is_empty() {
            let index = self.fields().u64(self.auxtrace_offsets.len() as u64);
            self.features
                .insert(18, self.auxtrace_offsets.iter().fold(index, |index, &at| index.u64(at).u64(48)));
        }
        let data_end = if self.layout.unfinished { self.data_at } else { self.bytes.len() };
        let bits: u64 = self.features.keys().map(|id| 1 << id).sum();
        // The bitmap is an array of `long`, whose first comes first in either byte order.
        let bits = if self.layout.narrow && self.layout.big_endian { bits << 32 } else { bits };
        let header = FileHeader {
            attr_size: self.layout.attr_size.max(64),
            attrs: self.attrs_at as u64..self.data_at as u64,
            data: self.data_at as u64..data_end as u64,
            features: [bits, 0, 0, 0],
        };
        let header = self.fields().with(|out| out.file_header(&header));
        self.bytes[..header.bytes.len()].copy_from_slice(&header.bytes);

        if !self.layout.unfinished {
            let mut at = self.bytes.len() + 16 * self.features.len();
            for contents in self.features.values() {
                self.bytes.extend(self.fields().u64(at as u64).u64(contents.bytes.len() as u64).bytes);
                at += contents.bytes.len();
            }
            self.bytes.extend(self.features.values().flat_map(|contents| &contents.bytes));
        }
        self.bytes
    }
}

/// With zeros up to a multiple of 8 bytes.
pub(super) fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 7][..bytes.len().wrapping_neg() % 8]].concat()
}
