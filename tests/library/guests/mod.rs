//! The model of guests.
