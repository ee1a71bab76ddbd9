//! The writer of perf.data.
