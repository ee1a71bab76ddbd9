//! Opening recordings.
