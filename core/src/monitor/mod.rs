//! VM events in host time, from raw trace, in one pass.
