//! The flow decoder.
