//! The command on the simulator's named scenarios, and the simulator beside real perf.

mod named;
mod tracepoints;
