//! `timeline` for pKVM.
//!
//! Each slice is written twice. As ftrace events it gets Perfetto's own track and SQL view. Those have no
//! room for the name of a call or for mainline's reasons, so a second track shows them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Write;
use std::iter::once;

use anyhow::Result;
use ptcorr_core::guests::Interval;
use ptcorr_core::pkvm::{Body, Kind, Notation, Slice};

use super::describe::{arguments, detail, label, reason};
use super::source::{Pkvm, SelectedEvent};
use crate::activity::Drawn;
use crate::activity::perfetto::write::{Annotation, TraceWriter, Track, Value};

/// The tracks of reasons, each declared when it is first needed.
#[derive(Default)]
struct ReasonTracks {
    group: Option<Track>,
    cpus: BTreeMap<u32, Track>,
}

impl ReasonTracks {
    fn of(&mut self, cpu: u32, writer: &mut TraceWriter<impl Write>) -> Result<Track> {
        let group = match self.group {
            Some(group) => group,
            None => *self.group.insert(writer.track(None, "pKVM reasons", 0)?),
        };
        Ok(match self.cpus.entry(cpu) {
            Entry::Occupied(track) => *track.get(),
            Entry::Vacant(slot) => {
                *slot.insert(writer.track(Some(group), &format!("pKVM reason CPU {cpu}"), cpu)?)
            }
        })
    }
}

fn annotations(slice: &Slice, reason: &str) -> Vec<Annotation> {
    let mut annotations = vec![Annotation::new("hyp_enter_reason", Value::Text(reason.to_owned()))];
    if !slice.exit_reason.as_str().is_empty() {
        annotations
            .push(Annotation::new("hyp_exit_reason", Value::Text(slice.exit_reason.as_str().to_owned())));
    }
    if slice.vcpu != 0 {
        annotations.push(Annotation::new("vcpu", Value::Integer(slice.vcpu.cast_signed())));
    }
    annotations.extend(slice.cause().into_iter().flat_map(arguments).map(|argument| {
        let value = match argument.notation {
            Notation::Hex => Value::Pointer(argument.value),
            _ => Value::Integer(argument.value.cast_signed()),
        };
        Annotation::new(argument.name, value)
    }));
    annotations
}

pub(crate) fn timeline(source: &Pkvm<'_>, out: impl Write) -> Result<Drawn> {
    let mut writer = TraceWriter::new(out)?;
    let mut tracks = ReasonTracks::default();
    let (enter, exit) = (Body::new(Kind::HypEnter, &[]), Body::new(Kind::HypExit, &[]));
    let mut slices = 0;
    let findings = source.run(|SelectedEvent { event, slice }| {
        if let Some(loss) = event.filter(|event| event.body.kind() == Kind::Lost && event.time_ns != 0) {
            let track = tracks.of(loss.cpu, &mut writer)?;
            writer.instant(track, loss.time_ns, "lost events")?;
        }
        let Some(slice) = slice else { return Ok(()) };
        slices += 1;
        // Only whole slices are written, since Perfetto nests everything after a doubled enter.
        let details = slice.details().iter().map(|body| (slice.end_ns, body));
        let events = once((slice.start_ns, &enter)).chain(details).chain([(slice.end_ns, &exit)]);
        writer.hypervisor_events(slice.cpu, events)?;
        if let Some(reason) = reason(&slice) {
            let track = tracks.of(slice.cpu, &mut writer)?;
            let name = label(Some(reason), detail(&slice).as_deref());
            writer.slice(
                track,
                Interval { start: slice.start_ns, end: slice.end_ns },
                &name,
                annotations(&slice, reason),
            )?;
        }
        Ok(())
    })?;
    writer.finish()?;
    Ok(Drawn { slices, notes: findings.notes })
}
