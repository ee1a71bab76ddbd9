//! Tracepoints and their formats.
