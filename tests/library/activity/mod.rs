//! VM transitions and pKVM events.
