//! Events of Arm's protected KVM hypervisor, and the slices of time that they mark.
//!
//! ```
//! use ptcorr_core::pkvm::{Line, Tracker};
//!
//! let text = "[002] 7.000010: hyp_enter
//!             [002] 7.000013: host_smc id=3288334337 forwarded=0
//!             [002] 7.000014: hyp_exit";
//! let mut cpus = [Tracker::NEW; 4];
//! for line in text.lines() {
//!     if let Ok(Line::Event(event)) = Line::parse(line.as_bytes())
//!         && let Some(slice) = cpus[event.cpu as usize].feed(&event)
//!     {
//!         assert_eq!(slice.end_ns - slice.start_ns, 4000);
//!         assert_eq!(slice.cause().unwrap().meaning(), Some(c"PSCI_CPU_SUSPEND"));
//!     }
//! }
//! assert_eq!(cpus[2].counts().slices, 1);
//! ```

mod columns;
mod event;
mod names;
mod text;
mod tracker;
mod words;

pub use event::{Body, Event, Field, Kind, MAX_ARGUMENTS, Notation, Reason};
pub use names::{exception_class_name, fault_name, smccc_call_name, smccc_owner_name};
pub use text::{Line, LineError};
pub use tracker::{Counts, MAX_DETAILS, Slice, Tracker};
