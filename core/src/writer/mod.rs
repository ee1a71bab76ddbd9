//! Writes perf.data, with no allocation and no seeking.
