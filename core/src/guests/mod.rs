//! VMs, their vCPUs and their exits.

mod interval;

pub use interval::Interval;
