//! AUX ring buffers.
