//! What a span is called in a timeline, and the values that are attached to it.

use std::cell::Cell;

use ptcorr_core::guests::{Activity, Exit, Span, WaitCause};

use super::holders::{Held, HolderNames};
use super::report::access_name;
use super::source::{Pt, cpu_of};
use crate::activity::perfetto::write::{Annotation, Value};

pub(super) struct Slices<'a> {
    source: &'a Pt<'a>,
    holders: HolderNames<'a>,
    /// A span's name and its values both ask for it.
    last_exit: Cell<Option<Exit>>,
}

impl<'a> Slices<'a> {
    pub(super) fn new(source: &'a Pt<'a>) -> Self {
        Self { source, holders: HolderNames::new(source), last_exit: Cell::new(None) }
    }

    /// On its vCPU's track.
    pub(super) fn name(&self, span: &Span) -> String {
        let name = match span.activity {
            Activity::Guest => "guest".to_owned(),
            Activity::Handling => {
                let exit = self.exit_of(span);
                let reason = exit.and_then(|exit| exit.reason).map(|reason| format!(": {reason}"));
                let has_latency =
                    exit.and_then(|exit| exit.reentry).is_some_and(|reentry| reentry.handling != 0);
                let unresolved = if span.time.length() == 0 && !has_latency { " (unresolved)" } else { "" };
                format!("exit{}{unresolved}", reason.unwrap_or_default())
            }
            Activity::SwitchedOut(_) => "switched out".to_owned(),
            Activity::Unknown => "unknown".to_owned(),
        };
        with_caveat(name, span)
    }

    /// On its CPU's track, where a stay in the guest says whose it is.
    pub(super) fn name_on_cpu(&self, vcpu: usize, span: &Span) -> String {
        if span.activity == Activity::Guest {
            with_caveat(self.source.full_label(vcpu), span)
        } else {
            self.name(span)
        }
    }

    pub(super) fn annotations(&self, vcpu: usize, span: &Span) -> Vec<Annotation> {
        let about = &self.source.guests.vcpus()[vcpu];
        let exit = self.exit_of(span);
        let is_nested = span.is_nested || exit.is_some_and(|exit| exit.is_nested);
        let flag = |is_set: bool| is_set.then_some(Value::Integer(1));
        let values = [
            ("vmcs", if is_nested { about.nested_vmcs } else { about.vmcs }.map(Value::Pointer)),
            ("cpu", cpu_of(span.owner).map(|cpu| Value::Integer(cpu.into()))),
            ("partial", flag(span.is_partial)),
            ("estimate", flag(span.is_estimate)),
            ("nested", flag(is_nested)),
        ];
        let exit_values = exit.into_iter().flat_map(|exit| self.exit_values(&exit));
        let all = values.into_iter().chain(exit_values).chain(self.wait_values(span));
        all.filter_map(|(name, value)| Some(Annotation::new(name, value?))).collect()
    }

    pub(super) fn exit_annotations(&self, exit: &Exit) -> Vec<Annotation> {
        let values = self.exit_values(exit).into_iter();
        values.filter_map(|(name, value)| Some(Annotation::new(name, value?))).collect()
    }

    fn exit_of(&self, span: &Span) -> Option<Exit> {
        let id = span.exit.filter(|_| span.activity == Activity::Handling)?;
        self.last_exit
            .set(self.last_exit.get().filter(|exit| exit.id == id).or_else(|| self.source.guests.exit(id)));
        self.last_exit.get()
    }

    fn exit_values(&self, exit: &Exit) -> [(&'static str, Option<Value>); 6] {
        let guests = &self.source.guests;
        let pid = guests.vms()[guests.vcpus()[exit.vcpu].vm].pid;
        let symbol =
            exit.guest_ip.filter(|_| !exit.is_nested).and_then(|ip| self.source.symbols.guest(pid, ip, None));
        [
            ("guest_ip", exit.guest_ip.map(Value::Pointer)),
            ("guest_symbol", symbol.map(|symbol| Value::Text(symbol.to_string()))),
            ("guest_cr3", exit.guest_cr3.map(Value::Pointer)),
            ("exit_qualification", exit.qualification.map(Value::Pointer)),
            ("access", exit.access.map(|access| Value::Text(access_name(access)))),
            ("userspace_exit", exit.userspace.map(|exit| Value::Text(exit.to_string()))),
        ]
    }

    fn wait_values(&self, span: &Span) -> [(&'static str, Option<Value>); 2] {
        let (cause, wants_cpu) = match span.activity {
            Activity::SwitchedOut(WaitCause::Halted) => (Some("halted"), false),
            Activity::SwitchedOut(WaitCause::Blocked) => (Some("blocked"), false),
            Activity::SwitchedOut(WaitCause::Preempted) => (Some("preempted"), true),
            Activity::SwitchedOut(WaitCause::Woken) => (Some("woken"), true),
            _ => (None, false),
        };
        let behind = wants_cpu.then(|| {
            let mut held = Held::default();
            held.add(self.source, span.owner, span.time);
            self.holders.ranked([&held]).into_iter().map(|holder| holder.name).collect::<Vec<_>>().join(", ")
        });
        let behind = behind.filter(|names| !names.is_empty());
        [("cause", cause.map(|cause| Value::Text(cause.to_owned()))), ("behind", behind.map(Value::Text))]
    }
}

fn with_caveat(name: String, span: &Span) -> String {
    if span.is_estimate { name + " (estimate)" } else { name }
}
