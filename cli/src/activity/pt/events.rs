//! `events` for Intel PT and KVM's tracepoints.

use std::fmt::Display;
use std::io::Write;
use std::ops::Not;

use anyhow::Result;
use ptcorr_core::guests::{Exit, GuestEvent};
use ptcorr_core::recording::Owner;
use ptcorr_core::tracepoint::AccessKind;
use ptcorr_core::vmx::Kind;
use ptcorr_hosted::symbols::Symbol;
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::source::{Pt, cpu_of};
use crate::activity::layout::{Unit, json_line};

#[derive(Serialize)]
struct ListedEvent {
    cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    kind: &'static str,
    tsc: Option<Hex>,
    vmcs: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vm: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_ip: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_symbol: Option<Symbol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_cr3: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_ip: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_symbol: Option<Symbol>,
    #[serde(flatten)]
    exit: Option<ListedExit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vector: Option<u8>,
    #[serde(skip_serializing_if = "Not::not")]
    nested: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tsc_is_lower_bound: bool,
    #[serde(skip_serializing_if = "Not::not")]
    tsc_is_estimate: bool,
    #[serde(skip_serializing_if = "Not::not")]
    inferred: bool,
}

#[derive(Serialize)]
struct ListedExit {
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_reason: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_reason_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_qualification: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    msr: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mmio: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hypercall: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    write: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    userspace_exit: Option<String>,
    /// To the vCPU's next entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ns: Option<u64>,
    /// The same, less the time for which its thread was off a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ticks: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ticks: Option<u64>,
    #[serde(skip_serializing_if = "Not::not")]
    duration_is_estimate: bool,
}

impl ListedExit {
    fn new(source: &Pt<'_>, exit: &Exit) -> Self {
        let address = |kinds: &[AccessKind]| {
            exit.access.filter(|access| kinds.contains(&access.kind)).map(|access| Hex(access.address))
        };
        let hypercall = address(&[AccessKind::Hypercall, AccessKind::HyperVCall]);
        // With no timing packet meanwhile the length is not known, which differs from 0.
        let duration = exit
            .reentry
            .zip(exit.time)
            .map(|(entry, time)| entry.time.saturating_sub(time))
            .filter(|ticks| *ticks != 0);
        let latency = exit.reentry.map(|entry| entry.handling).filter(|ticks| *ticks != 0);
        let time_base = source.time_base;
        let in_ns = |ticks: Option<u64>| {
            (time_base.unit() == Unit::Nanoseconds).then_some(time_base.duration(ticks?))
        };
        Self {
            exit_reason: exit.reason.map(|reason| reason.code),
            exit_reason_name: exit.reason.map(|reason| reason.to_string()),
            exit_qualification: exit.qualification.map(Hex),
            port: address(&[AccessKind::Port]),
            msr: address(&[AccessKind::Msr]),
            mmio: address(&[AccessKind::Mmio]),
            write: exit.access.filter(|_| hypercall.is_none()).map(|access| access.write),
            hypercall,
            userspace_exit: exit.userspace.map(|exit| exit.to_string()),
            duration_ns: in_ns(duration),
            latency_ns: in_ns(latency),
            duration_ticks: duration.and_then(|ticks| time_base.tsc(ticks)),
            latency_ticks: latency.and_then(|ticks| time_base.tsc(ticks)),
            duration_is_estimate: duration.is_some() && exit.reentry.is_some_and(|entry| entry.is_estimate),
        }
    }

    /// `took 1.20 ms, 35.0 us on a CPU`.
    fn length(&self, unit: Unit) -> Option<String> {
        let (duration, latency) =
            (self.duration_ns.or(self.duration_ticks)?, self.latency_ns.or(self.latency_ticks));
        let on_cpu = latency
            .filter(|latency| *latency != duration)
            .map(|latency| format!(", {} on a CPU", unit.show(latency)));
        let about = if self.duration_is_estimate { "an estimated " } else { "" };
        Some(format!("took {about}{}{}", unit.show(duration), on_cpu.unwrap_or_default()))
    }
}

impl ListedEvent {
    fn new(source: &Pt<'_>, GuestEvent { event, owner, vcpu, exit, .. }: &GuestEvent) -> Self {
        let is_about_guest = matches!(event.kind, Kind::Entry | Kind::Exit | Kind::InGuest | Kind::VmcsLoad);
        let vcpu = vcpu.filter(|_| is_about_guest).map(|vcpu| &source.guests.vcpus()[vcpu]);
        let vm = vcpu.map(|vcpu| &source.guests.vms()[vcpu.vm]);
        let (pid, tsc) = (vm.and_then(|vm| vm.pid), event.tsc.and_then(|time| source.time_base.tsc(time)));
        let nested = vcpu.is_some_and(|vcpu| {
            vcpu.nested_vmcs.is_some() && event.vmcs.is_some() && event.vmcs != vcpu.vmcs
        });
        let guest_ip = event.guest_ip.or(exit.and_then(|exit| exit.guest_ip));
        Self {
            cpu: cpu_of(*owner),
            tid: if let Owner::Thread(tid) = owner { Some(*tid) } else { vcpu.and_then(|vcpu| vcpu.tid) },
            kind: event.kind.name().to_str().unwrap_or_default(),
            tsc: tsc.map(Hex),
            vmcs: event.vmcs.map(Hex),
            time_ns: event.tsc.and_then(|time| source.time_base.time_ns(time)),
            vm: vm.map(|vm| vm.number),
            pid,
            guest_ip: guest_ip.map(Hex),
            // A nested guest has code of its own.
            guest_symbol: guest_ip.filter(|_| !nested).and_then(|ip| source.symbols.guest(pid, ip, tsc)),
            guest_cr3: event.guest_cr3.map(Hex),
            host_ip: event.host_ip.map(Hex),
            host_symbol: event.host_ip.and_then(|ip| source.symbols.host(pid, ip, tsc)),
            exit: exit.as_ref().map(|exit| ListedExit::new(source, exit)),
            vector: event.vector,
            nested,
            tsc_is_lower_bound: event.tsc_is_lower_bound,
            tsc_is_estimate: event.tsc_is_estimate,
            inferred: event.inferred,
        }
    }

    fn write(&self, source: &Pt<'_>, found: &GuestEvent, out: &mut dyn Write) -> Result<()> {
        let time = found.event.tsc.map_or_else(|| "-".to_owned(), |time| source.time_base.show(time));
        let (place, number) = self.cpu.map_or(("tid", self.tid.unwrap_or(0)), |cpu| ("cpu", cpu));
        write!(out, "{time:>16}  {place} {number:<3} {}", self.kind)?;
        let exit = self.exit.as_ref();
        let (tid, vector) =
            (self.tid.filter(|_| self.cpu.is_some()), self.vector.map(|vector| Hex(vector.into())));
        let values = [
            ("vm", shown(&self.vm), None),
            ("tid", shown(&tid), None),
            ("vmcs", shown(&self.vmcs), None),
            ("guest_ip", shown(&self.guest_ip), self.guest_symbol.as_ref()),
            ("guest_cr3", shown(&self.guest_cr3), None),
            ("host_ip", shown(&self.host_ip), self.host_symbol.as_ref()),
            ("qualification", exit.and_then(|exit| shown(&exit.exit_qualification)), None),
            ("vector", shown(&vector), None),
        ];
        let mut padding = "vmcs-load".len().saturating_sub(self.kind.len());
        for (name, value, symbol) in values {
            let Some(value) = value else { continue };
            write!(out, "{:1$} {name}={value}", "", std::mem::take(&mut padding))?;
            symbol.iter().try_for_each(|symbol| write!(out, " <{symbol}>"))?;
        }
        let remarks = [
            exit.and_then(|exit| exit.exit_reason_name.clone()),
            found.exit.and_then(|exit| exit.access).map(|access| access.to_string()),
            exit.and_then(|exit| Some(format!("to user space: {}", exit.userspace_exit.as_ref()?))),
            exit.and_then(|exit| exit.length(source.time_base.unit())),
            self.nested.then(|| "nested".to_owned()),
            self.inferred.then(|| "inferred".to_owned()),
            self.tsc_is_lower_bound.then(|| "or later".to_owned()),
            self.tsc_is_estimate.then(|| "estimate".to_owned()),
        ];
        remarks.iter().flatten().try_for_each(|remark| write!(out, "  ({remark})"))?;
        Ok(writeln!(out)?)
    }
}

fn shown(value: &Option<impl Display>) -> Option<&dyn Display> {
    value.as_ref().map(|value| value as &dyn Display)
}

/// Lists the events, and returns notes on them.
pub(crate) fn events(source: &Pt<'_>, json: bool, out: &mut dyn Write) -> Result<Vec<String>> {
    let is_wanted = |found: &GuestEvent| {
        source.selects(found.owner, found.event.tsc)
            && (found.event.kind.is_gap() || source.selects_vcpu_of(found))
    };
    for found in source.guests.events().filter(is_wanted) {
        let listed = ListedEvent::new(source, &found);
        if json { json_line(out, &listed) } else { listed.write(source, &found, out) }?;
    }
    Ok(source.notes())
}
