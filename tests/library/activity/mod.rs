//! VM transitions, branch flags and pKVM slices.

mod pkvm;
mod pkvm_c;
mod vmx;
mod vmx_c;
