//! The instructions that ran, in host and guest.
