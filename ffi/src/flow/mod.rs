//! The instructions that ran.
