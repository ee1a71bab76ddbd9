//! The code that a recording ran.
