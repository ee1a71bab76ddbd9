//! Arm CoreSight sinks and formatter frames.
