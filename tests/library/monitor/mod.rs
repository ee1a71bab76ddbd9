//! From raw trace to VM events in host time.
