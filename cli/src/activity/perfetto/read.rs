//! Finds pKVM events in a Perfetto trace.
//!
//! This file uses nothing else of the command, so that a fuzzer can include it. Each message is decoded on its own,
//! with those inside it left as bytes: all at once they would take many times their size in memory.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost::bytes::Bytes;
use ptcorr_core::pkvm::{Body, Event, Kind};

/// The most bytes in one packet, and in what one compressed packet unfolds to.
const PACKET_LIMIT: u64 = 256 << 20;
/// All compressed packets together may unfold to one `PACKET_LIMIT` and this many times the file's size.
const EXPANSION_LIMIT: u64 = 1000;
/// A bundle holds a few pages of one CPU's buffer, and its list of events takes up to 16 times its size.
const BUNDLE_LIMIT: usize = 8 << 20;
/// The most packet sequences that are remembered as the hypervisor's. A recording has one or two.
const MAX_SEQUENCES: usize = 1024;

/// `Trace.packet`, with its wire type.
pub(crate) const PACKET_KEY: u8 = 0x0a;

#[derive(Message)]
struct PacketFields {
    #[prost(bytes = "bytes", optional, tag = "1")]
    ftrace_events: Option<Bytes>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(bytes = "bytes", optional, tag = "50")]
    compressed_packets: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "133")]
    zstd_compressed_packets: Option<Bytes>,
}

#[derive(Message)]
struct BundleFields {
    #[prost(uint32, tag = "1")]
    cpu: u32,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    events: Vec<Bytes>,
    #[prost(bool, tag = "3")]
    lost_events: bool,
    #[prost(bytes = "bytes", optional, tag = "4")]
    compact_sched: Option<Bytes>,
    #[prost(int64, optional, tag = "6")]
    ftrace_timestamp: Option<i64>,
    #[prost(int64, optional, tag = "7")]
    boot_timestamp: Option<i64>,
}

/// Declares `FtraceEvent`, and lists its fields.
macro_rules! ftrace_event {
    ($($field:ident = $number:literal: $kind:ident,)*) => {
        /// The fields of `FtraceEvent`. Where a kind has two, the first is the one that every Perfetto reads.
        pub(crate) const EVENT_FIELDS: &[(u32, Kind)] = &[$(($number, Kind::$kind)),*];

        #[derive(Message)]
        struct FtraceEvent {
            #[prost(uint64, optional, tag = "1")]
            timestamp: Option<u64>,
            $(#[prost(bytes = "bytes", optional, tag = $number)] $field: Option<Bytes>,)*
        }

        impl FtraceEvent {
            fn pkvm_arguments(self) -> Option<(Kind, Bytes)> {
                [$(self.$field),*].into_iter().zip(EVENT_FIELDS).find_map(|(field, (_, kind))| Some((*kind, field?)))
            }
        }
    };
}

ftrace_event! {
    hyp_enter = 476: HypEnter,
    hyp_exit = 477: HypExit,
    host_hcall = 478: HostHcall,
    host_smc = 479: HostSmc,
    host_mem_abort = 480: HostMemAbort,
    host_ffa_call = 578: HostFfaCall,
    iommu_idmap = 580: IommuIdmap,
    psci_mem_protect = 581: PsciMemProtect,
    hypervisor_host_hcall = 582: HostHcall,
    hypervisor_host_smc = 583: HostSmc,
    hypervisor_hyp_exit = 584: HypExit,
    hypervisor_iommu_idmap = 585: IommuIdmap,
    hypervisor_psci_mem_protect = 586: PsciMemProtect,
    hypervisor_host_mem_abort = 587: HostMemAbort,
    hypervisor_hyp_enter = 588: HypEnter,
    hypervisor_iommu_idmap_complete = 589: IommuIdmapComplete,
    hypervisor_vcpu_illegal_trap = 590: VcpuIllegalTrap,
}

/// Every event numbers its arguments from 1, and all are varints.
#[derive(Message)]
struct Arguments(
    #[prost(uint64, tag = "1")] u64,
    #[prost(uint64, tag = "2")] u64,
    #[prost(uint64, tag = "3")] u64,
    #[prost(uint64, tag = "4")] u64,
    #[prost(uint64, tag = "5")] u64,
    #[prost(uint64, tag = "6")] u64,
    #[prost(uint64, tag = "7")] u64,
);

/// How a trace ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum TraceEnd {
    Whole,
    /// Inside the packet that starts at this offset.
    Cut(u64),
}

/// Whether `head` is sound packets throughout, but for a last one that it cuts.
pub(crate) fn is_well_framed(mut head: &[u8]) -> bool {
    let mut has_whole_packet = false;
    while !head.is_empty() {
        match next_packet(&mut head).map(|packet| packet.map(|(_, bytes)| decode::<PacketFields>(bytes))) {
            Ok(Some(Ok(_))) => has_whole_packet = true,
            Ok(None) => break,
            _ => return false,
        }
    }
    has_whole_packet
}

/// Passes each pKVM event and each loss of such events to `sink`, in the order of the file.
///
/// `file_size` bounds what may unfold. For a gzipped trace it is the size on disk, so that the two do not multiply.
pub(crate) fn read(
    trace: impl BufRead,
    file_size: u64,
    sink: &mut dyn FnMut(Event) -> Result<()>,
) -> Result<TraceEnd> {
    let unfold_budget = file_size.saturating_mul(EXPANSION_LIMIT).saturating_add(PACKET_LIMIT);
    PacketReader { sink, unfold_budget, pkvm_sequences: BTreeSet::new() }.packets(trace, false)
}

struct PacketReader<'a> {
    sink: &'a mut dyn FnMut(Event) -> Result<()>,
    unfold_budget: u64,
    pkvm_sequences: BTreeSet<u32>,
}

impl PacketReader<'_> {
    fn packets(&mut self, mut trace: impl BufRead, unfolded: bool) -> Result<TraceEnd> {
        let mut offset = 0;
        while !trace.fill_buf().is_ok_and(<[u8]>::is_empty) {
            let place = || format!("the Perfetto packet at offset {offset:#x}");
            let Some((size, packet)) = next_packet(&mut trace).with_context(place)? else {
                return Ok(TraceEnd::Cut(offset));
            };
            self.packet(packet, unfolded).with_context(place)?;
            offset += size;
        }
        Ok(TraceEnd::Whole)
    }

    fn packet(&mut self, packet: Bytes, unfolded: bool) -> Result<()> {
        let packet: PacketFields = decode(packet)?;
        if let Some(bundle) = packet.ftrace_events {
            self.bundle(bundle, packet.trusted_packet_sequence_id)?;
        }
        match (packet.compressed_packets, packet.zstd_compressed_packets) {
            (None, None) => Ok(()),
            _ if unfolded => bail!("it is compressed twice over"),
            (Some(zlib), _) => self.compressed(flate2::bufread::ZlibDecoder::new(&zlib[..])),
            (_, Some(zstd)) => self.compressed(zstd::Decoder::with_buffer(&zstd[..])?),
        }
    }

    fn compressed(&mut self, decoder: impl Read) -> Result<()> {
        let limit = self.unfold_budget.min(PACKET_LIMIT);
        let mut trace = Vec::new();
        let length = decoder.take(limit + 1).read_to_end(&mut trace).context("it does not decompress")?;
        ensure!(length as u64 <= limit, "it decompresses to more than the limit of {limit} bytes");
        self.unfold_budget -= length as u64;
        ensure!(self.packets(trace.as_slice(), true)? == TraceEnd::Whole, "what it compresses is cut short");
        Ok(())
    }

    fn bundle(&mut self, bundle: Bytes, sequence: u32) -> Result<()> {
        ensure!(bundle.len() <= BUNDLE_LIMIT, "its ftrace events are larger than the limit of 8 MiB");
        let bundle: BundleFields = decode(bundle)?;
        // The pair is there when ftrace ran on another clock than CLOCK_BOOTTIME.
        let clocks = bundle.boot_timestamp.zip(bundle.ftrace_timestamp);
        let to_boot_ns = clocks.map_or(0, |(boot, ftrace)| boot.wrapping_sub(ftrace));
        // A bundle comes from one buffer, so its events show whose loss it is. Without any, its writer does.
        let mut loss = bundle.lost_events.then(|| Event::new(bundle.cpu, 0, Body::new(Kind::Lost, &[])));
        if bundle.events.is_empty()
            && bundle.compact_sched.is_none()
            && self.pkvm_sequences.contains(&sequence)
        {
            return loss.map_or(Ok(()), &mut self.sink);
        }
        for event in bundle.events {
            let Some((time_ns, body)) = hypervisor_event(event)? else { continue };
            if self.pkvm_sequences.len() < MAX_SEQUENCES {
                self.pkvm_sequences.insert(sequence);
            }
            loss.take().map_or(Ok(()), &mut self.sink)?;
            let time_ns = time_ns.checked_add_signed(to_boot_ns).context("a time is out of range")?;
            (self.sink)(Event::new(bundle.cpu, time_ns, body))?;
        }
        Ok(())
    }
}

/// Reads one packet, and returns it after its size with framing; `None` if the trace ends first.
fn next_packet(trace: &mut impl BufRead) -> Result<Option<(u64, Bytes)>> {
    let mut attempt = || -> io::Result<_> {
        let invalid = |message: &str| io::Error::new(io::ErrorKind::InvalidData, message);
        let mut key = [0];
        trace.read_exact(&mut key)?;
        if key != [PACKET_KEY] {
            return Err(invalid("it is damaged: no packet starts there"));
        }
        let mut length_field = trace.by_ref().take(u64::MAX);
        let length = match leb128::read::unsigned(&mut length_field) {
            Ok(length @ ..=PACKET_LIMIT) => length,
            Err(leb128::read::Error::IoError(error)) => return Err(error),
            _ => return Err(invalid("it is larger than the limit of 256 MiB")),
        };
        let (framing, mut packet) = (1 + (u64::MAX - length_field.limit()), Vec::new());
        if (trace.by_ref().take(length).read_to_end(&mut packet)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((framing + length, packet.into()))
    };
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        packet => Ok(Some(packet?)),
    }
}

fn hypervisor_event(event: Bytes) -> Result<Option<(u64, Body)>> {
    let event: FtraceEvent = decode(event)?;
    let time_ns = event.timestamp;
    let body = match event.pkvm_arguments() {
        None => return Ok(None),
        // Perfetto's enter and exit are empty; what a later version puts there need not be the vCPU.
        Some((kind @ (Kind::HypEnter | Kind::HypExit), _)) => Body::new(kind, &[]),
        Some((kind, arguments)) => {
            let Arguments(a, b, c, d, e, f, g) = decode(arguments)?;
            Body::new(kind, &[a, b, c, d, e, f, g])
        }
    };
    Ok(Some((time_ns.context("a pKVM event has no time")?, body)))
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).context("it is not valid protobuf")
}
