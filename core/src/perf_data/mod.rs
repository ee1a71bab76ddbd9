//! Borrowed views of the perf.data container.
