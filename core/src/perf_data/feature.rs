//! Feature sections: what the recorder noted about the machine.

use super::bytes::{Cursor, until_nul};
use super::code::BuildId;
use super::record::Records;

/// One feature section.
#[derive(Clone, Copy, Debug)]
pub struct Feature<'a> {
    pub(super) id: u32,
    pub(super) contents: Cursor<'a>,
}

impl<'a> Feature<'a> {
    /// The formats of tracepoints: [`bytes`](Self::bytes).
    pub const TRACING_DATA: u32 = 1;
    /// The files that were mapped: [`build_ids`](Self::build_ids).
    pub const BUILD_ID: u32 = 2;
    /// The host's name: [`text`](Self::text).
    pub const HOSTNAME: u32 = 3;
    /// The kernel's release: [`text`](Self::text).
    pub const OSRELEASE: u32 = 4;
    /// perf's version: [`text`](Self::text).
    pub const VERSION: u32 = 5;
    /// The architecture, as `uname -m` gives it: [`text`](Self::text).
    pub const ARCH: u32 = 6;
    /// The number of CPUs: [`number`](Self::number).
    pub const NRCPUS: u32 = 7;
    /// The processor's name: [`text`](Self::text).
    pub const CPUDESC: u32 = 8;
    /// The processor's model: [`text`](Self::text), for [`CpuModel::parse`].
    pub const CPUID: u32 = 9;
    /// The recorder's command line: [`texts`](Self::texts).
    pub const CMDLINE: u32 = 11;
    /// The events' names: [`event_names`](Self::event_names).
    pub const EVENT_DESC: u32 = 12;
    /// Present if the file is the main one of a folder.
    pub const DIR_FORMAT: u32 = 24;

    /// Which feature it is.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its contents.
    pub fn bytes(&self) -> &'a [u8] {
        self.contents.rest
    }

    /// The contents as a string, which may hold any bytes.
    pub fn text(&self) -> Option<&'a [u8]> {
        string(&mut { self.contents })
    }

    /// The 32-bit number that the contents start with.
    pub fn number(&self) -> Option<u32> {
        { self.contents }.u32()
    }

    /// The contents as a counted list of strings.
    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut fields = self.contents;
        (0..fields.u32().unwrap_or(0)).map_while(move |_| string(&mut fields))
    }

    /// The contents as build IDs.
    pub fn build_ids(&self) -> impl Iterator<Item = BuildId<'a>> + use<'a> {
        let records = Records::new(self.contents.rest, self.contents.order, 0);
        records.map_while(Result::ok).filter_map(|record| BuildId::read(&record))
    }

    /// The contents as event descriptions: the name of each event, in the order of the events.
    pub fn event_names(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut fields = self.contents;
        let (count, attr_size) = fields.u32().zip(fields.u32()).unwrap_or_default();
        (0..count).map_while(move |_| {
            fields.take(attr_size.into())?;
            let (ids, name) = (fields.u32()?, string(&mut fields)?);
            fields.words(ids.into()).map(|_| name)
        })
    }
}

fn string<'a>(fields: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = fields.u32()?;
    fields.take(length.into()).map(until_nul)
}

/// An Intel processor's model, which decides the errata that apply.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct CpuModel {
    /// The display family.
    pub family: u16,
    /// The display model.
    pub model: u8,
    /// The stepping.
    pub stepping: u8,
}

impl CpuModel {
    /// Reads the text of [`Feature::CPUID`], such as `GenuineIntel,6,85,4`. `None` for other makers.
    pub fn parse(cpuid: &[u8]) -> Option<Self> {
        let mut parts = cpuid.strip_prefix(b"GenuineIntel,")?.split(|&byte| byte == b',');
        let mut number = || {
            parts.next().filter(|digits| !digits.is_empty())?.iter().try_fold(0u16, |value, digit| {
                value.checked_mul(10)?.checked_add(digit.checked_sub(b'0').filter(|&d| d < 10)?.into())
            })
        };
        Some(Self {
            family: number()?,
            model: number()?.try_into().ok()?,
            stepping: number()?.try_into().ok()?,
        })
    }
}
