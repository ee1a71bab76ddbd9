//! A model of producer, sink and ring.
