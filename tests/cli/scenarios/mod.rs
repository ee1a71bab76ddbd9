//! The simulator's named scenarios.
