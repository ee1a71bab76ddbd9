//! Writes a Perfetto trace one packet at a time.

use std::io::{self, Write};

use prost::encoding::{WireType, bytes, uint64};
use prost::{Message, Oneof};
use ptcorr_core::guests::Interval;
use ptcorr_core::pkvm::{Body, Kind};

use super::read::EVENT_FIELDS;

/// Track events are dropped unless they belong to a sequence. One serves the whole file.
const SEQUENCE: u32 = 1;
const STATE_CLEARED: u32 = 1;
const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const ORDER_BY_RANK: i32 = 3;

#[derive(Message)]
struct TracePacket {
    #[prost(message, optional, tag = "1")]
    ftrace_events: Option<FtraceEventBundle>,
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned_data: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct InternedData {
    #[prost(message, optional, tag = "2")]
    event_name: Option<EventName>,
}

#[derive(Message)]
struct EventName {
    #[prost(uint64, tag = "1")]
    iid: u64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct FtraceEventBundle {
    #[prost(uint32, required, tag = "1")]
    cpu: u32,
    /// Each is an encoded `FtraceEvent`.
    #[prost(bytes = "vec", repeated, tag = "2")]
    event: Vec<Vec<u8>>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent_uuid: Option<u64>,
    #[prost(int32, tag = "11")]
    child_ordering: i32,
    #[prost(int32, required, tag = "12")]
    sibling_order_rank: i32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(fixed64, optional, tag = "47")]
    flow_id: Option<u64>,
}

/// A named value on a slice. SQL sees it as `debug.NAME`.
#[derive(Clone, Message)]
pub(crate) struct Annotation {
    #[prost(oneof = "Value", tags = "4, 6, 7")]
    value: Option<Value>,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(Clone, Oneof)]
pub(crate) enum Value {
    #[prost(int64, tag = "4")]
    Integer(i64),
    #[prost(string, tag = "6")]
    Text(String),
    /// Shown in hex.
    #[prost(uint64, tag = "7")]
    Pointer(u64),
}

impl Annotation {
    pub(crate) fn new(name: &str, value: Value) -> Self {
        Self { value: Some(value), name: name.to_owned() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Track(u64);

impl Track {
    fn event(self, kind: i32, name: &str) -> TrackEvent {
        TrackEvent { kind, track_uuid: self.0, name: name.to_owned(), ..Default::default() }
    }
}

/// A name that has been written once, for many slices.
#[derive(Clone, Copy)]
pub(crate) struct InternedName(u64);

pub(crate) struct TraceWriter<W> {
    out: W,
    tracks: u64,
    names: u64,
    buffer: Vec<u8>,
}

impl<W: Write> TraceWriter<W> {
    pub(crate) fn new(out: W) -> io::Result<Self> {
        let mut writer = Self { out, tracks: 0, names: 0, buffer: Vec::new() };
        writer.packet(TracePacket { sequence_flags: STATE_CLEARED, ..Default::default() })?;
        Ok(writer)
    }

    /// Declares a track. Its siblings are shown in order of `rank`.
    pub(crate) fn track(&mut self, parent: Option<Track>, name: &str, rank: u32) -> io::Result<Track> {
        self.tracks += 1;
        let descriptor = TrackDescriptor {
            uuid: self.tracks,
            name: name.to_owned(),
            parent_uuid: parent.map(|parent| parent.0),
            child_ordering: ORDER_BY_RANK,
            sibling_order_rank: rank.try_into().unwrap_or(i32::MAX),
        };
        self.packet(TracePacket { track_descriptor: Some(descriptor), ..Default::default() })?;
        Ok(Track(self.tracks))
    }

    pub(crate) fn slice(
        &mut self,
        track: Track,
        span_ns: Interval,
        name: &str,
        annotations: Vec<Annotation>,
    ) -> io::Result<()> {
        self.linked_slice(track, span_ns, name, annotations, None)
    }

    /// A slice with an arrow to it from the last one that has the same `link`.
    pub(crate) fn linked_slice(
        &mut self,
        track: Track,
        span_ns: Interval,
        name: &str,
        debug_annotations: Vec<Annotation>,
        link: Option<u64>,
    ) -> io::Result<()> {
        let begin = TrackEvent { debug_annotations, flow_id: link, ..track.event(SLICE_BEGIN, name) };
        self.event(span_ns.start, begin)?;
        self.event(span_ns.end, track.event(SLICE_END, ""))
    }

    pub(crate) fn intern(&mut self, name: &str) -> io::Result<InternedName> {
        self.names += 1;
        let event_name = Some(EventName { iid: self.names, name: name.to_owned() });
        self.packet(TracePacket { interned_data: Some(InternedData { event_name }), ..Default::default() })?;
        Ok(InternedName(self.names))
    }

    /// Begins a slice inside those of its track that have not ended.
    pub(crate) fn begin(
        &mut self,
        track: Track,
        time_ns: u64,
        name: &str,
        debug_annotations: Vec<Annotation>,
    ) -> io::Result<()> {
        self.event(time_ns, TrackEvent { debug_annotations, ..track.event(SLICE_BEGIN, name) })
    }

    #[inline]
    pub(crate) fn begin_interned(
        &mut self,
        track: Track,
        time_ns: u64,
        name: InternedName,
    ) -> io::Result<()> {
        self.out.write_all(ShortPacket::new(time_ns, SLICE_BEGIN, track, Some(name)).bytes())
    }

    #[inline]
    pub(crate) fn end(&mut self, track: Track, time_ns: u64) -> io::Result<()> {
        self.out.write_all(ShortPacket::new(time_ns, SLICE_END, track, None).bytes())
    }

    pub(crate) fn instant(&mut self, track: Track, time_ns: u64, name: &str) -> io::Result<()> {
        self.event(time_ns, track.event(INSTANT, name))
    }

    /// Writes pKVM events as the kernel's own, which is the only form that Perfetto's pKVM tables take.
    pub(crate) fn hypervisor_events<'a>(
        &mut self,
        cpu: u32,
        events: impl Iterator<Item = (u64, &'a Body)>,
    ) -> io::Result<()> {
        let event = events.filter_map(|(time_ns, body)| ftrace_event(time_ns, body)).collect();
        let bundle = FtraceEventBundle { cpu, event };
        self.packet(TracePacket { ftrace_events: Some(bundle), ..Default::default() })
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn event(&mut self, time_ns: u64, event: TrackEvent) -> io::Result<()> {
        self.packet(TracePacket { timestamp: Some(time_ns), track_event: Some(event), ..Default::default() })
    }

    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        self.buffer.clear();
        let packet = TracePacket { trusted_packet_sequence_id: SEQUENCE, ..packet };
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }
}

/// The [`TracePacket`] of a slice's beginning or end. A call timeline has millions, and to encode them as
/// messages takes longer than all the decoding. Each tag and length fits one byte.
struct ShortPacket {
    bytes: [u8; 64],
    len: usize,
}

impl ShortPacket {
    #[inline(always)]
    fn new(time_ns: u64, kind: i32, track: Track, name: Option<InternedName>) -> Self {
        let mut this = Self { bytes: [0; 64], len: 0 };
        let packet = this.open(1);
        this.number(8, time_ns);
        this.number(10, SEQUENCE.into());
        let event = this.open(11);
        this.number(9, kind as u64);
        name.into_iter().for_each(|name| this.number(10, name.0));
        this.number(11, track.0);
        for start in [event, packet] {
            this.bytes[start - 1] = (this.len - start) as u8;
        }
        this
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        self.bytes[self.len % 64] = byte;
        self.len += 1;
    }

    /// Starts a message, and gives the offset of its contents.
    #[inline(always)]
    fn open(&mut self, field: u8) -> usize {
        self.push(field << 3 | WireType::LengthDelimited as u8);
        self.push(0);
        self.len
    }

    #[inline(always)]
    fn number(&mut self, field: u8, mut value: u64) {
        self.push(field << 3 | WireType::Varint as u8);
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Encodes an `FtraceEvent`, whose field number depends on the kind.
fn ftrace_event(time_ns: u64, body: &Body) -> Option<Vec<u8>> {
    let (field, kind) = EVENT_FIELDS.iter().find(|(_, kind)| *kind == body.kind())?;
    let mut arguments = Vec::new();
    if !matches!(kind, Kind::HypEnter | Kind::HypExit) {
        for (number, value) in (1..).zip(body.arguments()) {
            uint64::encode(number, value, &mut arguments);
        }
    }
    let mut event = Vec::new();
    uint64::encode(1, &time_ns, &mut event);
    bytes::encode(*field, &arguments, &mut event);
    Some(event)
}
