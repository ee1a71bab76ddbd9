//! The one interpreter of packets: who runs, the last IP, what a FUP belongs to, and errata.
//!
//! The stamp scanner, the VM tracker and the instruction decoder all read a stream through it. The rules
//! are those of the Intel SDM, volume 3C, "Trace Packets and Data Types" and "Tracing and VMX Operation".

mod errata;
mod interpreter;
mod peek;
mod skipping;
mod step;

pub use errata::Errata;
pub(crate) use interpreter::Interpreter;
#[cfg(feature = "vmx")]
pub(crate) use peek::cycles_in;
pub(crate) use peek::starts_with_time;
#[cfg(feature = "flow")]
pub(crate) use step::Binding;
pub use step::Side;
pub(crate) use step::Step;
