//! What the lines of every listing start with.

use std::fmt::{self, Display};

use ptcorr_core::recording::Owner;
use ptcorr_hosted::flow::{Flow, Located};
use ptcorr_hosted::text::Hex;
use serde::{Serialize, Serializer};

use crate::activity::Pt;

pub(super) struct Printer<'p, 'a> {
    pub(super) source: &'p Pt<'a>,
    pub(super) flow: &'p Flow<'p, 'a>,
    pub(super) json: bool,
}

/// A CPU, or a thread that perf followed.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OwnerKey {
    Cpu(u32),
    Thread(i32),
}

impl From<Owner> for OwnerKey {
    fn from(owner: Owner) -> Self {
        match owner {
            Owner::Cpu(cpu) => Self::Cpu(cpu),
            Owner::Thread(tid) => Self::Thread(tid.cast_signed()),
        }
    }
}

/// When, where and who.
#[derive(Serialize)]
pub(super) struct Head {
    #[serde(flatten)]
    owner: OwnerKey,
    tsc: Option<Hex>,
    time_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<i32>,
    /// The VM's number, for a vCPU and for its thread in the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    vm: Option<u32>,
}

impl Printer<'_, '_> {
    pub(super) fn head(&self, owner: Owner, tsc: Option<u64>, tid: Option<u32>, vcpu: Option<usize>) -> Head {
        let guests = &self.source.guests;
        let vcpu = vcpu.map(|vcpu| &guests.vcpus()[vcpu]);
        Head {
            owner: owner.into(),
            tsc: tsc.map(Hex),
            time_ns: tsc.and_then(|tsc| self.source.time_base.time_ns(tsc)),
            tid: tid.or(vcpu.and_then(|vcpu| vcpu.tid)).map(u32::cast_signed),
            vm: vcpu.map(|vcpu| guests.vms()[vcpu.vm].number),
        }
    }
}

impl Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u64 = 1_000_000_000;
        match (self.time_ns, self.tsc) {
            (Some(time), _) => write!(f, "{:6}.{:09}", time / SECOND, time % SECOND)?,
            (None, Some(Hex(tsc))) => write!(f, "{tsc:#16x}")?,
            (None, None) => write!(f, "{:>16}", "-")?,
        }
        match (self.owner, self.tid) {
            (OwnerKey::Cpu(cpu), Some(tid)) => write!(f, "  cpu {cpu:<3} tid {tid:<7}"),
            (OwnerKey::Cpu(cpu), None) => write!(f, "  cpu {cpu:<3}"),
            (OwnerKey::Thread(tid), _) => write!(f, "  tid {tid:<7}"),
        }
    }
}

/// `name+0x1a`.
#[derive(Clone, Copy)]
pub(super) struct SymbolText<'t>(&'t str, u32);

impl Display for SymbolText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:#x}", self.0, self.1)
    }
}

impl Serialize for SymbolText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An address, which is `None` if the trace does not give it, and its symbol.
#[derive(Clone, Copy)]
pub(super) struct Address<'t>(pub(super) Option<Hex>, pub(super) Option<SymbolText<'t>>);

impl<'t> From<Located<'t>> for Address<'t> {
    fn from((address, symbol): Located<'t>) -> Self {
        Self((address != 0).then_some(Hex(address)), symbol.map(|(name, offset)| SymbolText(name, offset)))
    }
}

impl Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(Some(address), Some(symbol)) => write!(f, "{address} {symbol}"),
            Self(Some(address), None) => address.fmt(f),
            Self(None, _) => f.write_str("-"),
        }
    }
}
