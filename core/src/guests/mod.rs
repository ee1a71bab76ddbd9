//! VMs, their vCPUs, and where their time went.
