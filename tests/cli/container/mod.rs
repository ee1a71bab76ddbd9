//! The perf.data container.
