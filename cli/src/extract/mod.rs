//! Writing trace out of a recording.
