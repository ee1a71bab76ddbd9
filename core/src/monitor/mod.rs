//! VM events in host time from raw trace, for a hypervisor that watches itself.
//!
//! [`Monitor`] corrects the time and finds the events in one pass. [`ExitNotes`] adds the reasons that the
//! hypervisor saw, and [`Tally`] keeps running totals. All their storage is the caller's, and fixed.
//!
//! ```
//! use ptcorr_core::correlate::Config;
//! use ptcorr_core::correlate::live::VmcsEntry;
//! use ptcorr_core::monitor::{Monitor, Tally, VcpuTotals};
//!
//! # let chunks = [[0_u8; 64]; 3];
//! let (mut clocks, mut totals) = ([VmcsEntry::EMPTY; 16], [VcpuTotals::EMPTY; 16]);
//! let (mut monitor, mut tally) = (Monitor::new(&Config::default()), Tally::default());
//! for chunk in &chunks {
//!     let mut rest = &chunk[..];
//!     while let Some(event) = monitor.next_event(&mut clocks, &mut rest) {
//!         tally.add(&mut totals, &event)?;
//!     }
//! }
//! # Ok::<(), ptcorr_core::correlate::live::TableFull>(())
//! ```

mod events;
mod notes;
mod totals;

pub use events::Monitor;
pub use notes::{ExitNote, ExitNotes};
pub use totals::{Tally, VcpuTotals};
