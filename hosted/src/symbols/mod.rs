//! Names for host and guest addresses.
