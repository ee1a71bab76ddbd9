//! VMs, vCPUs and exits of a recording.
