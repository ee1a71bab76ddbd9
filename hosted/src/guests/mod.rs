//! The VMs of a recording, their exits, and where their time went.
//!
//! The model is [`ptcorr_core::guests`]. An [`Input`] lends it memory and threads.
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/sample/simulated.perf.data");
//! let input = ptcorr_hosted::open(path)?;
//! let guests = input.guests(&Default::default())?;
//! for exit in guests.exits() {
//!     let vm = &guests.vms()[guests.vcpus()[exit.vcpu].vm];
//!     let latency = exit.reentry.map(|entry| entry.handling);
//!     println!("VM {} on {} at host TSC {:x?}: {latency:?} ticks", vm.number, exit.owner, exit.time);
//! }
//! assert_eq!(guests.vms()[0].pid, Some(4200));
//! # anyhow::Ok(())
//! ```

use anyhow::{Result, anyhow};
use ptcorr_core::guests::{Guests, GuestsError};
use ptcorr_core::recording::{Correlated, Error, NoTrace, Recording};
use ptcorr_core::tracepoint::{Formats, TracepointKind};

use crate::correlation::Options;
use crate::input::Input;
use crate::room::HeapRoom;

impl Input {
    /// Its guests in host time, from Intel PT, KVM's tracepoints or both. Fails if it has neither.
    pub fn guests(&self, options: &Options) -> Result<Guests<'_>> {
        Ok(self.correlated_guests(options)?.1)
    }

    /// As [`guests`](Self::guests), with the correlation that gave their times.
    pub fn correlated_guests(&self, options: &Options) -> Result<(Correlated<'_>, Guests<'_>)> {
        self.model(self.recording_of_vms()?, options, Guests::new)
    }

    /// As [`correlated_guests`](Self::correlated_guests), with [`Guests::by_vcpu`].
    pub fn guests_by_vcpu(&self, options: &Options) -> Result<(Correlated<'_>, Guests<'_>)> {
        self.model(self.recording_of_vms()?, options, Guests::by_vcpu)
    }

    /// As [`correlated_guests`](Self::correlated_guests), in the trace's time even if that shows no guest.
    pub fn traced_guests(&self, options: &Options) -> Result<(Correlated<'_>, Guests<'_>)> {
        let recording = self.recording()?;
        self.require_intel_pt(&recording)?;
        self.model(recording, options, Guests::in_trace_time)
    }

    fn model<'a>(
        &'a self,
        recording: Recording<'a>,
        options: &Options,
        build: fn(&Correlated<'a>, &HeapRoom<'a>) -> Result<Guests<'a>, GuestsError>,
    ) -> Result<(Correlated<'a>, Guests<'a>)> {
        let correlated =
            self.correlate_recording(recording, &Options { allow_untimed: true, ..options.clone() })?;
        let guests = build(&correlated, &self.room(options.threads)).map_err(|error| match error {
            GuestsError::NoRoom => self.explain(Error::NoRoom),
            GuestsError::TooManyEvents => {
                anyhow!("{} has {error}, which is the limit; record for a shorter time", self.name())
            }
        })?;
        Ok((correlated, guests))
    }

    fn recording_of_vms(&self) -> Result<Recording<'_>> {
        let recording = self.recording()?;
        let formats = recording.data.as_ref().map(|data| Formats::of(&data.header)).unwrap_or_default();
        if formats.has(TracepointKind::KvmExit) {
            return Ok(recording);
        }
        self.require_intel_pt(&recording).map_err(|error| {
            match (formats.problems().next(), recording.check_intel_pt()) {
                (Some(problem), _) => anyhow!(
                    "{} has no Intel PT trace, and its tracepoints cannot be read: {problem}",
                    self.name()
                ),
                (None, Err(NoTrace::NotRecorded)) => {
                    anyhow!("{error}, or KVM's tracepoints with `ptcorr record`")
                }
                _ => error,
            }
        })?;
        Ok(recording)
    }
}
