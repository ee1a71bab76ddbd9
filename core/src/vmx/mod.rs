//! VM entries and exits.
