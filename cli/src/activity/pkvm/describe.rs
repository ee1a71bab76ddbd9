//! Words for pKVM events and slices.

use std::ffi::CStr;
use std::fmt;

use ptcorr_core::pkvm::{Body, Kind, Notation, Slice, fault_name};
use ptcorr_hosted::text::Hex;
use serde::{Serialize, Serializer};

/// Core's names are ASCII.
pub(super) fn word(name: &'static CStr) -> &'static str {
    name.to_str().unwrap_or_default()
}

#[derive(Clone, Copy)]
pub(super) struct Argument {
    pub(super) name: &'static str,
    pub(super) value: u64,
    pub(super) notation: Notation,
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.notation {
            Notation::Decimal => write!(f, "{}={}", self.name, self.value),
            Notation::Signed => write!(f, "{}={}", self.name, self.value.cast_signed()),
            _ => write!(f, "{}={}", self.name, Hex(self.value)),
        }
    }
}

impl Serialize for Argument {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.notation {
            Notation::Decimal => self.value.serialize(serializer),
            Notation::Signed => self.value.cast_signed().serialize(serializer),
            _ => Hex(self.value).serialize(serializer),
        }
    }
}

/// An event's arguments, without the 0 that stands for no vCPU or an unknown count.
pub(super) fn arguments(body: &Body) -> impl Iterator<Item = Argument> {
    let is_blank = matches!(body.kind(), Kind::HypEnter | Kind::HypExit | Kind::Lost) && body.subject() == 0;
    let fields = body.kind().fields().iter().zip(body.arguments()).filter(move |_| !is_blank);
    fields.map(|(field, &value)| Argument { name: word(field.name()), value, notation: field.notation() })
}

/// `PSCI_CPU_ON`, or `data abort, translation fault`.
pub(super) fn meaning(body: &Body) -> Option<String> {
    let (meaning, subject) = (word(body.meaning()?), body.subject());
    Some(match (body.kind(), fault_name(subject)) {
        (Kind::HostMemAbort | Kind::VcpuIllegalTrap, Some(fault)) => format!("{meaning}, {}", word(fault)),
        _ => meaning.to_owned(),
    })
}

/// The event that explains a slice, as Perfetto's `hyp_enter_reason`, or else mainline's own word.
pub(super) fn reason(slice: &Slice) -> Option<&str> {
    let own = Some(slice.enter_reason.as_str()).filter(|reason| !reason.is_empty());
    slice.cause().map(|cause| word(cause.kind().name())).or(own)
}

/// Which call or fault it was, within its [`reason`].
pub(super) fn detail(slice: &Slice) -> Option<String> {
    let cause = slice.cause()?;
    let id = cause.subject();
    match cause.kind() {
        Kind::HostHcall => Some(format!("id {id}")),
        Kind::HostSmc | Kind::HostFfaCall if ptcorr_core::pkvm::smccc_call_name(id).is_none() => {
            Some(meaning(cause).map_or_else(|| format!("{id:#x}"), |owner| format!("{owner} {id:#x}")))
        }
        _ => meaning(cause),
    }
}

/// A [`reason`] and its [`detail`] as one phrase.
pub(super) fn label(reason: Option<&str>, detail: Option<&str>) -> String {
    let reason = reason.unwrap_or("(no reason)");
    detail.map_or_else(|| reason.to_owned(), |detail| format!("{reason} {detail}"))
}
