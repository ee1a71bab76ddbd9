//! Storage and threads that the caller lends.
