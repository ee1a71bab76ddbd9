//! Putting an [`Input`] on the host's clock: what every command that needs host time starts from.

mod notes;
mod options;

use anyhow::{Context, Result, bail, ensure};
use ptcorr_core::correlate::Contradiction;
use ptcorr_core::guests::Roster;
use ptcorr_core::recording::{Correlated, Error, Place, Recording};
use ptcorr_core::room::Room;

pub use notes::clock_notes;
pub use options::{Options, Progress, TimingOptions};

use crate::input::Input;
use crate::output::Edit;
use crate::saved::SavedVms;
use crate::text::clock_text;

impl Input {
    /// Solves its guests' clocks. Fails if it has no timed Intel PT trace, or contradicts a given offset or ratio.
    pub fn correlate(&self, options: &Options) -> Result<Correlated<'_>> {
        let recording = self.recording()?;
        if options.allow_untimed {
            self.require_intel_pt(&recording)?;
        } else {
            self.require_timed_intel_pt(&recording)?;
        }
        self.correlate_recording(recording, options)
    }

    /// As [`correlate`](Self::correlate), for its [`recording`](Self::recording), which need not have trace.
    pub fn correlate_recording<'a>(
        &'a self,
        mut recording: Recording<'a>,
        options: &Options,
    ) -> Result<Correlated<'a>> {
        options.timing.apply(&mut recording.config.timing);
        recording.config.verify = options.verify;
        recording.config.trust_offsets = options.trust_offsets;
        let room = self.room(options.threads);
        let mut bar = None;
        let mut shown = 0;
        let show = |progress: ptcorr_core::recording::ScanProgress| {
            if progress.done == 0 {
                let task = if progress.verifying { "Verifying" } else { "Scanning" };
                (bar, shown) = (options.progress.map(|start| start(task, progress.total)), 0);
            }
            bar.iter().for_each(|advance| advance(progress.done - shown));
            shown = progress.done;
        };
        let given =
            room.lend_with(options.offsets.len(), |index| options.offsets[index]).map_err(Error::from);
        // Reports say why saved clocks cannot be read; the trace is of use without them.
        let saved = SavedVms::of(self).unwrap_or_default();
        let saved: Vec<_> = saved.clocks().collect();
        let correlated =
            given.and_then(|given| Correlated::with_recorded_clocks(recording, given, &saved, &room, show));
        let correlated = correlated.map_err(|error| self.explain(error))?;

        let summary = correlated.summary();
        if let Some(given) = options.timing.tsc_ctc.filter(|_| summary.ratio_is_refuted) {
            let given = notes::ratio_text(given);
            match summary.learned_ratio.map(notes::ratio_text) {
                Some(shown) => bail!(
                    "the host's stamps refute --tsc-ctc {given}: they show a ratio of {shown}. Leave it out to \
                     have it learned"
                ),
                None => {
                    bail!("the host's stamps refute --tsc-ctc {given}, and show no other ratio. Leave it out")
                }
            }
        }
        if let Some(contradiction) = correlated.solution.contradiction() {
            bail!(refusal(&contradiction));
        }
        let stamps = summary.host + summary.rewritten + summary.unchanged + summary.unsolved;
        ensure!(
            stamps > 0 || correlated.recording.data.is_some() || options.allow_untimed,
            "{} has no TSC packets, so it has no timestamps; record again with TSC enabled",
            self.name()
        );
        Ok(correlated)
    }

    /// The VMs that have timestamps, numbered as everywhere else. It decodes no trace.
    pub fn roster<'a>(&'a self, correlated: &Correlated<'a>) -> Result<Roster<'a>> {
        Roster::new(correlated, &self.room(None))
            .with_context(|| format!("cannot list the VMs of {}", self.name()))
    }

    /// The changes to its files, in order. Fails if some trace lies in compressed records, where it cannot change.
    pub fn edits(&self, correlated: &Correlated<'_>) -> Result<Vec<Edit>> {
        self.require_rewritable(&correlated.recording)?;
        let mut edits = Vec::new();
        for (place, patch) in correlated.patches() {
            if let Place::File { file, offset } = place {
                edits.try_reserve(1).map_err(|_| self.explain(Error::NoRoom))?;
                edits.push(Edit::new(file, offset, patch.bytes()));
            }
        }
        edits.sort_unstable();
        Ok(edits)
    }
}

fn refusal(Contradiction { given, shown, .. }: &Contradiction) -> String {
    let vcpu = shown.vmcs.map_or_else(|| "a vCPU".to_owned(), |vmcs| format!("VMCS {vmcs:#x}"));
    let evidence = match (shown.interval, shown.clock) {
        (Some((least, greatest)), _) => format!("an offset from {least:#x} to {greatest:#x}"),
        (None, Some(clock)) => clock_text(clock),
        (None, None) => "another".to_owned(),
    };
    format!(
        "the trace contradicts the offset {} given for {vcpu}: it shows {evidence}. Leave the offset out to have it \
         learned, or add --trust-offsets to apply it regardless",
        clock_text(*given)
    )
}
