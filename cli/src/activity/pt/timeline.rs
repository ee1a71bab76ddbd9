//! `timeline` for Intel PT: a track for each CPU, and one for each vCPU below its VM.

use std::io::Write;

use anyhow::Result;
use ptcorr_core::vmx::Kind;
use ptcorr_hosted::input::Owner;

use super::events::reason_name;
use super::guests::Guests;
use super::merge::Item;
use super::source::Pt;
use super::stays::{Activity, Observer, Span, Stays};
use crate::activity::Drawn;
use crate::activity::filter::Window;
use crate::activity::layout::Unit;
use crate::activity::perfetto::write::{Annotation, Track, Value, Writer};

struct Painter<'a, W> {
    source: &'a Pt<'a>,
    guests: &'a Guests,
    writer: Writer<W>,
    /// Of the selected lanes and vCPUs.
    lane_tracks: Vec<Option<Track>>,
    vcpu_tracks: Vec<Option<Track>>,
    slices: u64,
}

impl<'a, W: Write> Painter<'a, W> {
    fn new(source: &'a Pt<'a>, guests: &'a Guests, out: W) -> Result<Self> {
        let mut writer = Writer::new(out)?;
        let root = writer.track(None, "Virtualization", 0)?;
        let host = writer.track(Some(root), "Host", 0)?;
        let mut lane_tracks = vec![None; source.lane_count()];
        for lane in (0..source.lane_count()).filter(|lane| source.selects_lane(*lane)) {
            let name = format!("Host {}", source.owner(lane));
            lane_tracks[lane] = Some(writer.track(Some(host), &name, lane as u32)?);
        }
        let mut vcpu_tracks = vec![None; guests.vcpus.len()];
        for vm in guests.selected_vms() {
            let group = writer.track(Some(root), &vm.title(), vm.number)?;
            for vcpu in guests.selected_vcpus(vm) {
                vcpu_tracks[vcpu] =
                    Some(writer.track(Some(group), &guests.vcpus[vcpu].label, vcpu as u32)?);
            }
        }
        Ok(Self { source, guests, writer, lane_tracks, vcpu_tracks, slices: 0 })
    }

    fn mark_gap(&mut self, lane: usize, item: &Item) -> Result<()> {
        if let Item::Event(event) = item
            && event.kind.is_gap()
            && event.kind != Kind::TimeGap
            && let Some((track, tsc)) = self.lane_tracks[lane].zip(event.tsc)
            && self.source.window.contains(tsc)
        {
            self.writer.instant(
                track,
                self.source.time_base.time(tsc),
                &event.kind.name().to_string_lossy(),
            )?;
        }
        Ok(())
    }

    fn annotations(&self, vcpu: usize, span: &Span<'_>) -> Vec<Annotation> {
        let exit = span.exit.filter(|_| span.activity == Activity::ExitHandling);
        let pointers = [
            ("vmcs", self.guests.vcpus[vcpu].vmcs),
            ("guest_ip", exit.and_then(|exit| exit.guest_ip)),
            ("guest_cr3", exit.and_then(|exit| exit.guest_cr3)),
            ("exit_qualification", exit.and_then(|exit| exit.exit_qualification)),
        ];
        let pointers = pointers
            .into_iter()
            .filter_map(|(name, value)| Some(Annotation::new(name, Value::Pointer(value?))));
        let cpu = match self.source.owner(span.lane) {
            Owner::Cpu(cpu) => Some(Annotation::new("cpu", Value::Integer(cpu.into()))),
            Owner::Thread(_) => None,
        };
        let partial = span.is_partial.then(|| Annotation::new("partial", Value::Integer(1)));
        pointers.chain(cpu).chain(partial).collect()
    }
}

impl<W: Write> Observer for Painter<'_, W> {
    fn span(&mut self, vcpu: usize, span: &Span<'_>) -> Result<()> {
        let Some((lane_track, vcpu_track)) = self.lane_tracks[span.lane].zip(self.vcpu_tracks[vcpu]) else {
            return Ok(());
        };
        let is_instant = span.tsc.length() == 0;
        // A later part of an exit's handling that takes no time would only repeat the exit.
        let is_first_part = span.exit.is_some_and(|exit| exit.tsc == Some(span.tsc.start));
        let name = match (span.activity, span.exit.and_then(|exit| exit.exit_reason)) {
            _ if self.source.window.clip(span.tsc).is_none() => return Ok(()),
            (Activity::Guest, _) => "guest".to_owned(),
            (Activity::SwitchedOut, _) if !is_instant => "switched out".to_owned(),
            (Activity::ExitHandling, reason) if is_first_part || !is_instant => {
                let reason = reason.map(|reason| format!(": {}", reason_name(reason))).unwrap_or_default();
                format!("exit{reason}{}", if is_instant { " (unresolved)" } else { "" })
            }
            _ => return Ok(()),
        };
        let [start, end] = [span.tsc.start, span.tsc.end].map(|tsc| self.source.time_base.time(tsc));
        let (time, annotations) = (Window { start, end }, self.annotations(vcpu, span));
        match span.activity {
            Activity::Guest => {
                self.writer.slice(lane_track, time, &self.guests.full_label(vcpu), annotations.clone())?
            }
            Activity::ExitHandling => self.writer.slice(lane_track, time, &name, annotations.clone())?,
            Activity::SwitchedOut => {}
        }
        self.slices += 1;
        Ok(self.writer.slice(vcpu_track, time, &name, annotations)?)
    }
}

pub(crate) fn timeline(source: &Pt<'_>, out: impl Write) -> Result<Drawn> {
    let guests = Guests::find(source)?;
    let mut stays =
        Stays::new(&guests, source.lane_count(), source.has_switches(), Painter::new(source, &guests, out)?);
    let mut notes = source
        .run(|lane, item| {
            stays.feed(lane, item)?;
            stays.observer.mark_gap(lane, item)
        })?
        .notes;
    let Painter { writer, slices, .. } = stays.observer;
    writer.finish()?;
    if source.time_base.unit() == Unit::Ticks {
        notes.push("a TSC tick is drawn as a nanosecond; give --tsc-mhz for true times".to_owned());
    }
    Ok(Drawn { slices, notes })
}
