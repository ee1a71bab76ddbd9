//! From the records of a perf.data to its trace buffers.
