//! VM activity, from Intel PT.
//!
//! Each queue of trace is a lane. [`merge`] puts the lanes' events and context switches in time order,
//! [`guests`] learns from one such pass who the vCPUs are, and [`stays`] turns another into spans of time.

mod events;
mod guests;
mod lane;
mod merge;
mod report;
mod sideband;
mod source;
mod stats;
mod stays;
mod survey;
mod time_base;
mod timeline;

pub(crate) use events::events;
pub(crate) use source::{Options, Pt};
pub(crate) use stats::stats;
pub(crate) use time_base::TimeBase;
pub(crate) use timeline::timeline;
