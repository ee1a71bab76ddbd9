//! The guests of a recording.
