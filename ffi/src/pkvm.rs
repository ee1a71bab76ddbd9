//! The pKVM tracker.
