//! CoreSight sinks and frames.
