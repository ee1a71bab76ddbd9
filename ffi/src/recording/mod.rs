//! A perf.data in memory.
