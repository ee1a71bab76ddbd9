//! Hypervisor activity: what events, stats and timeline share.
