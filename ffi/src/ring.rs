//! AUX rings.
