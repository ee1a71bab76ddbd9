//! Overlap between snapshots.
