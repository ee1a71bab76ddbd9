//! The library's version.
