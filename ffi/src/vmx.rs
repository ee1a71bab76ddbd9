//! VM transitions and branch flags.
