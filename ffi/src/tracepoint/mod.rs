//! The kernel's tracepoints.
