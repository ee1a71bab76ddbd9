//! The report of `stats`.
