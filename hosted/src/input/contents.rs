//! What the files of an [`Input`] hold.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use ptcorr_core::perf_data::{File, Records};
use ptcorr_core::recording::{Error, PerfData, Recording, Section};
use ptcorr_core::room::Room;

use super::expand::{Expansion, is_compressed};
use super::format::{is_raw_pt, not_a_trace};
use super::{Input, MAIN_FILE};
use crate::text::shown;

impl Input {
    /// Its trace and sideband. Succeeds on any sound perf.data, with or without trace, and on raw Intel PT.
    pub fn recording(&self) -> Result<Recording<'_>> {
        let room = self.room(None);
        let recording = if self.is_perf_data() {
            // Most recordings have no compressed records, and looking for them would take a pass of its own.
            match Recording::new(self.records_with(false)?, &room) {
                Err(Error::Compressed) => Recording::new(self.records_with(true)?, &room),
                opened => opened,
            }
        } else {
            ensure!(is_raw_pt(self.bytes()), not_a_trace(&self.name(), self.bytes()));
            Recording::raw(self.bytes(), &room)
        };
        recording.map_err(|error| self.explain(error))
    }

    /// The records of a perf.data, even if some are damaged.
    pub fn records(&self) -> Result<PerfData<'_>> {
        ensure!(self.is_perf_data() || is_raw_pt(self.bytes()), not_a_trace(&self.name(), self.bytes()));
        let header = self.header()?;
        let has_compressed = self.file_sections(&header).iter().any(|file| {
            let records = Records::new(file.bytes, header.byte_order(), file.offset);
            records.map_while(Result::ok).any(|record| is_compressed(record.kind()))
        });
        self.records_with(has_compressed)
    }

    fn records_with(&self, expand: bool) -> Result<PerfData<'_>> {
        let header = self.header()?;
        let mut sections = self.file_sections(&header);
        if expand {
            let (order, name) = (header.byte_order(), |file| self.file_name(file));
            let expansion = match self.expansion.get() {
                Some(expansion) => expansion,
                None => {
                    let expansion = Expansion::new(&sections, order, name)?;
                    self.expansion.get_or_init(|| expansion)
                }
            };
            sections = expansion.sections(&sections, order, name)?;
        }
        let room = self.room(None);
        let lent = room.lend_with(sections.len(), |index| sections[index]).map_err(Error::from);
        let data = lent
            .and_then(|sections| PerfData::new(header, sections, &room))
            .map_err(|error| self.explain(error))?;
        if let Some(folder) = self.location().and_then(Path::parent).filter(|_| data.is_part_of_folder())
            && self
                .location()
                .is_some_and(|path| path.ends_with(MAIN_FILE) && path.with_extension("0").exists())
        {
            bail!("{} is only one part of a recording; name its folder, {}", self.name(), shown(folder));
        }
        Ok(data)
    }

    fn header(&self) -> Result<File<'_>> {
        File::parse(self.bytes()).map_err(|error| self.explain(Error::Header(error)))
    }

    fn file_sections<'a>(&'a self, header: &File<'a>) -> Vec<Section<'a>> {
        let others = self.files().iter().zip(0..).skip(1);
        let others =
            others.map(|(bare, file)| Section { bytes: bare.bytes(), file, offset: 0, expanded: false });
        [Section::main(header)].into_iter().chain(others).collect()
    }
}
