//! `timeline` for VMs: a track for each vCPU below its VM, and for each CPU its vCPUs and its tasks.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::io::Write;

use anyhow::Result;
use ptcorr_core::guests::{Activity, Basis, Interval, Span};
use ptcorr_core::recording::Owner;
use ptcorr_core::vmx::Kind;
use ptcorr_hosted::text::Escaped;

use super::calls::CallTracks;
use super::slices::Slices;
use super::source::Pt;
use crate::activity::Drawn;
use crate::activity::layout::Unit;
use crate::activity::perfetto::write::{Annotation, TraceWriter, Track, Value};

struct Painter<'a, W> {
    source: &'a Pt<'a>,
    slices: Slices<'a>,
    writer: TraceWriter<W>,
    root: Track,
    /// With `--calls`, the tracks that are left to the call stacks.
    vcpu_tracks: HashMap<usize, Track>,
    drawn: u64,
}

/// A span to draw. The parts of an exit's handling that lie apart have a `link` in common.
#[derive(Clone, Copy)]
struct DrawnSpan {
    vcpu: usize,
    span: Span,
    link: Option<u64>,
}

pub(crate) fn timeline(source: &Pt<'_>, out: impl Write) -> Result<Drawn> {
    source.require_all_vcpus()?;
    let mut writer = TraceWriter::new(out)?;
    let root = writer.track(None, "Virtualization", 0)?;
    let mut painter =
        Painter { source, slices: Slices::new(source), writer, root, vcpu_tracks: HashMap::new(), drawn: 0 };
    let on_cpus = painter.draw_vms()?;
    painter.draw_cpus(on_cpus)?;
    painter.draw_tasks()?;
    let mut notes = if source.follows_instructions { painter.draw_calls()? } else { Vec::new() };
    painter.writer.finish()?;

    notes.extend(source.notes());
    if source.time_base.unit() == Unit::Ticks {
        notes.push("a TSC tick is drawn as a nanosecond; give --tsc-mhz for true times".to_owned());
    }
    if source.guests.basis() == Basis::Trace && source.finest_timing() == "TSC" && painter.drawn != 0 {
        notes.push("times are estimates: each is that of the last TSC packet before it".to_owned());
    }
    Ok(Drawn { slices: painter.drawn, notes })
}

impl<W: Write> Painter<'_, W> {
    /// Returns the parts in which a vCPU was on each CPU.
    fn draw_vms(&mut self) -> Result<BTreeMap<Owner, Vec<DrawnSpan>>> {
        let (source, mut on_cpus) = (self.source, BTreeMap::<_, Vec<_>>::new());
        for (index, vm) in source.guests.vms().iter().enumerate() {
            let vcpus: Vec<_> = vm.vcpus.clone().filter(|&vcpu| source.selects_vcpu(vcpu)).collect();
            if vcpus.is_empty() {
                continue;
            }
            let group = self.writer.track(Some(self.root), &source.vm_title(index), vm.number)?;
            for vcpu in vcpus {
                let track = self.writer.track(Some(group), &source.label(vcpu), vcpu as u32)?;
                self.vcpu_tracks.insert(vcpu, track);
                for part in self.parts_of(vcpu) {
                    if !source.follows_instructions {
                        self.draw(track, &self.slices.name(&part.span), &part)?;
                        self.drawn += 1;
                    }
                    if !matches!(part.span.activity, Activity::SwitchedOut(_)) {
                        // The arrows between CPUs are a chain of their own.
                        let link = part.link.map(|link| link + 1);
                        on_cpus.entry(part.span.owner).or_default().push(DrawnSpan { link, ..part });
                    }
                }
            }
        }
        Ok(on_cpus)
    }

    fn draw_calls(&mut self) -> Result<Vec<String>> {
        let Self { source, slices, writer, root, vcpu_tracks, .. } = self;
        let annotate = &|exit: &_| slices.exit_annotations(exit);
        let Drawn { slices, notes } =
            CallTracks { source, writer, root: *root, vcpu_tracks, annotate }.draw()?;
        self.drawn += slices;
        Ok(notes)
    }

    /// The selected spans of a vCPU that are drawn.
    fn parts_of(&self, vcpu: usize) -> Vec<DrawnSpan> {
        let (source, mut parts) = (self.source, Vec::<DrawnSpan>::new());
        let mut last_handling: Option<usize> = None;
        let Ok(()) = source.guests.visit_spans(vcpu, |span| {
            let is_handling = span.activity == Activity::Handling;
            let earlier = last_handling
                .filter(|&at| is_handling && span.exit.is_some() && parts[at].span.exit == span.exit);
            // An instant is drawn only if it is all that shows of a stay or of an exit.
            let shows = match span.activity {
                Activity::Unknown => false,
                Activity::Guest => true,
                Activity::Handling if earlier.is_none() && span.exit.is_some() => true,
                _ => span.time.length() != 0,
            };
            if shows && source.selects_owner(span.owner) && source.window.clip(span.time).is_some() {
                let link = earlier.and(span.exit).map(|exit| exit as u64 * 2 + 2);
                earlier.inspect(|&at| parts[at].link = link);
                last_handling = if is_handling { Some(parts.len()) } else { last_handling };
                parts.push(DrawnSpan { vcpu, span, link });
            }
            Ok::<_, Infallible>(())
        });
        parts
    }

    fn draw_cpus(&mut self, mut on_cpus: BTreeMap<Owner, Vec<DrawnSpan>>) -> Result<()> {
        let source = self.source;
        let host = self.writer.track(Some(self.root), "Host", 0)?;
        source.guests.owners().filter(|&owner| source.selects_owner(owner)).for_each(|owner| {
            on_cpus.entry(owner).or_default();
        });
        let mut tracks = BTreeMap::new();
        for (rank, (owner, mut parts)) in on_cpus.into_iter().enumerate() {
            let track = self.writer.track(Some(host), &format!("Host {owner}"), rank as u32)?;
            tracks.insert(owner, track);
            // Slices of one track must be written in order and not overlap, which coarse times can make them do.
            parts.sort_by_key(|part| (part.span.time.start, part.span.time.end));
            let mut free_from = 0;
            for mut part in parts {
                let Some(time) = part.span.time.clip(Interval { start: free_from, end: u64::MAX }) else {
                    continue;
                };
                (part.span.time, free_from) = (time, time.end);
                self.draw(track, &self.slices.name_on_cpu(part.vcpu, &part.span), &part)?;
            }
        }
        for gap in source.guests.gap_events().filter(|it| it.event.kind != Kind::TimeGap) {
            if let Some((&track, time)) = tracks.get(&gap.owner).zip(gap.event.tsc)
                && source.window.contains(time)
            {
                self.writer.instant(
                    track,
                    source.time_base.time(time),
                    &gap.event.kind.name().to_string_lossy(),
                )?;
            }
        }
        Ok(())
    }

    /// Switch records often cover far more than the trace, so they are cut to it unless `--time` says otherwise.
    fn draw_tasks(&mut self) -> Result<()> {
        let (source, schedule) = (self.source, self.source.guests.schedule());
        let shown = if source.filter.time.is_some() { Some(source.window) } else { source.guests.extent() };
        let cpus: Vec<_> = schedule.cpus().filter(|&cpu| source.selects_owner(cpu)).collect();
        let Some(shown) = shown.filter(|_| !cpus.is_empty()) else { return Ok(()) };
        let group = self.writer.track(Some(self.root), "Host tasks", u32::MAX)?;
        for (rank, cpu) in cpus.into_iter().enumerate() {
            let track = self.writer.track(Some(group), &format!("Tasks on {cpu}"), rank as u32)?;
            for turn in schedule.turns_on(cpu, shown).iter().filter(|turn| turn.task.tid != 0) {
                let Some(time) = turn.time.clip(shown).filter(|time| time.length() != 0) else { continue };
                let name = schedule.name(turn.task.tid).map(|name| Escaped(name).to_string());
                let name = name.unwrap_or_else(|| format!("thread {}", turn.task.tid.cast_signed()));
                let ids = [("pid", turn.task.pid), ("tid", turn.task.tid)];
                let ids = ids.map(|(key, id)| Annotation::new(key, Value::Integer(id.cast_signed().into())));
                self.writer.slice(track, self.times(time), &name, ids.into())?;
                self.drawn += 1;
            }
        }
        Ok(())
    }

    fn draw(&mut self, track: Track, name: &str, part: &DrawnSpan) -> Result<()> {
        let annotations = self.slices.annotations(part.vcpu, &part.span);
        Ok(self.writer.linked_slice(track, self.times(part.span.time), name, annotations, part.link)?)
    }

    fn times(&self, ticks: Interval) -> Interval {
        Interval {
            start: self.source.time_base.time(ticks.start),
            end: self.source.time_base.time(ticks.end),
        }
    }
}
