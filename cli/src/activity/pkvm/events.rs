//! `events` for pKVM.

use std::cell::RefCell;
use std::io::Write;

use anyhow::Result;
use ptcorr_core::pkvm::{Event, Kind, Slice};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::describe::{arguments, meaning, reason, word};
use super::source::{Pkvm, SelectedEvent, span};
use crate::activity::layout::{Unit, json_line, seconds};

struct ListedEvent {
    event: Event,
    completes: Option<Slice>,
}

impl ListedEvent {
    fn time_ns(&self) -> Option<u64> {
        Some(self.event.time_ns).filter(|time| *time != 0 || self.event.body.kind() != Kind::Lost)
    }

    fn write(&self, out: &mut dyn Write) -> Result<()> {
        let Event { cpu, body, reason, .. } = &self.event;
        let time = self.time_ns().map_or_else(|| "-".to_owned(), seconds);
        write!(out, "{time:>16}  cpu {cpu:<3} {}", word(body.kind().name()))?;
        if !reason.as_str().is_empty() {
            write!(out, " reason={}", reason.as_str())?;
        }
        arguments(body).try_for_each(|argument| write!(out, " {argument}"))?;
        let after = |slice| match span(slice).length() {
            0 => "too short to time".to_owned(),
            length => format!("after {}", Unit::Nanoseconds.show(length)),
        };
        if let Some(remark) = meaning(body).or_else(|| self.completes.as_ref().map(after)) {
            write!(out, "  ({remark})")?;
        }
        Ok(writeln!(out)?)
    }
}

impl Serialize for ListedEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Event { cpu, body, .. } = &self.event;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("cpu", cpu)?;
        object.serialize_entry("kind", word(body.kind().name()))?;
        object.serialize_entry("time_ns", &self.time_ns())?;
        if !self.event.reason.as_str().is_empty() {
            object.serialize_entry("reason", self.event.reason.as_str())?;
        }
        arguments(body).try_for_each(|argument| object.serialize_entry(argument.name, &argument))?;
        if let Some(meaning) = meaning(body) {
            object.serialize_entry("meaning", &meaning)?;
        }
        if let Some(slice) = &self.completes {
            object.serialize_entry("duration_ns", &span(slice).length())?;
            object.serialize_entry("hyp_enter_reason", &reason(slice))?;
        }
        object.end()
    }
}

/// Lists the events, and returns notes on them.
pub(crate) fn events(source: &Pkvm<'_>, json: bool, out: &mut dyn Write) -> Result<Vec<String>> {
    let out = RefCell::new(out);
    let list = |SelectedEvent { event, slice }| {
        let Some(event) = event else { return Ok(()) };
        let (listed, out) = (ListedEvent { event, completes: slice }, &mut **out.borrow_mut());
        if json { json_line(out, &listed) } else { listed.write(out) }
    };
    let findings = source.run_live(list, &|| out.borrow_mut().flush())?;
    Ok(findings.notes)
}
