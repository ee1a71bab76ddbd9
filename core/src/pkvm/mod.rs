//! pKVM hypervisor events.
