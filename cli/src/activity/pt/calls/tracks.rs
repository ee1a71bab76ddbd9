//! Call stacks as nested slices, on a track for each vCPU and each other thread.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Result, ensure};
use ptcorr_core::guests::Exit;
use ptcorr_hosted::flow::{CallEvent, FunctionNames, Level, StackChange, Strand};

use super::flow::{flow_of, level_name, strand_name};
use crate::activity::Drawn;
use crate::activity::perfetto::write::{Annotation, InternedName, TraceWriter, Track};
use crate::activity::pt::source::Pt;

pub(crate) struct CallTracks<'t, 'a, W> {
    pub(crate) source: &'t Pt<'a>,
    pub(crate) writer: &'t mut TraceWriter<W>,
    /// The parent of the group for the host's other threads.
    pub(crate) root: Track,
    /// The empty track of each selected vCPU.
    pub(crate) vcpu_tracks: &'t HashMap<usize, Track>,
    pub(crate) annotate: &'t dyn Fn(&Exit) -> Vec<Annotation>,
}

/// What has been declared in the file.
#[derive(Default)]
struct Declared {
    threads_group: Option<Track>,
    /// By strand.
    tracks: Vec<Option<Track>>,
    /// By the number of a function's name.
    functions: Vec<Option<InternedName>>,
    marks: HashMap<Level, InternedName>,
}

impl<W: Write> CallTracks<'_, '_, W> {
    pub(crate) fn draw(mut self) -> Result<Drawn> {
        let (flow, mut declared, mut slices) = (flow_of(self.source)?, Declared::default(), 0);
        let is_timed = self.source.correlated.recording.pt_config().is_none_or(|config| config.tsc);
        ensure!(is_timed, "{} has no timestamps; `ptcorr flow --calls` lists its calls", self.source.name());
        let notes = flow.calls(&mut |events, strands, names| {
            declared.tracks.resize(strands.len(), None);
            for event in events {
                let track = match declared.tracks[event.strand as usize] {
                    Some(track) => track,
                    None => self.declare(&mut declared, event.strand, strands[event.strand as usize])?,
                };
                slices += u64::from(event.change != StackChange::Leave);
                self.draw_event(&mut declared, track, event, names)?;
            }
            Ok(())
        })?;
        Ok(Drawn { slices, notes })
    }

    fn declare(&mut self, declared: &mut Declared, index: u32, strand: Strand) -> Result<Track> {
        let rank = match strand {
            Strand::Vcpu(vcpu) if let Some(track) = self.vcpu_tracks.get(&vcpu) => {
                return Ok(*declared.tracks[index as usize].insert(*track));
            }
            Strand::Thread(task) => task.tid,
            _ => 0,
        };
        let group = match declared.threads_group {
            Some(group) => group,
            None => *declared.threads_group.insert(self.writer.track(
                Some(self.root),
                "Host threads",
                u32::MAX,
            )?),
        };
        let track = self.writer.track(Some(group), &strand_name(self.source, strand), rank)?;
        Ok(*declared.tracks[index as usize].insert(track))
    }

    #[inline]
    fn draw_event(
        &mut self,
        declared: &mut Declared,
        track: Track,
        event: &CallEvent,
        names: &FunctionNames<'_, '_>,
    ) -> Result<()> {
        let (source, writer) = (self.source, &mut *self.writer);
        let time = source.time_base.time(event.tsc);
        let (StackChange::Enter(level) | StackChange::Restore(level)) = event.change else {
            return Ok(writer.end(track, time)?);
        };
        let name = match level {
            Level::Host(function) | Level::Guest(function) => {
                let index = function.0 as usize;
                if declared.functions.len() <= index {
                    declared.functions.resize(index + 1, None);
                }
                match declared.functions[index] {
                    Some(name) => name,
                    None => *declared.functions[index].insert(writer.intern(names.text(function))?),
                }
            }
            Level::Exit(id) => {
                let annotations = id.and_then(|id| source.guests.exit(id)).map(|exit| (self.annotate)(&exit));
                return Ok(writer.begin(
                    track,
                    time,
                    &level_name(source, level, ""),
                    annotations.unwrap_or_default(),
                )?);
            }
            _ => match declared.marks.get(&level) {
                Some(name) => *name,
                None => {
                    *declared.marks.entry(level).or_insert(writer.intern(&level_name(source, level, ""))?)
                }
            },
        };
        Ok(writer.begin_interned(track, time, name)?)
    }
}
