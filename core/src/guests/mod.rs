//! VMs, their vCPUs, their exits, and where their time went. `docs/guests.md` explains the rules.
//!
//! [`Guests`] is the whole model of a recording. [`Roster`] only numbers its VMs, and decodes no trace.

mod batcher;
mod between;
mod build;
mod coverage;
mod decode;
mod error;
mod exit_sample;
mod facts;
mod forced_join;
mod holders;
mod identity;
mod interval;
mod join;
mod laps;
mod machines;
mod mark;
mod mesh;
mod model;
mod ordered;
mod record_counts;
mod recorded_clocks;
mod roster;
mod sample;
mod schedule;
mod sideband;
mod sieve;
mod stays;
mod story;
mod strand;
mod suspects;
mod tenures;
mod threads;
mod time_spent;
mod told;
mod turns;
mod waits;
mod witness;

pub use error::{GuestsError, MAX_VCPUS, MAX_VM_EVENTS};
pub use facts::{
    Activity, Basis, Exit, Gaps, GuestEvent, Reentry, Span, Turn, Unmatched, Vcpu, Vm, Wait, WaitCause,
};
pub use holders::HostTime;
pub use interval::Interval;
pub use model::Guests;
pub use recorded_clocks::ThreadClock;
pub use roster::{Member, Roster};
pub use schedule::Schedule;
pub use story::Listener;
pub use time_spent::TimeSpent;
