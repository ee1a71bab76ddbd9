//! Overlap between consecutive snapshots.
