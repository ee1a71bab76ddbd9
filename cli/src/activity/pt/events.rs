//! `events` for Intel PT.

use std::io::Write;

use anyhow::Result;
use ptcorr_core::vmx::{Event, exit_reason_name};
use ptcorr_hosted::input::Owner;
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::guests::Guests;
use super::merge::Item;
use super::source::Pt;
use crate::activity::layout::json_line;

/// The name of an exit's reason, or else its number.
pub(super) fn reason_name(reason: u32) -> String {
    exit_reason_name(reason)
        .map_or_else(|| format!("reason {}", reason & 0xffff), |name| name.to_string_lossy().into())
}

#[derive(Serialize)]
struct Listed {
    cpu: Option<u32>,
    /// Only of trace that follows a thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    kind: &'static str,
    tsc: Option<Hex>,
    vmcs: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_ip: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guest_cr3: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_ip: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_reason: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_reason_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_qualification: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vector: Option<u8>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tsc_is_lower_bound: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inferred: bool,
}

impl Listed {
    fn new(source: &Pt<'_>, owner: Owner, event: &Event) -> Self {
        let (cpu, tid) = match owner {
            Owner::Cpu(cpu) => (Some(cpu), None),
            Owner::Thread(tid) => (None, Some(tid)),
        };
        Self {
            cpu,
            tid,
            kind: event.kind.name().to_str().unwrap_or_default(),
            tsc: event.tsc.map(Hex),
            vmcs: event.vmcs.map(Hex),
            time_ns: event.tsc.and_then(|tsc| source.time_base.time_ns(tsc)),
            guest_ip: event.guest_ip.map(Hex),
            guest_cr3: event.guest_cr3.map(Hex),
            host_ip: event.host_ip.map(Hex),
            exit_reason: event.exit_reason,
            exit_reason_name: event.exit_reason.map(reason_name),
            exit_qualification: event.exit_qualification.map(Hex),
            vector: event.vector,
            tsc_is_lower_bound: event.tsc_is_lower_bound,
            inferred: event.inferred,
        }
    }

    fn write(&self, time: &str, out: &mut dyn Write) -> Result<()> {
        let (lane, number) = self.cpu.map_or(("tid", self.tid.unwrap_or(0)), |cpu| ("cpu", cpu));
        write!(out, "{time:>16}  {lane} {number:<3} {}", self.kind)?;
        let values = [
            ("vmcs", self.vmcs),
            ("guest_ip", self.guest_ip),
            ("guest_cr3", self.guest_cr3),
            ("host_ip", self.host_ip),
            ("qualification", self.exit_qualification),
            ("vector", self.vector.map(|vector| Hex(vector.into()))),
        ];
        let mut padding = "vmcs-load".len().saturating_sub(self.kind.len());
        for (name, value) in values.iter().filter_map(|(name, value)| Some((name, (*value)?))) {
            write!(out, "{:1$} {name}={value}", "", std::mem::take(&mut padding))?;
        }
        let remarks = [
            self.exit_reason_name.as_deref(),
            self.inferred.then_some("inferred"),
            self.tsc_is_lower_bound.then_some("or later"),
        ];
        remarks.iter().flatten().try_for_each(|remark| write!(out, "  ({remark})"))?;
        Ok(writeln!(out)?)
    }
}

/// Lists the events, and returns notes on them.
pub(crate) fn events(source: &Pt<'_>, json: bool, out: &mut dyn Write) -> Result<Vec<String>> {
    // Finding the guests takes a pass of its own, so only --vm pays for it.
    let guests = if source.filter.vm.is_empty() { None } else { Some(Guests::find(source)?) };
    let is_wanted = |lane, event: &Event| {
        guests.as_ref().is_none_or(|guests| {
            event.kind.is_gap()
                || guests.index_of(lane, event).is_some_and(|vcpu| guests.vcpus[vcpu].is_selected)
        })
    };
    let findings = source.run(|lane, item| match item {
        Item::Event(event) if source.selects(lane, event.tsc) && is_wanted(lane, event) => {
            let listed = Listed::new(source, source.owner(lane), event);
            if json {
                return json_line(out, &listed);
            }
            listed.write(&event.tsc.map_or_else(|| "-".to_owned(), |tsc| source.time_base.show(tsc)), out)
        }
        _ => Ok(()),
    })?;
    Ok(findings.notes)
}
