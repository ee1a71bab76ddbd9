//! The single forward pass.
