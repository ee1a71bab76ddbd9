//! Finds pKVM events in a Perfetto trace.
//!
//! This file uses nothing else of the command, so that a fuzzer can include it. Packets and bundles
//! are walked in place: decoding them whole would take many times their size in memory.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use ptcorr_core::pkvm::{Body, Event, Kind, MAX_ARGUMENTS};

/// The most bytes in one packet, and in what one compressed packet unfolds to.
const PACKET_LIMIT: u64 = 256 << 20;
/// All compressed packets together may unfold to one `PACKET_LIMIT` and this many times their size.
const EXPANSION_LIMIT: u64 = 1000;

/// `Trace.packet`, with its wire type.
pub(crate) const PACKET_KEY: u8 = 0x0a;
const PACKET_FTRACE_EVENTS: u64 = 1;
const PACKET_ZLIB: u64 = 50;
const PACKET_ZSTD: u64 = 133;
const BUNDLE_EVENT: u64 = 2;
const EVENT_TIMESTAMP: u64 = 1;

/// The fields of `FtraceEvent`. Where a kind has two, the first is the one that every Perfetto reads.
pub(crate) const EVENT_FIELDS: [(u32, Kind); 17] = [
    (476, Kind::HypEnter),
    (477, Kind::HypExit),
    (478, Kind::HostHcall),
    (479, Kind::HostSmc),
    (480, Kind::HostMemAbort),
    (578, Kind::HostFfaCall),
    (580, Kind::IommuIdmap),
    (581, Kind::PsciMemProtect),
    (582, Kind::HostHcall),
    (583, Kind::HostSmc),
    (584, Kind::HypExit),
    (585, Kind::IommuIdmap),
    (586, Kind::PsciMemProtect),
    (587, Kind::HostMemAbort),
    (588, Kind::HypEnter),
    (589, Kind::IommuIdmapComplete),
    (590, Kind::VcpuIllegalTrap),
];

/// `FtraceEventBundle` without its events.
#[derive(Message)]
struct BundleHeader {
    #[prost(uint32, tag = "1")]
    cpu: u32,
    #[prost(bool, tag = "3")]
    lost_events: bool,
    #[prost(int64, optional, tag = "6")]
    ftrace_timestamp: Option<i64>,
    #[prost(int64, optional, tag = "7")]
    boot_timestamp: Option<i64>,
}

/// How a trace ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Ending {
    Whole,
    /// Inside the packet that starts at this offset.
    Cut(u64),
}

/// Whether `head` is sound packets throughout, but for a last one that it cuts.
pub(crate) fn is_well_framed(mut head: &[u8]) -> bool {
    let mut has_whole_packet = false;
    while let [PACKET_KEY, rest @ ..] = head {
        head = rest;
        let Some(packet) = varint(&mut head).and_then(|length| take(&mut head, length)) else {
            return has_whole_packet;
        };
        if fields(packet).any(|field| field.is_err()) {
            return false;
        }
        has_whole_packet = true;
    }
    has_whole_packet && head.is_empty()
}

/// Passes each pKVM event and each loss to `sink`, in the order of the file.
pub(crate) fn read(trace: impl BufRead, sink: &mut dyn FnMut(Event) -> Result<()>) -> Result<Ending> {
    let mut reader = Reader { sink, unfold_budget: PACKET_LIMIT };
    reader.packets(trace, false)
}

struct Reader<'a> {
    sink: &'a mut dyn FnMut(Event) -> Result<()>,
    unfold_budget: u64,
}

impl Reader<'_> {
    fn packets(&mut self, mut trace: impl BufRead, unfolded: bool) -> Result<Ending> {
        let (mut offset, mut packet) = (0, Vec::new());
        while !trace.fill_buf()?.is_empty() {
            let place = || format!("the Perfetto packet at offset {offset:#x}");
            let Some(size) = next_packet(&mut trace, &mut packet).with_context(place)? else {
                return Ok(Ending::Cut(offset));
            };
            self.packet(&packet, unfolded).with_context(place)?;
            offset += size;
        }
        Ok(Ending::Whole)
    }

    fn packet(&mut self, packet: &[u8], unfolded: bool) -> Result<()> {
        for field in fields(packet) {
            match field? {
                (PACKET_FTRACE_EVENTS, Value::Bytes(bundle)) => self.bundle(bundle)?,
                (PACKET_ZLIB | PACKET_ZSTD, _) if unfolded => bail!("it is compressed twice over"),
                (PACKET_ZLIB, Value::Bytes(bytes)) => {
                    self.compressed(flate2::bufread::ZlibDecoder::new(bytes), bytes.len())?;
                }
                (PACKET_ZSTD, Value::Bytes(bytes)) => {
                    self.compressed(zstd::Decoder::with_buffer(bytes)?, bytes.len())?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn compressed(&mut self, decoder: impl Read, size: usize) -> Result<()> {
        self.unfold_budget = self.unfold_budget.saturating_add(size as u64 * EXPANSION_LIMIT);
        let limit = self.unfold_budget.min(PACKET_LIMIT);
        let mut trace = Vec::new();
        let length = decoder.take(limit + 1).read_to_end(&mut trace).context("it does not decompress")?;
        ensure!(length as u64 <= limit, "it decompresses to more than the limit of {limit} bytes");
        self.unfold_budget -= length as u64;
        ensure!(self.packets(trace.as_slice(), true)? == Ending::Whole, "what it compresses is cut short");
        Ok(())
    }

    fn bundle(&mut self, bundle: &[u8]) -> Result<()> {
        let header = BundleHeader::decode(bundle)?;
        // The pair is there when ftrace ran on another clock than CLOCK_BOOTTIME.
        let clocks = header.boot_timestamp.zip(header.ftrace_timestamp);
        let to_boot_ns = clocks.map_or(0, |(boot, ftrace)| boot.wrapping_sub(ftrace));
        if header.lost_events {
            (self.sink)(Event::new(header.cpu, 0, Body::new(Kind::Lost, &[])))?;
        }
        for field in fields(bundle) {
            if let (BUNDLE_EVENT, Value::Bytes(event)) = field?
                && let Some((time_ns, body)) = hypervisor_event(event)?
            {
                let time_ns = time_ns.checked_add_signed(to_boot_ns).context("a time is out of range")?;
                (self.sink)(Event::new(header.cpu, time_ns, body))?;
            }
        }
        Ok(())
    }
}

/// Reads one packet, and returns its size with its framing; `None` if the trace ends first.
fn next_packet(trace: &mut impl BufRead, packet: &mut Vec<u8>) -> Result<Option<u64>> {
    let mut attempt = || -> io::Result<u64> {
        let invalid = |message: &str| io::Error::new(io::ErrorKind::InvalidData, message);
        let mut header = [0; 11];
        let mut used = 0;
        while used < 2 || (header[used - 1] >= 0x80 && used < header.len()) {
            trace.read_exact(&mut header[used..=used])?;
            used += 1;
            if header[0] != PACKET_KEY {
                return Err(invalid("it is damaged: no packet starts there"));
            }
        }
        let length = varint(&mut &header[1..used]).filter(|length| *length <= PACKET_LIMIT);
        let length = length.ok_or_else(|| invalid("it is larger than the limit of 256 MiB"))?;
        packet.clear();
        if (trace.by_ref().take(length).read_to_end(packet)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(used as u64 + length)
    };
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        size => Ok(Some(size?)),
    }
}

fn hypervisor_event(event: &[u8]) -> Result<Option<(u64, Body)>> {
    let (mut time_ns, mut body) = (None, None);
    for field in fields(event) {
        match field? {
            (EVENT_TIMESTAMP, Value::Number(time)) => time_ns = Some(time),
            (number, Value::Bytes(arguments)) => {
                if let Some((_, kind)) = EVENT_FIELDS.iter().find(|(known, _)| u64::from(*known) == number) {
                    body = Some(event_body(*kind, arguments)?);
                }
            }
            _ => {}
        }
    }
    body.map(|body| Ok((time_ns.context("a pKVM event has no time")?, body))).transpose()
}

/// Every event numbers its arguments from 1, and all are varints.
fn event_body(kind: Kind, message: &[u8]) -> Result<Body> {
    // Perfetto's enter and exit are empty; what a later version puts there need not be the vCPU.
    if matches!(kind, Kind::HypEnter | Kind::HypExit) {
        return Ok(Body::new(kind, &[]));
    }
    let mut arguments = [0; MAX_ARGUMENTS];
    for field in fields(message) {
        if let (number @ 1.., Value::Number(value)) = field?
            && number <= MAX_ARGUMENTS as u64
        {
            arguments[number as usize - 1] = value;
        }
    }
    Ok(Body::new(kind, &arguments))
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

/// The numbered fields of a message. Stop at the first error.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Value<'_>)>> {
    std::iter::from_fn(move || {
        let more = !message.is_empty();
        more.then(|| field(&mut message).ok_or_else(|| anyhow!("it is not valid protobuf")))
    })
}

fn field<'a>(message: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = varint(message).filter(|key| key >> 3 != 0)?;
    let value = match key & 7 {
        0 => Value::Number(varint(message)?),
        1 => take(message, 8).map(|_| Value::Fixed)?,
        2 => Value::Bytes(varint(message).and_then(|length| take(message, length))?),
        5 => take(message, 4).map(|_| Value::Fixed)?,
        _ => return None,
    };
    Some((key >> 3, value))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Option<&'a [u8]> {
    bytes.split_off(..usize::try_from(length).ok()?)
}
