//! From records to buffers.
