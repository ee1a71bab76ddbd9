//! The kernel's tracepoints, read by the formats that a recording carries.
