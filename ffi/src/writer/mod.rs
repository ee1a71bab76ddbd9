//! Writes perf.data.
