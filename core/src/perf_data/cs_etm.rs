//! How Arm CoreSight was set up.

use super::bytes::{Cursor, Words};

const MAGIC_ETM3: u64 = 0x3030_3030_3030_3030;
const MAGIC_ETM4: u64 = 0x4040_4040_4040_4040;
const MAGIC_ETE: u64 = 0x5050_5050_5050_5050;
const TRACE_ID_MASK: u64 = 0x7f;

/// CoreSight's AUXTRACE_INFO.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CsEtmInfo<'a> {
    /// The version of the record's layout.
    pub version: u64,
    /// The [`Attr::pmu_type`](super::Attr::pmu_type) of the CoreSight event.
    pub pmu_type: u32,
    /// Buffers are snapshots, which may overlap.
    pub snapshot: bool,
    count: u32,
    sources: Cursor<'a>,
}

/// The architecture of a trace source.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum EtmKind {
    /// ETMv3 or PTM.
    Etm3,
    /// ETMv4.
    Etm4,
    /// ETE.
    Ete,
}

/// One CPU's trace source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EtmSource<'a> {
    /// Its architecture.
    pub kind: EtmKind,
    /// The CPU.
    pub cpu: u32,
    /// Its ID in formatter frames, unless a [`HardwareId`] record for this CPU gives another.
    pub trace_id: u8,
    /// Its registers in perf's order, starting with the configuration and the trace ID.
    pub registers: Words<'a>,
}

impl<'a> CsEtmInfo<'a> {
    pub(super) fn read(fields: &mut Cursor<'a>) -> Option<Self> {
        let (version, type_and_count, snapshot) = (fields.u64()?, fields.u64()?, fields.u64()? != 0);
        let (pmu_type, count) = ((type_and_count >> 32) as u32, type_and_count as u32);
        Some(Self { version, pmu_type, snapshot, count, sources: *fields })
    }

    /// The sources, up to the first that is cut short or of an unknown kind.
    pub fn sources(&self) -> impl Iterator<Item = EtmSource<'a>> + use<'a> {
        let (mut fields, counted) = (self.sources, self.version != 0);
        (0..self.count).map_while(move |_| {
            let (kind, uncounted) = match fields.u64()? {
                MAGIC_ETM3 => (EtmKind::Etm3, 4),
                MAGIC_ETM4 => (EtmKind::Etm4, 7),
                MAGIC_ETE => (EtmKind::Ete, 8),
                _ => return None,
            };
            let cpu = fields.u64()? as u32;
            let count = fields.when(counted, Cursor::u64)?.unwrap_or(uncounted);
            let registers = fields.words(count)?;
            Some(EtmSource { kind, cpu, trace_id: (registers.get(1)? & TRACE_ID_MASK) as u8, registers })
        })
    }
}

/// The ID that hardware gives to an event's output. For PEBS via PT it is the counter's index.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct HardwareId(pub u64);

impl HardwareId {
    /// The CoreSight trace ID of the record's CPU; `None` for a layout newer than we know.
    pub fn coresight_trace_id(self) -> Option<u8> {
        (self.0 >> 60 == 0).then_some((self.0 & TRACE_ID_MASK) as u8)
    }

    /// The CoreSight sink within which that trace ID is unique; `None` where IDs are unique in the system.
    pub fn coresight_sink(self) -> Option<u32> {
        (1..16).contains(&(self.0 >> 56)).then_some((self.0 >> 8) as u32)
    }
}
