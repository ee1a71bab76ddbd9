//! Builds perf.data files.
