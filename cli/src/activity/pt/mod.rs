//! VM activity, from Intel PT or KVM's tracepoints: the selecting and showing of core's model of guests.

pub(crate) mod calls;
mod events;
mod holders;
mod names;
mod notes;
mod report;
mod slices;
mod source;
mod stats;
mod symbol_args;
mod time_base;
mod timeline;

pub(crate) use events::events;
pub(crate) use report::StatsRequest;
pub(crate) use source::{Pt, PtArgs};
pub(crate) use stats::stats;
pub(crate) use time_base::TimeBase;
pub(crate) use timeline::timeline;
